"""What this process last saw of a checkpoint, so that the next put can build on it without looking."""

from collections.abc import Container
from typing import NamedTuple, cast

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.listing import CheckpointObjects, NamespaceListing
from langgraph_tigris._format import keys
from langgraph_tigris._format.activity import WRITTEN, Activity
from langgraph_tigris._io.context import Context

# A thread's activity, and for each whether its entries are sure to have landed.
KnownActivity = dict[Activity, bool]


class Sighting(NamedTuple):
    seq: str
    # When the request that showed it readable was sent.
    at: float
    # This process stored it, so its index entries are known to have landed.
    own: bool
    # The seq of the fence under which it counts, if there is one.
    fence: str
    # Set while no listing has shown it since this process stored it: its parent's id and seq, or () for no parent.
    unconfirmed: tuple[str, str] | tuple[()] | None = None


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


def note_activity(ctx: Context, root: NamespaceListing, checkpoint: CheckpointObjects | None) -> None:
    ctx.cache.set(_activity_key(root.namespace), listed_activity(ctx, root, checkpoint), 400 * len(root.activity))


def listed_activity(ctx: Context, root: NamespaceListing, checkpoint: CheckpointObjects | None) -> KnownActivity:
    """An activity is sent beside its entries, so a crash can part them. But the next put would have sent them again."""
    known = activity(ctx, root.namespace) or {}
    newest = checkpoint.manifest.seq if checkpoint and checkpoint.manifests else ""
    return {each: known.get(each, False) or (each.status == WRITTEN and each.seq < newest) for each in root.activity}


def activity(ctx: Context, namespace: NamespaceRef) -> KnownActivity | None:
    return cast(KnownActivity | None, ctx.cache.get(_activity_key(namespace)))


def change_activity(ctx: Context, namespace: NamespaceRef, added: KnownActivity, gone: Container[Activity]) -> None:
    with ctx.cache.lock:
        known = (activity(ctx, namespace) or {}) | added
        ctx.cache.set(_activity_key(namespace), {k: v for k, v in known.items() if k not in gone}, 400 * len(known))


def forget_activity(ctx: Context, namespace: NamespaceRef) -> None:
    ctx.cache.drop(_activity_key(namespace))


def _activity_key(namespace: NamespaceRef) -> str:
    return f"{namespace.thread} activity"


def _key(namespace: NamespaceRef, checkpoint_id: str, fact: str) -> str:
    return f"{keys.checkpoint(namespace.folder, checkpoint_id)} {fact}"
