"""Storing a checkpoint.

1. Hold the thread. A graph's run does already. Any other caller who has read the thread takes it for this one put.
2. Find the parent. A removal frees nothing for a grace period, so a parent that the run saw lately needs no look.
3. Build the manifest, as changes to the parent's.
4. Store what the manifest relies on: large values, and the index entries by which an erasure finds the thread.
5. Store the manifest. That PUT is the commit. Beside it, check that nothing has stopped or overtaken the run.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, get_checkpoint_metadata

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._checkpoints.building import Built, NewCheckpoint, Parent, build, sort_values
from langgraph_tigris._checkpoints.config import config_of, locate
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.load import HEADLINE
from langgraph_tigris._checkpoints.reader import ObjectReader, OpenedObject, remember
from langgraph_tigris._errors import ConflictError, LateError, MissingObjectError, StoppedError, TigrisError
from langgraph_tigris._format import keys, limits, seqs
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._index import headline
from langgraph_tigris._index.recent import Entering
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.waves import both, each
from langgraph_tigris._runs import checks, looks, running, waiting
from langgraph_tigris._runs.credentials import without_credentials
from langgraph_tigris._runs.indexing import Indexing, given_fields, given_tags
from langgraph_tigris._runs.run import Run, Sighting, overtaken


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
        self.fields = given_fields(ctx, config, metadata) if namespace.is_root else {}
        if not ctx.importing:
            # LangGraph leaves out what only `context=` gives.
            stored_metadata |= {field: value for field, value in self.fields.items() if field not in stored_metadata}
        self.ctx, self.namespace = ctx, namespace
        self.new = NewCheckpoint(namespace, checkpoint_ns, parent_id, checkpoint, stored_metadata, new_versions)
        self.writer = run or running.writer_for(ctx, namespace, config)
        self.tags = given_tags(ctx, config, metadata)
        self.has_work_left = internals.has_work_left(checkpoint["channel_values"])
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

    @property
    def takes_the_lease(self) -> bool:
        """A caller who has not read the thread cannot mean to extend its latest checkpoint."""
        writer = self.writer
        return self.namespace.is_root and not writer.chain and (writer.reading or writer.runtime) is not None

    def run(self) -> Op[RunnableConfig]:
        yield from self.ctx.moving(self.namespace.thread_id)
        try:
            yield from self._store_under_a_lease() if self.takes_the_lease else checks.again_if_late(self._store)
        except StoppedError:
            yield from checks.take_back(self.ctx, self.writer, self.sent)
            raise
        return config_of(self.namespace.thread_id, self.new.checkpoint_ns, self.new.id)

    def _store_under_a_lease(self) -> Op[None]:
        ctx, writer = self.ctx, self.writer
        writer.holder.check_the_lock()
        arrival = yield from writer.holder.enter(ctx, ctx.wait_seconds)
        try:
            is_on_top = arrival.top.latest is None or arrival.top.latest.checkpoint_id == self.new.parent_id
            if not is_on_top and (yield from waiting.retire_a_straggler(self.reader, writer, arrival)):
                return (yield from self._store_under_a_lease())
            if writer.reading:
                yield from waiting.check_the_reading(writer, arrival, self.new.parent_id)
                writer.has_listed(*arrival.top)
                if arrival.top.latest:
                    writer.has_read(arrival.top.latest, arrival.top.at)
            else:
                yield from looks.look(ctx, writer)
            yield from checks.again_if_late(self._store)
        except Exception:
            with suppress(TigrisError):
                yield from writer.holder.let_go(ctx)
            raise
        if writer.reading:
            writer.reading.latest_id = self.new.id
        # The checkpoint is stored, and the lease ends by itself.
        with suppress(TigrisError):
            yield from writer.holder.let_go(ctx)

    def _store(self) -> Op[None]:
        seen = yield from self._find_parent()
        try:
            stored = yield from self._commit(seen)
        except MissingObjectError:
            # If no delete took what the parent needs, it is lost, and this checkpoint does without it.
            yield from looks.check(self.ctx, self.writer)
            seen, stored = None, (yield from self._commit(None))
        if seen and self.ctx.clock() - seen.at > limits.DEADLINE_SECONDS and not (yield from self._look_for_parent()):
            stored = yield from self._replace(stored)
        self.writer.heads[self.namespace.folder] = stored
        self.writer.writes.pop(str(self.new.parent_id), None)
        if self.namespace.is_root:
            self.writer.holder.has_stored(stored.seq)
            self.writer.has_work_left, self.writer.tags = self.has_work_left, self.tags
            if self.writer.is_followed and self.has_work_left and self.writer.runtime is not None:
                # The checkpoint counts, but its nodes are now the other run's to start.
                self.writer.stopped = overtaken(self.namespace.thread_id)
                raise self.writer.stopped

    def _find_parent(self) -> Op[Sighting | None]:
        parent_id, head = self.new.parent_id, self.writer.heads.get(self.namespace.folder)
        if parent_id is None or self.new.id < parent_id:
            return None
        if head and head.checkpoint_id == parent_id and 0 <= self.ctx.clock() - head.at < checks.FRESH_SECONDS:
            return head
        return (yield from self._look_for_parent())

    def _look_for_parent(self) -> Op[Sighting | None]:
        """None if a prune or an expiry has hidden it, or if it was never stored."""
        writer, folder, parent_id = self.writer, self.namespace.folder, str(self.new.parent_id)
        at, finder, head = self.ctx.clock(), Finder(self.ctx, self.namespace), writer.heads.get(folder)
        parent = yield from finder.parent(parent_id)
        fences, is_gone = finder.listing.fences, not (parent and parent.manifests)
        if is_gone and fences.fence and writer.runtime is None and not self.ctx.importing:
            # We do not know when our caller read the parent. It was before the fence, which has taken it.
            yield from writer.stop(fences.fence)
        writer.has_listed(finder.listing, parent, at)
        yield from writer.check_fence(fences)
        if is_gone and head and head.checkpoint_id == parent_id:
            yield from writer.stop(seqs.NONE)
        writer.checked_at = at
        if not (parent and parent.readable):
            return None
        writer.has_read(parent, at)
        return writer.heads[folder]

    def _commit(self, seen: Sighting | None) -> Op[Sighting]:
        ctx, writer, new, thread = self.ctx, self.writer, self.new, self.namespace.thread
        parent = (yield from self._open(seen)) if seen else None
        values = sort_values(self.reader, new, parent)
        yield from checks.before_writing(ctx, writer)
        is_late = ctx.is_past(min(writer.checked_at, seen.at if seen else writer.checked_at) + limits.SEND_SECONDS)
        seq, tenure = self._next_seq(), writer.holder.tenure
        key = keys.part(self.namespace.folder, new.id, keys.MANIFEST, seq)
        indexing = Indexing(ctx, writer, new, parent and parent.manifest, bool(seen and seen.is_own))
        tags = indexing.enter(self.tags, seq, is_paused=self.has_work_left and writer.runtime is None)
        if self.namespace.is_root:
            new.metadata[HEADLINE] = headline.make(ctx, new, parent and parent.manifest, tags, self.fields)
            if tenure and new.id > tenure.first_id:
                new.metadata[HEADLINE][headline.LEASED] = int(tenure.began)
        built = yield from build(self.reader, new, parent, values, seq, writer.fence, tags)
        body, size = ctx.codec.pack(thread, key, built.manifest)

        # A crash here leaves objects that nothing names, and never a manifest that names what is missing.
        etags = yield from self._send(seq, built.large | dict.fromkeys(indexing.before, b""), is_late)
        yield from checks.before_the_commit(ctx, writer)
        if self.namespace.is_root and writer.holder.tenure is not tenure:
            # The manifest names the lease that we lost, and could pass for a straggler.
            raise LateError(f"The lease on thread {self.namespace.thread_id!r} kept lapsing during this put.")
        started = ctx.clock()
        etag = yield from self._send_the_manifest(seq, {key: body}, indexing.entering, is_late)

        remember(ctx, key, OpenedObject(built.manifest, etag, True), size)
        self._remember_large(built, etags)
        yield from indexing.entering.finish()
        return Sighting(new.id, seq, started, is_own=True)

    def _send_the_manifest(
        self, seq: Seq, manifest: dict[str, bytes], entering: Entering, is_late: Callable[[], bool]
    ) -> Op[str | None]:
        ctx, tenure, started = self.ctx, self.writer.holder.tenure, self.ctx.clock()

        def entries() -> dict[str, bytes]:
            return dict.fromkeys(entering.keys_to_put(), b"")

        def send_the_entries() -> Op[None]:
            entering.take_other_keys()
            yield from looks.check(ctx, self.writer, self._storing)
            yield from self._send(seq, entries(), ctx.is_past(self.writer.checked_at + limits.SEND_SECONDS))

        commit = self._send(seq, manifest | entries(), lambda: is_late() or bool(tenure and tenure.lease.lapsed))
        try:
            (etag, *_), _ = yield from both(commit, self._check())
        except LateError:
            # The manifest may have landed, or may yet, even if we get no further than this.
            yield from checks.again_if_late(send_the_entries)
            if not all((yield from each(map(Head, manifest)))):
                yield from checks.after_the_commit(ctx, self.writer, self._storing, started)
                raise
            etag = None
            yield from self._check()
        yield from checks.after_the_commit(ctx, self.writer, self._storing, started)
        return etag

    @property
    def _storing(self) -> str | None:
        return self.new.id if self.namespace.is_root else None

    @property
    def _is_last(self) -> bool:
        return not self.writer.chain or internals.is_last_of_its_run(self.new.checkpoint)

    def _next_seq(self) -> Seq:
        seq = seqs.stamped(self.ctx.sequencer.next(), self.writer.fence)
        if self.namespace.is_root:
            seq = self.writer.stored[self.new.id] = self.writer.holder.seq_for_a_manifest(self.ctx, seq, self._is_last)
        return seq

    def _check(self) -> Op[None]:
        # An import checks its whole draft at the end.
        if not self.ctx.importing:
            is_input = self.new.metadata.get("source") == "input"
            yield from checks.beside_a_put(self.ctx, self.writer, self._storing, self._is_last, is_input)

    def _open(self, seen: Sighting) -> Op[Parent]:
        key = keys.part(self.namespace.folder, seen.checkpoint_id, keys.MANIFEST, seen.seq)
        yield from self.reader.fetch([key])
        opened = self.reader[key]
        return Parent(opened.content, seen.seq, sorted(self.writer.writes[seen.checkpoint_id]), opened.current)

    def _send(self, seq: Seq, bodies: dict[str, bytes], is_late: Callable[[], bool]) -> Op[list[str | None]]:
        self.sent += bodies
        return each(checks.once(self.writer, is_late, key, seq, body) for key, body in bodies.items())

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
