"""What this process last saw of a checkpoint, so that the next put can build on it without looking."""

from typing import NamedTuple, cast

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._format import keys
from langgraph_tigris._io.context import Context


class Sighting(NamedTuple):
    seq: str
    # When the request that showed it readable was sent.
    at: float
    # This process stored it, so its index entries are known to have landed.
    own: bool


def note(ctx: Context, namespace: NamespaceRef, checkpoint_id: str, sighting: Sighting) -> None:
    earlier = last(ctx, namespace, checkpoint_id)
    if earlier and earlier.own and earlier.seq == sighting.seq:
        sighting = sighting._replace(own=True)
    ctx.cache.set(_key(namespace, checkpoint_id, "seen"), sighting)


def last(ctx: Context, namespace: NamespaceRef, checkpoint_id: str) -> Sighting | None:
    return cast(Sighting | None, ctx.cache.get(_key(namespace, checkpoint_id, "seen")))


def forget(ctx: Context, namespace: NamespaceRef, checkpoint_id: str) -> None:
    for fact in ("seen", "writes"):
        ctx.cache.drop(_key(namespace, checkpoint_id, fact))


def note_writes(ctx: Context, namespace: NamespaceRef, checkpoint_id: str, *seqs: str) -> None:
    if seqs:
        ctx.cache.add(_key(namespace, checkpoint_id, "writes"), *seqs)


def writes(ctx: Context, namespace: NamespaceRef, checkpoint_id: str) -> list[str]:
    return sorted(ctx.cache.get(_key(namespace, checkpoint_id, "writes")) or ())


def _key(namespace: NamespaceRef, checkpoint_id: str, fact: str) -> str:
    return f"{keys.checkpoint(namespace.folder, checkpoint_id)} {fact}"
