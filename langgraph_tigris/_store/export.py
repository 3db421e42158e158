"""Every live item with its times and vectors, for a migration or an export."""

from langgraph_tigris._errors import UNREADABLE
from langgraph_tigris._format import pack_keys
from langgraph_tigris._format.packs import Part, Record
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Emit, Op, Stream
from langgraph_tigris._io.waves import gather
from langgraph_tigris._store.listing import WIDTH, ItemListing, list_under, steadily

# An item with its namespace, or the key of an object that does not open with its error.
Exported = tuple[tuple[str, ...], Record] | tuple[str, Exception]


def items(ctx: Context, only: tuple[str, ...] | None = None) -> Stream[Exported]:
    listings = yield from list_under(ctx, only or ())
    if only is not None:
        listings = [listing for listing in listings if listing.folder == pack_keys.folder(ctx.keys.prefix, only)]
    while listings:
        for item in (yield from next_items(listings)):
            yield Emit(item)


def next_items(listings: list[ItemListing]) -> Op[list[Exported]]:
    """Those of the last few namespaces, which are taken off the list, so that what they fetch can be freed."""
    batch = [listings.pop() for _ in range(min(8, len(listings)))]
    return [item for found in (yield from gather(steadily(listing, _read) for listing in batch)) for item in found]


def _read(listing: ItemListing) -> Op[list[Exported]]:
    yield from gather((pack.fetch_head(with_directory=True) for pack in listing.packs), WIDTH)
    readable = [pack for pack in listing.packs if not pack.error]
    parts = (Part.VALUES, Part.VECTORS)
    yield from gather((p.fetch([s for part in parts for s in p.sections(part)], cache=False) for p in readable), WIDTH)
    errors = {pack.key: pack.error for pack in listing.packs if pack.error}
    namespace, now, exported = listing.namespace or (), listing.ctx.clock(), list[Exported]()
    for item_key in listing.keys_in(readable):
        try:
            if version := listing.live(item_key, now):
                entry, pack, position = version
                exported.append((namespace, Record(entry, pack.value(position), pack.vectors(position))))
        except UNREADABLE as error:
            errors[f"{'.'.join(namespace)}/{item_key.decode(errors='replace')}"] = error
    return [*exported, *errors.items()]
