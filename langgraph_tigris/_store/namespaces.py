"""`list_namespaces`. Keys sort as namespaces do, so it lists only as far as its limit takes it."""

from bisect import bisect_left, insort
from itertools import takewhile

from langgraph.store.base import ListNamespacesOp, MatchCondition

from langgraph_tigris._format import pack_keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import gather
from langgraph_tigris._store.listing import WIDTH, ItemListing, scan_under, steadily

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
        if listing.is_surely_empty or (namespace is not None and not is_news(namespace)):
            return
        if namespace is None or not listing.is_surely_live:
            yield from listing.fetch_directories()
            namespace = listing.namespace if any(listing.all_live(now)) else None
        if namespace and is_news(namespace):
            matching.add(namespace[: op.max_depth])
            insort(sort_keys, pack_keys.sort_key(namespace[: op.max_depth]))

    scan = yield from scan_under(ctx, start, 16 * (end + 2))
    while batch := (yield from scan.batch(min(WIDTH, end + 1))):
        yield from gather((steadily(listing, consider) for listing in batch), WIDTH)
        lowest = "/".join(pack_keys.lowest_after(prefix, batch[-1].folder).split("/")[: op.max_depth])
        if bisect_left(sort_keys, lowest) >= end:
            break
    return sorted(matching)[op.offset : end]


def _meets(namespace: Namespace, condition: MatchCondition) -> bool:
    length = len(condition.path)
    part = namespace[:length] if condition.match_type == "prefix" else namespace[len(namespace) - length :]
    return length <= len(namespace) and all(
        want in ("*", label) for want, label in zip(condition.path, part, strict=True)
    )
