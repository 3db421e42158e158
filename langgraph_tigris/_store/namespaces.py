"""`list_namespaces`. Keys sort as namespaces do, so it lists only as far as its limit takes it."""

from bisect import bisect_left, insort
from itertools import takewhile

from langgraph.store.base import ListNamespacesOp, MatchCondition

from langgraph_tigris._format import items, pack_keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import exists
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import batches, gather
from langgraph_tigris._store import layers
from langgraph_tigris._store.listing import WIDTH, ItemListing, ItemScan

Namespace = tuple[str, ...]


def list_namespaces(ctx: Context, op: ListNamespacesOp) -> Op[list[Namespace]]:
    conditions, prefix, end = op.match_conditions or (), ctx.keys.prefix, op.offset + op.limit
    known = [tuple(takewhile("*".__ne__, each.path)) for each in conditions if each.match_type == "prefix"]
    start, now = max(known, key=len, default=()), ctx.clock()
    matching: set[Namespace] = set()
    sort_keys: list[str] = []

    def is_news(namespace: Namespace) -> bool:
        return namespace[: op.max_depth] not in matching and all(_meets(namespace, each) for each in conditions)

    def consider(listing: ItemListing) -> Op[None]:
        namespace = pack_keys.parse_folder(prefix, listing.folder)
        if namespace is not None and not is_news(namespace):
            return
        if namespace is None or not _surely_live(listing):
            yield from listing.fetch_directories()
            namespace = listing.namespace if any(listing.all_live(now)) else None
        if namespace and is_news(namespace):
            matching.add(namespace[: op.max_depth])
            insort(sort_keys, pack_keys.sort_key(namespace[: op.max_depth]))

    upgraded = yield from layers.is_upgraded(ctx, fresh=False)
    if not upgraded and (yield from exists(prefix + items.STORE + items.under(start)[0])):
        listings, unplaced = yield from layers.list_under(ctx, start)
        for error in unplaced.values():
            raise error
        for batch in batches(listings, WIDTH):
            yield from gather((layers.steadily(listing, consider) for listing in batch), WIDTH)
    else:
        scan = ItemScan(ctx, pack_keys.under(prefix, start)[0], 16 * (end + 2))
        while batch := (yield from scan.batch(min(WIDTH, end + 1))):
            yield from gather((layers.steadily(listing, consider) for listing in batch), WIDTH)
            lowest = "/".join(pack_keys.lowest_after(prefix, batch[-1].folder).split("/")[: op.max_depth])
            if bisect_left(sort_keys, lowest) >= end:
                break
    return sorted(matching)[op.offset : end]


def _surely_live(listing: ItemListing) -> bool:
    """Whether the keys alone show an item: nothing was ever deleted, or nothing since a put that never expires."""
    if listing.old_items or listing.old_errors or not listing.active:
        return False
    newest = max(listing.active, key=lambda pack: pack.name.seq).name
    return newest.is_plain and (not newest.generation or all(pack.name.is_plain for pack in listing.listed))


def _meets(namespace: Namespace, condition: MatchCondition) -> bool:
    length = len(condition.path)
    part = namespace[:length] if condition.match_type == "prefix" else namespace[len(namespace) - length :]
    return length <= len(namespace) and all(
        want in ("*", label) for want, label in zip(condition.path, part, strict=True)
    )
