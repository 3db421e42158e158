"""Freeing the bytes of deleted items soon after the delete, by merging their namespace whole, if it is small."""

import logging

from langgraph_tigris._errors import ConfigurationError, TigrisError
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._store import merge
from langgraph_tigris._store.listing import ItemListing, list_folder, steadily

logger = logging.getLogger("langgraph_tigris")
_ROUNDS = 4
_RUNNING, _AGAIN = "running", "again"


def scrub(ctx: Context, folder: str) -> Op[None]:
    """For the background. The deletes that come while one scrub runs share the next."""
    cache, state, refused = ctx.cache, f"{folder} scrub", f"{folder} scrub refused"
    if (cache.get(refused) or 0) > ctx.clock():
        return
    with cache.lock:
        is_running = cache.get(state) is not None
        cache.set(state, _AGAIN if is_running else _RUNNING)
    if is_running:
        return
    try:
        while True:
            yield from _merge_whole(ctx, folder)
            with cache.lock:
                if cache.get(state) != _AGAIN:
                    cache.drop(state)
                    return
                cache.set(state, _RUNNING)
    except BaseException as error:
        cache.drop(state)
        if not isinstance(error, TigrisError):
            raise
        if isinstance(error, ConfigurationError):
            # A key that may not delete would only add a pack at each try.
            cache.set(refused, ctx.clock() + GRACE_SECONDS)
        logger.warning("The bytes of deleted items stay in %r until its next merge or sweep: %s", folder, error)


def _merge_whole(ctx: Context, folder: str) -> Op[None]:
    def attempt(listing: ItemListing) -> Op[bool]:
        if len(listing.active) < 2 or not listing.is_small:
            return False
        return not (yield from merge.merge(listing, listing.active)).unread

    listing = yield from list_folder(ctx, folder)
    for _ in range(_ROUNDS):
        if not (yield from steadily(listing, attempt)):
            return
        # Say that two pods each delete an item, and merge at once. Each pack may hold what the other pod deleted.
        listing = yield from list_folder(ctx, folder)
        if sum(1 for pack in listing.active if pack.name.generation or not pack.name.is_plain) < 2:
            return
