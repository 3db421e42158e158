"""Packing the items of format 1, once no pod writes them any more."""

from collections import deque
from collections.abc import Callable

from langgraph_tigris._format import items, names, pack_keys
from langgraph_tigris._format.packs import Record
from langgraph_tigris._io import upgraded
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, delete_under
from langgraph_tigris._io.requests import Head, ObjectMeta, Op, Sleep
from langgraph_tigris._io.skips import Skips, log_skipped
from langgraph_tigris._io.waves import delete, each, gather, in_sizes, one
from langgraph_tigris._reports import UpgradeReport
from langgraph_tigris._store import format1, layers, merge
from langgraph_tigris._store.listing import WIDTH, ItemListing, list_folder

# A reader that listed the packs just before ours landed must still find the old item.
_WAIT_SECONDS = 3 * layers.QUICK_SECONDS


def upgrade(ctx: Context, progress: Callable[[UpgradeReport], None] | None) -> Op[UpgradeReport]:
    report, pager = UpgradeReport(), Pager(ctx.keys.prefix + items.STORE)
    skips, packed = Skips(report.skipped), deque[tuple[float, list[str]]]()
    while page := (yield from pager.next()):
        for batch in in_sizes(page, len(page)):
            if done := (yield from _pack_batch(ctx, batch, report, skips)):
                packed.append((ctx.clock(), done))
            while packed and ctx.clock() - packed[0][0] > _WAIT_SECONDS:
                yield from delete(packed.popleft()[1])
            if progress:
                progress(report)
    if packed:
        yield [Sleep(_WAIT_SECONDS)]
        yield from delete(key for _, keys in packed for key in keys)
    log_skipped(report.skipped)
    skips.finish()
    if not report.skipped:
        for area in (items.STORE, items.STAMPS):
            ctx.cache.drop_under(ctx.keys.prefix + area)
        yield from delete_under(ctx.keys.prefix + items.STAMPS)
        yield from upgraded.mark(ctx, pack_keys.UPGRADED)
    return report


def _pack_batch(ctx: Context, batch: list[ObjectMeta], report: UpgradeReport, skips: Skips) -> Op[list[str]]:
    """Gives the keys of the objects that may go."""
    if not (wanted := format1.by_name(ctx, batch)):
        return []
    stamps = yield from format1.stamps(ctx, "", min(wanted), max(f"{name}.~" for name in wanted))
    old, done = (yield from format1.read(ctx, wanted, stamps)), []

    def pack(namespace: tuple[str, ...], records: list[Record]) -> Op[None]:
        keys = [format1.object_key(ctx, items.name(namespace, names.to_text(each.entry.key))) for each in records]
        yield from _pack(ctx, namespace, dict(zip(keys, records, strict=True)))
        report.items += len(records)
        done.extend(keys)

    yield from gather((skips.attempt(".".join(pair[0]), pack(*pair)) for pair in old.records.items()), WIDTH)
    for name, error in old.errors.items():
        if (yield from skips.attempt(key := format1.object_key(ctx, name), _is_replaced(ctx, name))):
            done.append(key)
        else:
            report.skipped[key] = str(error)
    return done


def _pack(ctx: Context, namespace: tuple[str, ...], records: dict[str, Record]) -> Op[None]:
    listing = yield from list_folder(ctx, pack_keys.folder(ctx.keys.prefix, namespace))
    # An erasure deletes the old items, and then sets its floor. So an item under the floor was erased after we read
    # it, unless it is still there: then an old pod with a slow clock put it after the erasure.
    under = [key for key, record in records.items() if record.entry.seq <= listing.floor]
    for key, is_there in zip(under, (yield from each(map(Head, under))), strict=True):
        record, just_above = records.pop(key), f"{int(listing.floor, 16) + 1:022x}"
        if is_there:
            records[key] = record._replace(entry=record.entry._replace(seq=just_above))
    if not records:
        return
    name = merge.pack_name(ctx, max(record.entry.seq for record in records.values()))
    pack, put = merge.draft(ctx, listing.folder, name, namespace, list(records.values()))
    yield from one(put)
    yield from merge.mind_erasures(pack, listing.floor)
    yield from merge.merge_if_due(ItemListing(ctx, listing.folder, [*listing.listed, pack]), upgraded=False)


def _is_replaced(ctx: Context, name: str) -> Op[bool]:
    """Whether an item that does not open has since been put again, or deleted."""
    if (parsed := items.parse_name(name)) is None:
        return False
    item_key = names.to_bytes(parsed[1])

    def has_entry(listing: ItemListing) -> Op[bool]:
        yield from gather(pack.fetch_keys([item_key]) for pack in listing.packs)
        return listing.newest(item_key) is not None

    listing = yield from list_folder(ctx, pack_keys.folder(ctx.keys.prefix, parsed[0]))
    return (yield from layers.steadily(listing, has_entry))
