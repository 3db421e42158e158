"""A *straggler* is a checkpoint that landed after its lease had ended, and above the next holder's.

1. A's PUT stalls in the network. 2. Its lease lapses, and B, whose clock is behind, adds a turn. 3. A's PUT lands, with
a higher id than B's. A hides it as soon as it hears back, but it may be dead. So each checkpoint says when its lease
began, by the server's clock, and none outranks one from a later lease.
"""

from langgraph.checkpoint.base import CheckpointTuple

from langgraph_tigris._checkpoints.cursor import Cursor
from langgraph_tigris._checkpoints.listing import CheckpointObjects, NamespaceListing
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._errors import UNREADABLE
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._index import headline
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op

# The server's times are rounded, and its gateways' clocks differ.
_MARGIN_SECONDS = 2
# How far below the latest we look. Only other stragglers, and writes that a crash left, can lie in between.
_DEPTH = 4


def outranked(ctx: Context, latest: CheckpointObjects | None, loaded: CheckpointTuple | None) -> Op[str | None]:
    """If `latest` is a straggler, the id of the true latest. It sends nothing if the parent comes next, as is usual."""
    if not (latest and loaded):
        return None
    parent_id = loaded.parent_config["configurable"]["checkpoint_id"] if loaded.parent_config else ""

    def lies_between(checkpoint: CheckpointObjects) -> bool:
        return bool(parent_id < checkpoint.checkpoint_id < latest.checkpoint_id)

    if not any(map(lies_between, latest.listing.checkpoints)):
        return None
    cursor = Cursor.open(latest.namespace, 16 * _DEPTH)
    yield from cursor.peek()
    passed = [each for each in filter(lies_between, cursor.listing.checkpoints) if each.listed][:_DEPTH]
    return (yield from _first_later(ObjectReader(ctx, latest.namespace.thread), latest, passed))


def on_top(ctx: Context, root: NamespaceListing) -> Op[CheckpointObjects | None]:
    """The latest checkpoint that this listing shows, if it is a straggler."""
    listed = [each for each in root.checkpoints if each.listed][: _DEPTH + 1]
    if len(listed) < 2:
        return None
    reader, (latest, *below) = ObjectReader(ctx, root.namespace.thread), listed
    yield from reader.fetch([latest.manifest])
    try:
        parent_id = reader.manifest(latest).parent_id or ""
    except UNREADABLE:
        return None
    passed = [each for each in below if each.checkpoint_id > parent_id]
    return latest if passed and (yield from _first_later(reader, latest, passed)) else None


def leave_out(ctx: Context, root: NamespaceListing) -> Op[list[str]]:
    """Make the stragglers show as retired in this listing. Gives the keys of their markers, which are not stored."""
    markers = []
    while straggler := (yield from on_top(ctx, root)):
        markers.append(straggler.marker(keys.RETIRED))
        straggler.mark(keys.RETIRED, seqs.of_key(markers[-1]), straggler.manifest.meta.modified)
    return markers


def _first_later(reader: ObjectReader, latest: CheckpointObjects, passed: list[CheckpointObjects]) -> Op[str | None]:
    yield from reader.fetch(each.manifest for each in (latest, *passed))
    began = _lease_of(reader, latest)
    later = (each for each in passed if began and _lease_of(reader, each) > began + _MARGIN_SECONDS)
    return next((each.checkpoint_id for each in later), None)


def _lease_of(reader: ObjectReader, checkpoint: CheckpointObjects) -> int:
    """0 if it does not say. Damage to an older checkpoint must not keep anyone from the latest."""
    try:
        return int(headline.read(reader.ctx, reader.manifest(checkpoint))[1].get(headline.LEASED, 0))
    except UNREADABLE:
        return 0
