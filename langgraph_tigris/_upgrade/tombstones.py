"""The tombstones of release 0.2, which tell a deleted checkpoint from a damaged one.

Its delete_thread did not stop a run:

1. A run checks that checkpoint 5 is there, to save 6 as a delta on it.
2. The delete leaves a tombstone, which names the highest `seq` that it may take, and takes 1 to 5.
3. The run's PUT lands. Checkpoint 6 has nothing to build on. It is *cut off*, and counts as deleted.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from langgraph_tigris._checkpoints.cursor import Cursor
from langgraph_tigris._checkpoints.delta_channel import Walk
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader, needs, values_of
from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._errors import DamagedObjectError, MissingObjectError
from langgraph_tigris._format import keys, names, seqs
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.records import Manifest
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import ObjectMeta, Op, Put
from langgraph_tigris._io.waves import each

FOLDER = "deleted/"


def start_of(ctx: Context, thread_id: str) -> str:
    """Of the keys of the thread's tombstones, which end in a seq."""
    return f"{ctx.keys.prefix}{FOLDER}{names.digest(thread_id)}."


@dataclass
class Tombstones:
    # The highest seq under each `start_of`.
    highest: dict[str, str] = field(default_factory=dict)
    # All that sort before this key are known.
    known_until: str = ""
    is_whole: bool = True

    @classmethod
    def of(cls, objects: Iterable[ObjectMeta]) -> Self:
        # A listing is in order, so the highest seq comes last.
        return cls({meta.key.removesuffix(seq): seq for meta in objects if (seq := seqs.of_key(meta.key))})

    @classmethod
    def first_page(cls, ctx: Context) -> Op[Self]:
        pager = Pager(ctx.keys.prefix + FOLDER)
        page = yield from pager.next()
        found = cls.of(page)
        if not pager.done:
            found.is_whole, found.known_until = False, page[-1].key
        return found

    @property
    def are_none(self) -> bool:
        return self.is_whole and not self.highest

    def deleted_up_to(self, ctx: Context, thread_id: str) -> Op[str]:
        """The highest `seq` that a delete may have taken from the thread, or "" if there was none."""
        start = start_of(ctx, thread_id)
        if self.is_whole or start + keys.END < self.known_until:
            return self.highest.get(start, "")
        up_to: str | None = ctx.cache.get(start)
        if up_to is None:
            up_to = self.of((yield from Pager(start).rest())).highest.get(start, "")
            ctx.cache.set(start, up_to)
        return up_to


def cut_off(reader: ObjectReader, listing: ThreadListing, up_to: str) -> Op[list[CheckpointObjects]]:
    """The checkpoints that the listing shows as readable, though a delete has taken something that they need."""
    readable = [checkpoint for checkpoint in listing.checkpoints() if checkpoint.readable]
    yield from reader.fetch(checkpoint.manifest for checkpoint in readable)
    present, lacking = {meta.key for meta in listing.objects}, []
    for checkpoint in readable:
        # A checkpoint that is damaged must stay an error.
        with suppress(DamagedObjectError):
            is_suspect = _builds_on_deleted(reader.manifest(checkpoint), up_to)
            if is_suspect and not (yield from _is_whole(reader, checkpoint, present)):
                lacking.append(checkpoint)
    return lacking


def _builds_on_deleted(manifest: Manifest, up_to: str) -> bool:
    bases = [link.seq for value in values_of(manifest) for link in value.chain]
    bases += [seq for _, seq in manifest.anchors.values()]
    return any("" < seq <= up_to for seq in bases)


def _is_whole(reader: ObjectReader, checkpoint: CheckpointObjects, present: set[str]) -> Op[bool]:
    manifest = reader.manifest(checkpoint)
    if manifest.anchors and checkpoint.listed:
        try:
            yield from Walk(reader, Cursor(checkpoint.listing)).raw(checkpoint, list(manifest.anchors))
        except MissingObjectError:
            return False
    return present.issuperset(needs(checkpoint.namespace, values_of(manifest)))


def retire(listing: ThreadListing, checkpoints: Iterable[CheckpointObjects]) -> list[ObjectMeta]:
    """Make them show as retired in this listing. The markers are not stored."""
    return [checkpoint.mark(keys.RETIRED, checkpoint.manifest.seq, listing.now) for checkpoint in checkpoints]


def settle(ctx: Context, listing: ThreadListing, up_to: str) -> Op[None]:
    """After this, the thread reads the same without its tombstones."""
    reader = ObjectReader(ctx, listing.thread)
    markers = retire(listing, (yield from cut_off(reader, listing, up_to)))
    # A put sent its index entries first. The delete may have taken them, and missed the manifest that followed.
    held: set[Tag | None] = set()
    for checkpoint in listing.checkpoints():
        if checkpoint.listed:
            with suppress(DamagedObjectError):
                held.update(map(Tag.parse, reader.manifest(checkpoint).tags))
    lost = sorted(tag for tag in held if tag and tag.field != RUN_ID and tag.seq <= up_to)
    index = [key for tag in lost for key in (keys.tag(listing.thread, tag), ctx.keys.entry(listing.thread_id, tag))]
    yield from each(map(Put, [*(marker.key for marker in markers), *index]))
