"""Erasing namespaces. An empty pack with a floor goes first, so that no merge under way can bring an item back."""

from collections.abc import Iterable
from contextlib import suppress

from langgraph_tigris._errors import UNREADABLE, ConflictError
from langgraph_tigris._format import pack_keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Settle
from langgraph_tigris._io.waves import gather, one
from langgraph_tigris._store import merge
from langgraph_tigris._store.listing import WIDTH, ItemListing, ItemScan, steadily

_ROUNDS = 8


def count_items(listings: Iterable[ItemListing]) -> Op[int]:
    """What does not open is erased all the same, but cannot be counted."""

    def count(listing: ItemListing) -> Op[int]:
        yield from listing.fetch_directories()
        return sum(1 for _ in listing.all_live(listing.ctx.clock()))

    def attempt(listing: ItemListing) -> Op[int]:
        with suppress(*UNREADABLE):
            return (yield from steadily(listing, count))
        return 0

    return sum((yield from gather(map(attempt, listings), WIDTH)))


def erase(ctx: Context, prefix: tuple[str, ...], listings: list[ItemListing]) -> Op[int]:
    """Gives the number of objects that went."""
    start, count = pack_keys.under(ctx.keys.prefix, prefix)[0], 0
    yield [Settle()]
    for _ in range(_ROUNDS):
        count += sum((yield from gather((_erase(each) for each in listings if not _is_erased(each)), WIDTH)))
        listings = yield from ItemScan(ctx, start).rest()
        if all(map(_is_erased, listings)):
            ctx.cache.drop_under(start)
            return count
    raise ConflictError(f"Objects under {start!r} keep coming back. Stop what writes them, and erase again.")


def _is_erased(listing: ItemListing) -> bool:
    only = listing.listed[0] if len(listing.listed) == 1 and listing.packs == listing.listed else None
    return only is not None and not only.size and only.name.floor == only.name.seq


def _erase(listing: ItemListing) -> Op[int]:
    # The listing has raised the sequencer above all that it shows.
    ctx, floor = listing.ctx, listing.ctx.sequencer.next()
    yield from one(merge.draft(ctx, listing.folder, merge.pack_name(ctx, floor, floor), (), [])[1])
    yield from merge.remove(listing.listed)
    return len(listing.listed)
