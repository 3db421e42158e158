"""Finding a user's threads without the index, by reading every checkpoint's metadata."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from langgraph_tigris._checkpoints.config import NamespaceRef, members
from langgraph_tigris._checkpoints.listing import CheckpointPart
from langgraph_tigris._checkpoints.load import metadata_of
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, ThreadScan
from langgraph_tigris._errors import MissingObjectError, TigrisError, damaged
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.waves import batches, gather

# The digests that each manifest gave, by its key within its level and its ETag. Snapshots share most of theirs.
Seen = dict[tuple[str, str], set[str]]


@dataclass
class Scan:
    ctx: Context
    name: str
    wanted: Tag
    skips: Skips
    seen: Seen
    matching: set[str] = field(default_factory=set)
    # Threads that give the field no value at all, and so could be anyone's.
    anonymous: list[str] = field(default_factory=list)

    def run(self) -> Op[None]:
        threads = ThreadScan(self.ctx)
        while batch := (yield from threads.batch()):
            batch += [draft for listing in batch for draft in self._drafts(listing)]
            yield from gather(self.skips.attempt(listing.thread_id, self._thread(listing)) for listing in batch)

    def _drafts(self, listing: ThreadListing) -> Iterator[ThreadListing]:
        """What the thread is about to become. An import may have made its last look for an erasure already."""
        for draft in listing.fences.open_drafts:
            yield ThreadListing(self.ctx, listing.thread_id, listing.objects_of(draft), listing.now)

    def _thread(self, listing: ThreadListing) -> Op[None]:
        digests = {tag.digest for tag in listing.tags if tag.field == self.wanted.field}
        parts = [(checkpoint.namespace, part) for checkpoint in listing.checkpoints() for part in checkpoint.manifests]
        failure = None
        for batch in batches(parts, 64):
            if self.wanted.digest in digests:
                break
            reader = ObjectReader(self.ctx, listing.thread)
            yield from reader.fetch(part for _, part in batch if self._name(part) not in self.seen)
            for namespace, part in batch:
                try:
                    if (name := self._name(part)) not in self.seen:
                        self.seen[name] = self._digests(reader, namespace, part.key)
                    digests |= self.seen[name]
                except MissingObjectError:
                    continue
                except TigrisError as error:
                    # Another checkpoint may still show that the thread is the user's.
                    failure = error
        if self.wanted.digest in digests:
            self.matching.add(listing.thread_id)
        elif failure:
            raise failure
        elif parts and not digests:
            self.anonymous.append(listing.thread_id)

    def _name(self, part: CheckpointPart) -> tuple[str, str]:
        return part.key.removeprefix(self.ctx.keys.prefix), part.meta.etag

    def _digests(self, reader: ObjectReader, namespace: NamespaceRef, key: str) -> set[str]:
        manifest = reader[key].content
        tags = [tag for tag in map(Tag.parse, manifest.tags) if tag]
        if any(tag.field in (self.wanted.field, self.wanted.as_guest().field) for tag in tags):
            return {tag.digest for tag in tags if tag.field == self.wanted.field}
        try:
            value = metadata_of(self.ctx, namespace, manifest).get(self.name)
        except Exception as error:
            # The serializer's own message could quote the state.
            raise damaged(key, f"its metadata does not load ({type(error).__name__})") from None
        return {Tag.of(self.name, each).digest for each in members(value)}
