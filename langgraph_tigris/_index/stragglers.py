"""A *straggler* is a checkpoint that landed after its lease had ended, and above the next holder's.

1. A's PUT stalls in the network. 2. Its lease lapses, and B, whose clock is behind, adds a turn. 3. A's PUT lands, with
a higher id than B's. A hides it as soon as it hears back, but it may be dead. So each checkpoint says when its lease
began, by the server's clock, and none outranks one from a later lease.
"""

from collections.abc import Iterable, Sequence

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


def outranked(
    reader: ObjectReader, latest: CheckpointObjects, also_listed: Sequence[CheckpointObjects] = ()
) -> Op[CheckpointObjects | None]:
    """If `latest` is a straggler, the true latest. For a caller who has its manifest, and only part of a listing.

    It sends nothing if the parent comes next in that listing, as is usual.
    """
    if not _between(reader, latest, [*also_listed, *latest.listing.checkpoints]):
        return None
    cursor = Cursor.open(latest.namespace, 16 * _DEPTH)
    yield from cursor.peek()
    return (yield from _first_later(reader, latest, cursor.listing.checkpoints))


def on_top(reader: ObjectReader, newest_first: Sequence[CheckpointObjects]) -> Op[list[CheckpointObjects]]:
    """The stragglers above the true latest of these checkpoints."""
    listed = [each for each in newest_first if each.listed]
    for count, latest in enumerate(listed[:-1]):
        yield from reader.fetch([latest.manifest])
        if not (yield from _first_later(reader, latest, listed)):
            return listed[:count]
    return listed[:-1]


def true_latest(reader: ObjectReader, latest: CheckpointObjects) -> Op[CheckpointObjects]:
    """It fetches all that a summary needs of `latest`, so the usual case takes no round trip more."""
    yield from reader.fetch([latest.manifest, *latest.pending, *latest.listing.record])
    return (yield from outranked(reader, latest)) or latest


def leave_out(ctx: Context, root: NamespaceListing) -> Op[list[str]]:
    """Make the stragglers show as retired in this listing. Gives the keys of their markers, which are not stored."""
    markers = []
    for straggler in (yield from on_top(ObjectReader(ctx, root.namespace.thread), root.checkpoints)):
        markers.append(straggler.marker(keys.RETIRED))
        straggler.mark(keys.RETIRED, seqs.of_key(markers[-1]), straggler.manifest.meta.modified)
    return markers


def _between(
    reader: ObjectReader, latest: CheckpointObjects, listed: Iterable[CheckpointObjects]
) -> list[CheckpointObjects]:
    """The checkpoints that `latest` has passed over, on the way to its parent."""
    try:
        parent_id = reader.manifest(latest).parent_id or ""
    except UNREADABLE:
        return []
    of_the_root = (each for each in listed if each.namespace == latest.namespace and each.namespace.is_root)
    return [each for each in of_the_root if parent_id < each.checkpoint_id < latest.checkpoint_id]


def _first_later(
    reader: ObjectReader, latest: CheckpointObjects, listed: Iterable[CheckpointObjects]
) -> Op[CheckpointObjects | None]:
    passed = [each for each in _between(reader, latest, listed) if each.listed][:_DEPTH]
    yield from reader.fetch(each.manifest for each in passed)
    began = _lease_of(reader, latest) if passed else 0
    return next((each for each in passed if began and _lease_of(reader, each) > began + _MARGIN_SECONDS), None)


def _lease_of(reader: ObjectReader, checkpoint: CheckpointObjects) -> int:
    """0 if it does not say. Damage to an older checkpoint must not keep anyone from the latest."""
    try:
        return int(headline.read(reader.ctx, reader.manifest(checkpoint))[1].get(headline.LEASED, 0))
    except UNREADABLE:
        return 0
