"""What a thread's latest checkpoint says of it, and the entries under recent/ that it therefore needs."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import compress, groupby
from operator import attrgetter
from typing import NamedTuple

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.listing import CheckpointObjects, CheckpointPart
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._errors import UNREADABLE
from langgraph_tigris._format import activity, limits, seqs
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._index import recent, stragglers, verdict
from langgraph_tigris._index.recent import STATUSES
from langgraph_tigris._index.verdict import Stop
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.waves import each
from langgraph_tigris._locks import tickets


def written_at(reader: ObjectReader, checkpoint: CheckpointObjects, stopped: Sequence[Stop]) -> float:
    """When the checkpoint was made, or stopped at. A migration stores its writes first, and keeps only its `ts`."""
    seq, body = checkpoint.manifest.seq, reader.ctx.codec.loads(*reader.manifest(checkpoint).checkpoint)
    made = seqs.seconds(seq)
    with suppress(TypeError, KeyError, ValueError):
        made = min(made, datetime.fromisoformat(body["ts"]).timestamp())
    return max([made, *(seqs.seconds(stop.seq) for stop in stopped if stop.seq > seq)])


def entry_time(last_activity: float, written: float) -> float:
    """For a thread with no entry. A copy of an old thread counts from when it was copied."""
    return last_activity if last_activity - written > recent.ENTRY_SECONDS else written


def earlier_values(listing: ThreadListing) -> list[list[str]]:
    """As `recent.earlier_values`. The tags come after that, for a thread that lacks its activity."""
    expired = max((part.seq for part in listing.namespaces[listing.root].hidden), default="")
    tags = [tag for tag in listing.tags if tag.seq > expired]
    by_seq = groupby(sorted(tags, key=attrgetter("seq"), reverse=True), attrgetter("seq"))
    return [*recent.earlier_values(listing.activity), *(list(recent.values_of(same)) for _, same in by_seq)]


class State(NamedTuple):
    time: float
    values: set[str]
    statuses: set[str]
    is_a_static_pause: bool = False


def state_of(
    ctx: Context, listing: ThreadListing, checkpoint: CheckpointObjects, pending: Sequence[CheckpointPart]
) -> Op[State]:
    """As if the thread had no tickets, which is true of a copy.

    A checkpoint that does not open is entered wherever it might belong, since a search checks each entry.
    """
    reader, earlier = ObjectReader(ctx, listing.thread), earlier_values(listing)
    yield from reader.fetch([checkpoint.manifest, *pending])
    try:
        stopped, tags = verdict.stops(reader, pending), map(Tag.parse, reader.manifest(checkpoint).tags)
        time = written_at(reader, checkpoint, stopped)
        status = yield from verdict.status_of(reader, checkpoint, stopped, is_cut_off=False)
    except UNREADABLE:
        return guessed_state(listing, pending)
    entered = [seqs.seconds(each.seq) for each in listing.activity]
    time = max(time, *entered) if entered else entry_time(listing.last_activity, time)
    statuses = {stop.status for stop in stopped}
    if status in STATUSES.values():
        statuses.add(status)
    values = recent.values_of(tags, *earlier) | listing.top.record_values
    return State(time, values, statuses, status == "interrupted" and not stopped)


def _state_in_place(ctx: Context, listing: ThreadListing, checkpoint: CheckpointObjects) -> Op[State]:
    """A run that is under way, or was cut off, has work left too. Entered as a pause, it would never be unfinished."""
    state = yield from state_of(ctx, listing, checkpoint, checkpoint.pending)
    if state.is_a_static_pause and not verdict.is_entered_as_paused(checkpoint):
        found, top = (
            (yield from tickets.of_thread(ctx, listing.thread_id)),
            tickets.Top(checkpoint.listing, checkpoint, 0),
        )
        if found.is_busy(top) or found.cut_off(top):
            return state._replace(statuses=set(), is_a_static_pause=False)
    return state


def guessed_state(listing: ThreadListing, pending: Sequence[CheckpointPart]) -> State:
    """From the listing alone."""
    time = max((seqs.seconds(each.seq) for each in listing.activity), default=listing.last_activity)
    values = recent.values_of((), *earlier_values(listing)) | listing.top.record_values
    return State(time, values, set(STATUSES.values() if pending else ()))


def entering_for(
    ctx: Context, listing: ThreadListing, checkpoint: CheckpointObjects, state: State, fence: Seq = seqs.NONE
) -> recent.Entering:
    """For the thread of that listing, with `checkpoint` as its latest."""
    entering = recent.Entering(ctx, NamespaceRef.of(ctx, listing.thread_id, ""), dict.fromkeys(listing.activity, False))
    # With the manifest's last digits, the activity counts under the same fence.
    seq = seqs.stamped(seqs.at(state.time, checkpoint.manifest.seq), fence)
    for status in (activity.WRITTEN, *sorted(state.statuses)):
        entering.enter(seq, state.values, status, checkpoint.checkpoint_id)
    return entering


def entering_for_the_record(ctx: Context, listing: ThreadListing) -> Op[recent.Entering]:
    """With the record's values in place of those that their fields had. The thread keeps its place in time."""
    of_record, latest = listing.top.record_values, listing.latest
    if latest is None:
        # A first run that has already listed the thread knows nothing of these values.
        entering = recent.Entering(ctx, listing.top.namespace, dict.fromkeys(listing.activity, False))
        entering.enter(seqs.stamped(ctx.sequencer.next(), listing.fences.fence), of_record)
        return entering
    state, reader = (yield from _state_in_place(ctx, listing, latest)), ObjectReader(ctx, listing.thread)
    yield from reader.fetch([latest.manifest])
    values = recent.values_of((), of_record, state.values)
    with suppress(*UNREADABLE):
        values |= recent.values_of(map(Tag.parse, reader.manifest(latest).tags))
    return entering_for(ctx, listing, latest, state._replace(values=values))


def enter(
    ctx: Context,
    listing: ThreadListing,
    checkpoint: CheckpointObjects | None = None,
    grace: float = limits.GRACE_SECONDS,
) -> Op[bool]:
    """Put the entries that the thread needs, or will need once `checkpoint` is its latest. False if it has none."""
    if checkpoint is None:
        yield from stragglers.leave_out(ctx, listing.top)
    if (checkpoint := checkpoint or listing.latest) is None:
        return False
    state = yield from _state_in_place(ctx, listing, checkpoint)
    entering = entering_for(ctx, listing, checkpoint, state)
    yield from each(map(Put, entering.keys_to_put()))
    if checkpoint is listing.latest:
        entering.superseded += past(listing, grace)
        yield from entering.delete_superseded()
    return True


def enter_anew(ctx: Context, listing: ThreadListing) -> Op[None]:
    """Under other keys than this listing's, which someone may be about to delete."""
    if latest := listing.latest:
        entering = entering_for(ctx, listing, latest, (yield from _state_in_place(ctx, listing, latest)))
        entering.take_other_keys()
        yield from each(map(Put, entering.keys_to_put()))


def lacking(ctx: Context, listing: ThreadListing) -> Op[list[str]]:
    """An entry for each list that should have the thread, and has no entry of it at all."""
    yield from stragglers.leave_out(ctx, listing.top)
    if (latest := listing.latest) is None:
        return []
    needed = entering_for(ctx, listing, latest, (yield from _state_in_place(ctx, listing, latest))).needed
    wanted = [key for one in needed for key in one.entries(ctx.keys, listing.thread_id)]
    known = [key for one in listing.activity for key in one.entries(ctx.keys, listing.thread_id)]
    there = {activity.folder_of(ctx.keys, key) for key in compress(known, (yield from each(map(Head, known))))}
    return [key for key in wanted if activity.folder_of(ctx.keys, key) not in there]


def past(listing: ThreadListing, grace: float) -> list[activity.Activity]:
    """The statuses of other checkpoints than the latest. A young one may have landed before its checkpoint."""
    latest = listing.latest and activity.checkpoint_hash(listing.latest.checkpoint_id)
    others = {each.key(listing.thread): each for each in listing.activity if each.checkpoint not in ("", latest)}
    return [others[meta.key] for meta in listing.objects if meta.key in others and listing.older(meta, grace)]
