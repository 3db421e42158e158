"""Listing namespaces for a read or a write. Until `upgrade`, the items of format 1 lie under the logs and packs."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from langgraph_tigris._errors import MissingObjectError
from langgraph_tigris._format import items, names, pack_keys, packs
from langgraph_tigris._format.pack_keys import PackName
from langgraph_tigris._io import upgraded
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import both, gather
from langgraph_tigris._store import format1
from langgraph_tigris._store.format1 import OldItems
from langgraph_tigris._store.listing import WIDTH, ItemListing, ItemScan, list_folder
from langgraph_tigris._store.pack import Pack

T = TypeVar("T")
U = TypeVar("U")

# `upgrade` waits for longer than this between packing an item and deleting it.
QUICK_SECONDS = 1.0


def known_upgraded(ctx: Context) -> bool:
    return upgraded.is_known(ctx, pack_keys.UPGRADED)


def is_upgraded(ctx: Context, fresh: bool = True) -> Op[bool]:
    return upgraded.is_marked(ctx, pack_keys.UPGRADED, fresh)


def beside_old(ctx: Context, list_new: Callable[[], Op[T]], read_old: Op[U]) -> Op[tuple[T, U | None]]:
    """Both layers in one trip. The second is None once the prefix is upgraded."""
    if known_upgraded(ctx):
        return (yield from list_new()), None
    started = ctx.clock()
    (new, old), is_done = yield from both(both(list_new(), read_old), is_upgraded(ctx, fresh=False))
    # Had we been slow, `upgrade` could have packed an item after our listing, and deleted it before our GET.
    if abs(ctx.clock() - started) > QUICK_SECONDS:
        new = yield from list_new()
    return new, None if is_done else old


def list_keys(ctx: Context, namespace: tuple[str, ...], item_keys: Sequence[bytes], floor: str = "") -> Op[ItemListing]:
    """A listing that can answer for these keys. `floor` is the highest that the caller has seen."""
    folder = pack_keys.folder(ctx.keys.prefix, namespace)
    wanted = {} if known_upgraded(ctx) else {items.name(namespace, names.to_text(key)): key for key in item_keys}
    listing, old = yield from beside_old(
        ctx, lambda: list_folder(ctx, folder), format1.read(ctx, dict.fromkeys(wanted))
    )
    if old:
        _lay_under({folder: listing}, ctx, old._replace(errors={}))
        listing.old_errors = {wanted[name]: error for name, error in old.errors.items()}
        listing.old_namespace = namespace
    return (yield from _mind_floor(listing, floor))


def list_under(ctx: Context, prefix: tuple[str, ...]) -> Op[tuple[list[ItemListing], dict[str, Exception]]]:
    """Each namespace at or below the prefix, and perhaps a few others. Also the old items that cannot be placed."""
    start = pack_keys.under(ctx.keys.prefix, prefix)[0]
    reading = format1.read_under(ctx, items.under(prefix)[0])
    listings, old = yield from beside_old(ctx, lambda: ItemScan(ctx, start).rest(), reading)
    by_folder = {listing.folder: listing for listing in listings}
    unplaced = _lay_under(by_folder, ctx, old) if old else {}
    return (yield from gather(map(_mind_floor, by_folder.values()), WIDTH)) if old else listings, unplaced


def _mind_floor(listing: ItemListing, known: str = "") -> Op[ItemListing]:
    """Say that we read an old item, and then it was deleted and a floor took the newer put that hid it. It would look
    like the newest. So old items count only if they were read after the floor was seen.
    """
    return (yield from list_again(listing)) if listing.old_items and listing.floor > known else listing


def list_again(listing: ItemListing) -> Op[ItemListing]:
    old_keys = list(listing.old_errors)
    if listing.old_items:
        yield from listing.old_items.fetch_head(with_directory=True)
        old_keys += [entry.key for entry in listing.old_items.directory.entries]
    if old_keys:
        return (yield from list_keys(listing.ctx, listing.old_namespace, old_keys, listing.floor))
    return (yield from list_folder(listing.ctx, listing.folder))


def _lay_under(by_folder: dict[str, ItemListing], ctx: Context, old: OldItems) -> dict[str, Exception]:
    def listing_of(namespace: tuple[str, ...]) -> ItemListing:
        folder = pack_keys.folder(ctx.keys.prefix, namespace)
        listing = by_folder.setdefault(folder, ItemListing(ctx, folder))
        listing.old_namespace = namespace
        return listing

    level = logging.WARNING if old.records else logging.INFO
    upgraded.say_it_is_slower(ctx, level, "The store", "each call also looks for items of format 1")
    # It is never stored, and must not be cached: an old pod may change the items.
    uncached = ctx.cold(0)
    for namespace, records in old.records.items():
        listing, name = listing_of(namespace), PackName(max(record.entry.seq for record in records))
        name, body = packs.encode(ctx.codec, ctx.keys.prefix, listing.folder, name, namespace, records)
        listing.old_items = Pack(uncached, listing.folder, name, len(body)).hold(body)
    unplaced = {}
    for item_name, error in old.errors.items():
        if parsed := items.parse_name(item_name):
            listing_of(parsed[0]).old_errors[names.to_bytes(parsed[1])] = error
        else:
            unplaced[format1.object_key(ctx, item_name)] = error
    return unplaced


def steadily(listing: ItemListing, read: Callable[[ItemListing], Op[T]]) -> Op[T]:
    """Read from the listing. If a merge has taken an object meanwhile, a new listing shows the pack that has it."""
    missed = Counter[str]()
    while True:
        try:
            return (yield from read(listing))
        except MissingObjectError as error:
            # Twice can be a late copy of a PUT, which a second merge took. More often is the bucket's fault.
            missed[error.object_key] += 1
            if missed[error.object_key] > 2:
                raise
        listing = yield from list_again(listing)
