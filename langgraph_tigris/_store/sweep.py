"""The store's sweep: merge each namespace whole, so that expired, deleted and overwritten values go."""

import logging

from langgraph_tigris._errors import TigrisError
from langgraph_tigris._format import limits, pack_keys
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._format.packs import NEVER
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.waves import delete, gather
from langgraph_tigris._store import merge
from langgraph_tigris._store.listing import WIDTH, ItemListing, ItemScan, list_folder, steadily

logger = logging.getLogger("langgraph_tigris")
# An empty pack's floor is all that stops a merge that stalled from bringing items back, so it stays this long.
EMPTY_SECONDS = 7 * 86400


def sweep(ctx: Context, skips: Skips) -> Op[int]:
    """Gives the number of items that had expired."""
    expired = 0
    scan, now = ItemScan(ctx, ctx.keys.prefix + pack_keys.ITEMS), ctx.clock()
    while batch := (yield from scan.batch()):
        # Each merge holds its namespace in memory, so large ones go one at a time.
        width = WIDTH if all(listing.is_small for listing in batch) else 1
        tidying = (skips.attempt(each.folder, _tidy(each, now, skips)) for each in batch)
        expired += sum(filter(None, (yield from gather(tidying, width))))
    yield from delete(key for key, age in scan.temporary.items() if age > GRACE_SECONDS)
    logger.info("The sweep of the store under %r removed %d expired items.", ctx.keys.prefix, expired)
    return expired


def tidy_folder(ctx: Context, folder: str) -> Op[float | None]:
    """Sweep one namespace, for a writer. Gives the seconds after which it will have more to free, if it will."""
    now, skips = ctx.clock(), Skips()
    listing = yield from list_folder(ctx, folder)
    if listing.size > merge.MOST_BYTES:
        logger.warning("%r is too large to rewrite in the background. Call sweep_ttl to free its garbage.", folder)
        return None
    yield from _tidy(listing, now, skips)
    for why in skips.reasons.values():
        raise TigrisError(why)
    return (yield from steadily((yield from list_folder(ctx, folder)), _seconds_to_garbage))


def _seconds_to_garbage(listing: ItemListing) -> Op[float | None]:
    waits = [EMPTY_SECONDS - pack.age for pack in listing.active if not pack.size]
    mixed = [pack for pack in listing.active if pack.size and not pack.name.is_plain]
    yield from gather((pack.fetch_head(with_directory=False) for pack in mixed), WIDTH)
    for pack in mixed:
        if pack.head.others:
            waits.append(GRACE_SECONDS)
        elif pack.head.first_expiry < NEVER:
            waits.append(pack.head.first_expiry - listing.ctx.clock())
    return max(min(waits), GRACE_SECONDS) if waits else None


def _tidy(listing: ItemListing, now: float, skips: Skips) -> Op[int]:
    def tidy(listing: ItemListing) -> Op[int]:
        if not (yield from _is_due(listing, now)):
            spent = [pack for pack in listing.active if not pack.size and pack.age > EMPTY_SECONDS]
            yield from merge.remove(listing.covered or spent * (len(listing.listed) == 1))
            return 0
        advice = "Deleted and expired values stay in it. Spread its items over more namespaces."
        limits.check("The namespace", listing.size, limits.NAMESPACE_BYTES, advice)
        merged = yield from merge.merge(listing, listing.active, expire_at=now)
        skips.reasons.update((key, str(error)) for key, error in merged.unread.items())
        return merged.expired

    return steadily(listing, tidy)


def _is_due(listing: ItemListing, now: float) -> Op[bool]:
    active = listing.active
    is_old = any(pack.age >= GRACE_SECONDS for pack in active)
    # A large namespace is rewritten at most once in a grace period, and only if that frees something.
    is_large = not listing.is_small
    if not active or (is_large and not is_old) or (len(active) == 1 and active[0].name.is_plain):
        return False
    if len(active) > 1 and not is_large:
        return True
    yield from gather((pack.fetch_head(with_directory=len(active) > 1) for pack in active), WIDTH)
    if any(pack.error for pack in active):
        return True
    if len(active) > 1:
        return sum(len(pack.directory.entries) for pack in active) > sum(1 for _ in listing.all_live(now))
    # Its deletes can be forgotten once it is old enough to give a floor.
    return active[0].head.first_expiry <= now or (active[0].head.others > 0 and is_old)
