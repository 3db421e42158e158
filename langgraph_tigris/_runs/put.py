"""Storing a checkpoint.

1. Find its parent. A removal frees nothing for a grace period, so a parent that the run saw lately needs no look.
2. Build its manifest, as changes to the parent's.
3. Store what the manifest relies on: large values, and the index entries by which an erasure finds the thread.
4. Store the manifest. That PUT is the commit. Beside it, check that no fence has stopped the run.
"""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, get_checkpoint_metadata

from langgraph_tigris._checkpoints.building import Built, NewCheckpoint, Parent, build, sort_values
from langgraph_tigris._checkpoints.config import config_of, locate
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.reader import ObjectReader, OpenedObject, remember
from langgraph_tigris._errors import ConflictError, MissingObjectError, StoppedError
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import keys, limits, seqs
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import both, each
from langgraph_tigris._runs import running
from langgraph_tigris._runs.credentials import without_credentials
from langgraph_tigris._runs.indexing import Indexing, given_tags
from langgraph_tigris._runs.run import FRESH_SECONDS, Run, Sighting


class CheckpointPut:
    def __init__(
        self,
        ctx: Context,
        config: Any,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        run: Run | None = None,
    ) -> None:
        namespace, checkpoint_ns, parent_id = locate(ctx, config)
        stored_metadata = dict(get_checkpoint_metadata(without_credentials(config), metadata))
        self.ctx, self.namespace = ctx, namespace
        self.new = NewCheckpoint(namespace, checkpoint_ns, parent_id, checkpoint, stored_metadata, new_versions)
        self.writer = run or running.writer_for(ctx, namespace, config)
        self.tags = given_tags(ctx, config, metadata)
        self.reader = ObjectReader(ctx, namespace.thread)
        # The keys that we have sent, which a stopped run takes back.
        self.sent: list[str] = []
        # Refuses an id past the limit before anything is sent.
        keys.checkpoint(namespace.folder, self.new.id)
        if parent_id is not None and self.new.id < parent_id and not ctx.importing:
            raise ConflictError(
                f"Checkpoint {self.new.id!r} sorts before its parent {parent_id!r}, so it would never be read as the "
                "latest. Ids come from the clock, and this host's clock is behind that of the host that saved the "
                "parent. Synchronize the clocks."
            )

    def run(self) -> Op[RunnableConfig]:
        yield from self.ctx.moving(self.namespace.thread_id)
        try:
            yield from self._store()
        except StoppedError:
            yield from self.writer.take_back(self.ctx, self.sent)
            raise
        return config_of(self.namespace.thread_id, self.new.checkpoint_ns, self.new.id)

    def _store(self) -> Op[None]:
        seen = yield from self._find_parent()
        try:
            stored = yield from self._commit(seen)
        except MissingObjectError:
            # If no delete took what the parent needs, it is lost, and this checkpoint does without it.
            yield from self.writer.check(self.ctx)
            seen, stored = None, (yield from self._commit(None))
        if seen and self.ctx.clock() - seen.at > limits.DEADLINE_SECONDS and not (yield from self._look_for_parent()):
            stored = yield from self._replace(stored)
        self.writer.heads[self.namespace.folder] = stored

    def _find_parent(self) -> Op[Sighting | None]:
        parent_id, head = self.new.parent_id, self.writer.heads.get(self.namespace.folder)
        if parent_id is None or self.new.id < parent_id:
            return None
        if head and head.checkpoint_id == parent_id and 0 <= self.ctx.clock() - head.at < FRESH_SECONDS:
            return head
        return (yield from self._look_for_parent())

    def _look_for_parent(self) -> Op[Sighting | None]:
        """None if a prune or an expiry has hidden it, or if it was never stored."""
        writer, folder, parent_id = self.writer, self.namespace.folder, str(self.new.parent_id)
        at, finder, head = self.ctx.clock(), Finder(self.ctx, self.namespace), writer.heads.get(folder)
        parent = yield from finder.parent(parent_id)
        fence = finder.listing.fences.fence
        if writer.fences is None and fence and not (parent and parent.manifests) and not self.ctx.importing:
            # We do not know when our caller read the parent. It was before the fence, which has taken it.
            yield from writer.stop(fence)
        writer.has_read(finder.listing, parent if parent and parent.readable else None, at)
        yield from writer.check_fence(finder.listing.fences)
        if head and head.checkpoint_id == parent_id:
            yield from writer.check_it_is_there(head, parent)
        return writer.heads[folder] if parent and parent.readable else None

    def _commit(self, seen: Sighting | None) -> Op[Sighting]:
        ctx, writer, new, thread = self.ctx, self.writer, self.new, self.namespace.thread
        parent = (yield from self._open(seen)) if seen else None
        values = sort_values(self.reader, new, parent)
        yield from both(writer.before_writing(ctx), before_writing(ctx, THREADS))
        seq = seqs.stamped(ctx.sequencer.next(), writer.fence)
        key = keys.part(self.namespace.folder, new.id, keys.MANIFEST, seq)
        indexing = Indexing(ctx, writer, new, parent and parent.manifest, bool(seen and seen.is_own))
        tags = indexing.enter(self.tags, seq)
        built = yield from build(self.reader, new, parent, values, seq, writer.fence, tags)
        body, size = ctx.codec.pack(thread, key, built.manifest)

        # A crash here leaves objects that nothing names, and never a manifest that names what is missing.
        first = [writer.once(name, seq, data) for name, data in built.large.items()]
        etags = yield from self._send(first + [writer.once(name, seq) for name in indexing.before])
        yield from writer.before_writing(ctx)
        started = ctx.clock()
        commit = self._send([writer.once(key, seq, body), *(writer.once(name, seq) for name in indexing.beside())])
        (etag, *_), _ = yield from both(commit, each([]) if ctx.importing else writer.check(ctx))

        remember(ctx, key, OpenedObject(built.manifest, etag, True), size)
        self._remember_large(built, etags)
        yield from indexing.finish()
        return Sighting(new.id, seq, started, is_own=True)

    def _open(self, seen: Sighting) -> Op[Parent]:
        key = keys.part(self.namespace.folder, seen.checkpoint_id, keys.MANIFEST, seen.seq)
        yield from self.reader.fetch([key])
        opened = self.reader[key]
        return Parent(opened.content, seen.seq, sorted(self.writer.writes.pop(seen.checkpoint_id, ())), opened.current)

    def _send(self, puts: list[Put]) -> Op[list[str | None]]:
        self.sent += [put.key for put in puts]
        return each(puts)

    def _remember_large(self, built: Built, etags: list[str | None]) -> None:
        for (key, data), etag in zip(built.large.items(), etags, strict=False):
            if len(data) < self.ctx.cache.limit // 2:
                content = self.ctx.codec.open(self.namespace.thread, key, data)[0]
                remember(self.ctx, key, OpenedObject(content, etag, True), len(data))

    def _replace(self, stored: Sighting) -> Op[Sighting]:
        """We stalled for minutes, and the parent was hidden meanwhile. A manifest that needs no bases takes over."""
        try:
            return (yield from self._commit(None))
        except StoppedError:
            raise
        except ConflictError:
            yield [Put(keys.part(self.namespace.folder, self.new.id, keys.RETIRED, stored.seq))]
            raise
