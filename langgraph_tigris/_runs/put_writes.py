"""Storing a task's writes."""

from collections.abc import Sequence
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from langgraph_tigris._checkpoints import lives, sightings
from langgraph_tigris._checkpoints.config import NamespaceRef, locate, values_for
from langgraph_tigris._checkpoints.cursor import list_top
from langgraph_tigris._checkpoints.reader import OpenedObject, remember
from langgraph_tigris._checkpoints.tombstones import once
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import activity, keys, limits
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.records import Write, Writes
from langgraph_tigris._index import owners, recent
from langgraph_tigris._index.owners import Act
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import each

# The status that a write to each of these channels gives its thread.
STATUSES = {INTERRUPT: activity.INTERRUPTED, ERROR: activity.ERROR}


def put_writes(ctx: Context, config: Any, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str) -> Op[None]:
    namespace, _, checkpoint_id = locate(ctx, config)
    if checkpoint_id is None:
        raise InvalidArgumentError("put_writes needs a config with a checkpoint_id.")
    seen = lives.of_run(namespace, config) or sightings.last(ctx, namespace, checkpoint_id)
    # Taken now and not when a worker thread gets to it, so that calls keep their order.
    seq = lives.stamped(ctx.sequencer.next(), seen.fence if seen else "")

    def store(seq: str) -> Op[None]:
        if not writes:
            return
        yield from ctx.moving(namespace.thread_id)
        if ctx.fallback and not seen:
            # The thread may have moved over just now, with later seqs than ours, and behind a fence that ends ours.
            ctx.sequencer.observe((yield from list_top(namespace)).lives.fence or "0")
            seq = ctx.sequencer.next()
        dumped, total = [], 0
        for idx, (channel, value) in enumerate(writes):
            kind, data = ctx.codec.dumps(value, f"The write to {channel!r}")
            limits.check_value("The task's writes so far", total := total + len(data), limits.RECORD_BYTES)
            dumped.append(Write(WRITES_IDX_MAP.get(channel, idx), channel, kind, data))
        record = Writes(str(task_id), task_path, tuple(dumped))
        key = keys.part(namespace.folder, checkpoint_id, keys.WRITES, seq)
        body, size = ctx.codec.pack(namespace.thread, key, record)
        yield from before_writing(ctx, THREADS)
        statuses = {STATUSES[write.channel] for write in dumped if write.channel in STATUSES}
        entering = yield from _enter(ctx, config, namespace, checkpoint_id, seq, statuses)
        beside = [once(ctx, namespace, name) for name in entering.keys_to_put()] if entering else []
        ctx.leases.check(namespace.thread)
        etag, *_ = yield from each([once(ctx, namespace, key, body), *beside])
        remember(ctx, key, OpenedObject(record, etag, True), size)
        sightings.note_writes(ctx, namespace, checkpoint_id, seq)
        if entering:
            yield from entering.finish()

    return store(seq)


def _enter(
    ctx: Context, config: Any, namespace: NamespaceRef, checkpoint_id: str, seq: str, statuses: set[str]
) -> Op[recent.Entering | None]:
    """A subgraph's interrupt or error reaches the root's task too. A migration enters its threads at the end."""
    if not statuses or not namespace.is_root or ctx.importing:
        return None
    if (known := sightings.activity(ctx, namespace)) is None:
        known = dict.fromkeys((yield from list_top(namespace)).activity, False)
    entering = recent.Entering(ctx, namespace, known)
    run = lives.current_run(namespace, config)
    tags = [Tag.of(field, value) for field in ctx.index_fields for value in values_for(field, config, {})]
    earlier = recent.earlier_values(known)
    if run and not run.has_input:
        tags = owners.tags_for(Act.RESUME, tags, recent.values_of((), *earlier))
    values = recent.values_of(tags, *earlier)
    for status in (activity.WRITTEN, *sorted(statuses)):
        entering.enter(seq, values, status, checkpoint_id)
    return entering
