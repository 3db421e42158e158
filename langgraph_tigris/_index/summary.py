"""One row of `search_threads`, from a thread's latest checkpoint."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from langgraph.checkpoint.serde.types import INTERRUPT

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._checkpoints.config import NamespaceRef, config_of
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import metadata_of, reading
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.record import read_record
from langgraph_tigris._errors import UNREADABLE, InvalidArgumentError
from langgraph_tigris._format import activity, names, seqs, thread_record
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._index import headline, outlook, recent, status, stragglers, verdict
from langgraph_tigris._index.verdict import Stop
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.skips import log_skipped
from langgraph_tigris._io.waves import both
from langgraph_tigris._locks import tickets
from langgraph_tigris._locks.tickets import Tickets, Top
from langgraph_tigris._reports import Status, ThreadSummary


def get_thread(ctx: Context, thread_id: str, ours: Collection[str]) -> Op[ThreadSummary | None]:
    yield from ctx.moving(thread_id, for_good=False)
    found = yield from tickets.of_thread(ctx, thread_id)
    finder = Finder(ctx, NamespaceRef.of(ctx, thread_id, ""))

    def read(checkpoint: CheckpointObjects) -> Op[ThreadSummary]:
        reader = ObjectReader(ctx, finder.namespace.thread)
        checkpoint = yield from stragglers.true_latest(reader, checkpoint)
        return (yield from completed((yield from summarize(reader, checkpoint, found, ours)), reader, checkpoint))

    try:
        return (yield from reading(finder, None, read))
    except UNREADABLE as error:
        log_skipped({thread_id: str(error)})
        latest = finder.listing.latest
        return unreadable(thread_id, seqs.seconds(latest.manifest.seq) if latest else 0)


def summarize(
    reader: ObjectReader, checkpoint: CheckpointObjects, found: Tickets, ours: Collection[str]
) -> Op[ThreadSummary]:
    """Enough to filter by. `found` was listed before the checkpoint. For `ours`, see `Tickets.is_busy`."""
    yield from reader.fetch([checkpoint.manifest, *checkpoint.pending, *checkpoint.listing.record])
    ctx, namespace, manifest = reader.ctx, checkpoint.namespace, reader.manifest(checkpoint)
    stops = verdict.stops(reader, checkpoint.pending)
    raised = [ctx.codec.loads(stop.write.type, stop.write.data) for stop in stops if stop.write.channel == INTERRUPT]
    kind = yield from _status(reader, checkpoint, stops, found, ours)
    # A run enters its pause as it ends. Without that entry, we may have met a run between two steps.
    is_unexplained = kind == "interrupted" and not (stops or verdict.is_entered_as_paused(checkpoint))
    if is_unexplained:
        kind = yield from _look_again(reader, checkpoint, ours)
    entered = (seqs.seconds(each.seq) for each in checkpoint.listing.activity)
    failures = (ctx.codec.loads(stop.write.type, stop.write.data) for stop in stops if stop.status == activity.ERROR)
    errors = sorted(
        (each if isinstance(each, str) else repr(each) for each in failures), key=internals.is_a_cancellation
    )
    return ThreadSummary(
        thread_id=namespace.thread_id,
        status=kind,
        updated_at=datetime.fromtimestamp(max([status.written_at(reader, checkpoint, stops), *entered]), UTC),
        metadata=metadata_of(ctx, namespace, manifest),
        interrupts=internals.interrupts_in(raised),
        values={},
        config=config_of(namespace.thread_id, "", checkpoint.checkpoint_id),
        error=errors[0] if errors and kind == "error" else None,
    )


def completed(row: ThreadSummary, reader: ObjectReader, checkpoint: CheckpointObjects) -> Op[ThreadSummary]:
    """With all the rest but the channel values."""
    metadata, known = headline.read(reader.ctx, reader.manifest(checkpoint))
    if "thread_id" in metadata:
        metadata["thread_id"] = row.metadata["thread_id"]
    (record, created_at), (last_message, nodes) = yield from both(
        both(read_record(reader, checkpoint.listing), outlook.created_at(reader, checkpoint, known)),
        both(outlook.last_message(reader, checkpoint, known), outlook.next_nodes(reader, checkpoint)),
    )
    metadata |= thread_record.visible(record)
    return replace(row, metadata=metadata, created_at=created_at, last_message=last_message, next=nodes)


def indexed_values(
    reader: ObjectReader, checkpoint: CheckpointObjects, tags: list[Tag], earlier: list[list[str]]
) -> Op[set[str]]:
    """The values that the thread has now. Its activity may be stale in the fields of the record, which decides."""
    record = yield from read_record(reader, checkpoint.listing)
    indexed = {field: change.value for field, change in record.items() if change.is_indexed}
    decided = {activity.field_of(activity.value_hash(names.label(field), "")) for field in indexed}
    earlier = [[value for value in values if activity.field_of(value) not in decided] for values in earlier]
    of_record = [tag for pair in indexed.items() for tag in thread_record.tags_of(*pair)]
    return recent.values_of(of_record, recent.values_of(tags), *earlier)


def _status(
    reader: ObjectReader, checkpoint: CheckpointObjects, stops: Sequence[Stop], found: Tickets, ours: Collection[str]
) -> Op[Status]:
    top = Top(checkpoint.listing, checkpoint, 0)
    if found.is_busy(top, ours):
        return "busy"
    return (yield from verdict.status_of(reader, checkpoint, stops, bool(found.cut_off(top))))


def _look_again(reader: ObjectReader, checkpoint: CheckpointObjects, ours: Collection[str]) -> Op[Status]:
    """1. We list the tickets. 2. A run begins. 3. We list the thread. 4. The run may even end, and release."""
    found = yield from tickets.of_thread(reader.ctx, checkpoint.namespace.thread_id)
    top = yield from tickets.read_top(reader.ctx, checkpoint.namespace)
    if top.base != checkpoint.manifest.seq:
        return "busy"
    return (yield from _status(reader, checkpoint, (), found, ours))


def channel_values(reader: ObjectReader, checkpoint: CheckpointObjects, channels: Sequence[str]) -> Op[dict[str, Any]]:
    """A channel that holds nothing is left out."""
    manifest = reader.manifest(checkpoint)
    if replayed := [channel for channel in channels if channel in manifest.delta_channels]:
        raise InvalidArgumentError(
            f"{replayed[0]!r} is a DeltaChannel, whose value only its graph can build. Leave it out of values, and "
            "call graph.get_state(summary.config) where you need it."
        )
    return (yield from outlook.values_in(reader, checkpoint, [each for each in channels if each in manifest.values]))


def unreadable(thread_id: str, time: float) -> ThreadSummary:
    updated_at = datetime.fromtimestamp(time, UTC)
    return ThreadSummary(thread_id, "unreadable", updated_at, {}, [], {}, {"configurable": {"thread_id": thread_id}})
