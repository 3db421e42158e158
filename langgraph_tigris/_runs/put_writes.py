"""Storing a task's writes."""

from collections.abc import Sequence
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP

from langgraph_tigris._checkpoints.config import locate
from langgraph_tigris._checkpoints.reader import OpenedObject, remember
from langgraph_tigris._errors import InvalidArgumentError, LateError, StoppedError
from langgraph_tigris._format import keys, limits, seqs
from langgraph_tigris._format.records import Write, Writes
from langgraph_tigris._index.recent import STATUSES
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import both, each
from langgraph_tigris._runs import checks, looks, waiting
from langgraph_tigris._runs.indexing import enter_statuses, given_tags
from langgraph_tigris._runs.run import Run


def put_writes(
    ctx: Context, config: Any, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str, writer: Run
) -> Op[None]:
    namespace, _, checkpoint_id = locate(ctx, config)
    if checkpoint_id is None:
        raise InvalidArgumentError("put_writes needs a config with a checkpoint_id.")
    if namespace.is_root:
        writer.awaited_id = max(writer.awaited_id, checkpoint_id)
    # Taken now and not when a worker thread gets to it, so that calls keep their order.
    unstamped = ctx.sequencer.next()

    def store() -> Op[None]:
        if not writes:
            return
        record = Writes(str(task_id), task_path, _serialized(ctx, writes))
        yield from ctx.moving(namespace.thread_id)
        if writer.reading:
            arrival = yield from waiting.until_free(ctx, writer)
            yield from waiting.check_the_reading(writer, arrival, checkpoint_id)
            writer.has_listed(*arrival.top)
        # The last task's writes can come after the run's last put, which has released the thread.
        tenure = writer.holder.tenure
        yield from checks.before_writing(ctx, writer, needs_the_lease=not (tenure and tenure.is_closing))
        # Outside a run, the thread may have moved over just now, with later seqs than ours.
        seq = seqs.stamped(ctx.sequencer.next() if writer.runtime is None else unstamped, writer.fence)
        key = keys.part(namespace.folder, checkpoint_id, keys.WRITES, seq)
        body, size = ctx.codec.pack(namespace.thread, key, record)
        writer.known_writes.add(seq)
        if writer.reading and checkpoint_id in writer.reading.writes:
            writer.reading.writes[checkpoint_id].add(seq)

        # A subgraph's interrupt or error reaches the root's task too. A migration enters its threads at the end.
        is_entered = namespace.is_root and not ctx.importing
        statuses = {STATUSES[write.channel] for write in record.writes if is_entered and write.channel in STATUSES}
        entering = enter_statuses(ctx, writer, given_tags(ctx, config, {}), checkpoint_id, seq, statuses)
        record_values = writer.record_values
        is_late = ctx.is_past(writer.checked_at + limits.SEND_SECONDS)
        puts = [
            checks.once(writer, is_late, key, seq, body),
            *(checks.once(writer, is_late, name, seq) for name in entering.keys_to_put()),
        ]
        try:
            # No put follows an interrupt or an error, so the run has no later chance to find that it was stopped.
            (etag, *_), _ = yield from both(each(puts), looks.look(ctx, writer) if statuses else each([]))
            # A put beside us may have found so, and cleared the thread before our PUT landed.
            writer.raise_if_stopped()
        except LateError:
            entering.take_other_keys()
            raise
        except StoppedError:
            yield from checks.take_back(ctx, writer, [put.key for put in puts])
            raise
        remember(ctx, key, OpenedObject(record, etag, True), size)
        writer.writes[checkpoint_id].add(seq)
        yield from entering.finish()
        if statuses and writer.record_values != record_values:
            # `update_thread` has changed an indexed field during the run, and no later write would enter the thread.
            entering = enter_statuses(ctx, writer, given_tags(ctx, config, {}), checkpoint_id, seq, statuses)
            yield from each(checks.once(writer, is_late, name, seq) for name in entering.keys_to_put())
            yield from entering.finish()

    return checks.again_if_late(store)


def _serialized(ctx: Context, writes: Sequence[tuple[str, Any]]) -> tuple[Write, ...]:
    serialized, total = [], 0
    for idx, (channel, value) in enumerate(writes):
        kind, data = ctx.codec.dumps(value, f"The write to {channel!r}")
        total += len(data)
        limits.check_value("The task's writes so far", total, limits.RECORD_BYTES)
        serialized.append(Write(WRITES_IDX_MAP.get(channel, idx), channel, kind, data))
    return tuple(serialized)
