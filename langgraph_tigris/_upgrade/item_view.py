"""Reading the store while it has items of format 1. Those of a namespace show as one more pack, made in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from langgraph_tigris._format import items, names, pack_keys, packs
from langgraph_tigris._format.pack_keys import PackName
from langgraph_tigris._format.packs import Record
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import gather
from langgraph_tigris._store.listing import WIDTH, ItemListing, ItemScan, Version, list_keys
from langgraph_tigris._store.pack import Pack
from langgraph_tigris._upgrade import old_items

Namespace = tuple[str, ...]


@dataclass
class ListingWithOldItems(ItemListing):
    labels: Namespace = ()
    old_pack: Pack | None = None
    old_keys: list[bytes] = field(default_factory=list)
    # Why each of the old items that do not open does not.
    errors: dict[bytes, Exception] = field(default_factory=dict)

    @cached_property
    def packs(self) -> list[Pack]:
        return [*self.active, self.old_pack] if self.old_pack else self.active

    @property
    def latest_possible(self) -> float:
        return inf

    @property
    def is_surely_live(self) -> bool:
        return False

    @property
    def is_surely_empty(self) -> bool:
        return False

    def keys_in(self, fetched: Sequence[Pack]) -> list[bytes]:
        return list(dict.fromkeys([*self.errors, *super().keys_in(fetched)]))

    def fetch_directories(self) -> Op[None]:
        yield from super().fetch_directories()
        for item_key in self.errors:
            self.newest(item_key)

    def newest(self, item_key: bytes) -> Version | None:
        version = super().newest(item_key)
        if version is None and item_key in self.errors:
            raise self.errors[item_key]
        return version

    def again(self) -> Op[ItemListing]:
        return list_keys(self.ctx, self.labels, [*self.old_keys, *self.errors])


def scan(
    ctx: Context, namespace: Namespace, item_keys: Sequence[bytes] | None, begin: Callable[[], Op[ItemScan]]
) -> Op[ItemScan]:
    """The old items are read first. If the migration takes one before we get to it, the listing then has its pack."""
    if item_keys is None:
        old = yield from old_items.read_under(ctx, items.under(namespace)[0])
        wanted = {}
    else:
        wanted = {items.name(namespace, names.to_text(key)): key for key in item_keys}
        old = yield from old_items.read(ctx, dict.fromkeys(wanted))
    packs_scan = yield from begin()
    by_folder = {listing.folder: listing for listing in (yield from packs_scan.rest())}

    def listing_of(labels: Namespace) -> ListingWithOldItems:
        folder = pack_keys.folder(ctx.keys.prefix, labels)
        listing = by_folder.get(folder) or ItemListing(ctx, folder)
        if not isinstance(listing, ListingWithOldItems):
            listing = by_folder[folder] = ListingWithOldItems(ctx, folder, listing.listed, labels, at=listing.at)
        return listing

    yield from gather((_add(listing_of(labels), records) for labels, records in old.records.items()), WIDTH)
    for name, error in old.errors.items():
        if name in wanted:
            listing_of(namespace).errors[wanted[name]] = error
        else:
            # An item whose name does not tell its place could be anywhere under the prefix that was asked for.
            labels, item_key = old_items.parse_name(name) or (namespace, name)
            listing_of(labels).errors[names.to_bytes(item_key)] = error
    packs_scan.hold([by_folder[folder] for folder in sorted(by_folder)])
    return packs_scan


def _add(listing: ListingWithOldItems, records: list[Record]) -> Op[None]:
    ctx = listing.ctx
    if records := (yield from old_items.above_floor(ctx, listing.labels, records, listing.floor)):
        name = PackName(max(record.entry.seq for record in records))
        name, body = packs.encode(ctx.codec, ctx.keys.prefix, listing.folder, name, listing.labels, records)
        # Another pack of this name may have other items, so nothing of it may be cached.
        listing.old_pack = Pack(ctx.cold(0), listing.folder, name, len(body)).hold(body)
        listing.old_keys = [record.entry.key for record in records]
