"""What this process last saw of a checkpoint, so that the next put can build on it without looking."""

from typing import NamedTuple, cast

from langgraph_tigris._format import keys
from langgraph_tigris._io.context import Context, Place


class Sighting(NamedTuple):
    seq: str
    # When the request that showed it readable was sent.
    at: float
    # This process stored it, so its index entries are known to have landed.
    own: bool


def note(ctx: Context, place: Place, checkpoint_id: str, sighting: Sighting) -> None:
    earlier = last(ctx, place, checkpoint_id)
    if earlier and earlier.own and earlier.seq == sighting.seq:
        sighting = sighting._replace(own=True)
    ctx.memo.set(_key(place, checkpoint_id, "seen"), sighting)


def last(ctx: Context, place: Place, checkpoint_id: str) -> Sighting | None:
    return cast(Sighting | None, ctx.memo.get(_key(place, checkpoint_id, "seen")))


def forget(ctx: Context, place: Place, checkpoint_id: str) -> None:
    for fact in ("seen", "writes"):
        ctx.memo.drop(_key(place, checkpoint_id, fact))


def note_writes(ctx: Context, place: Place, checkpoint_id: str, *seqs: str) -> None:
    if seqs:
        ctx.memo.add(_key(place, checkpoint_id, "writes"), *seqs)


def writes(ctx: Context, place: Place, checkpoint_id: str) -> list[str]:
    return sorted(ctx.memo.get(_key(place, checkpoint_id, "writes")) or ())


def note_replayed_by(ctx: Context, place: Place, checkpoint_id: str, child_id: str) -> None:
    ctx.memo.set(_key(place, checkpoint_id, "child"), child_id)


def replayed_by(ctx: Context, place: Place, checkpoint_id: str) -> str | None:
    """A child whose DeltaChannel needs this checkpoint's writes."""
    return cast(str | None, ctx.memo.get(_key(place, checkpoint_id, "child")))


def _key(place: Place, checkpoint_id: str, fact: str) -> str:
    return f"{keys.checkpoint(place.folder, checkpoint_id)} {fact}"
