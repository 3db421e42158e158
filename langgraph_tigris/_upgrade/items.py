"""Migrating the store: the items of format 1 are packed, and then deleted.

A packed item keeps its seq. So it loses to every later put and delete, and two pods that pack it make packs that agree.
"""

from collections import deque
from collections.abc import Callable

from langgraph_tigris._first_use.check import check_store_key
from langgraph_tigris._format import items, names, pack_keys
from langgraph_tigris._format.packs import Record
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, delete_under
from langgraph_tigris._io.requests import ObjectMeta, Op, Sleep
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.waves import delete, gather, in_sizes, one
from langgraph_tigris._reports import UpgradeReport
from langgraph_tigris._store import merge
from langgraph_tigris._store.listing import WIDTH, ItemListing, list_folder, steadily
from langgraph_tigris._upgrade import old_items
from langgraph_tigris._upgrade.layer import QUICK_SECONDS
from langgraph_tigris._upgrade.state import PrefixState

# A reader that listed the packs just before ours landed must still find the old item.
_WAIT_SECONDS = 3 * QUICK_SECONDS


def migrate(ctx: Context, state: PrefixState, report: UpgradeReport, go_on: Callable[[], bool]) -> Op[None]:
    """`go_on` is asked after each batch."""
    pager, skips = Pager(ctx.keys.prefix + items.STORE), Skips()
    if page := (yield from pager.next()):
        state.note_items(ctx, True)
        yield from check_store_key(ctx)
        # A key that may not delete stops here. It would otherwise pack the same items at every start.
        yield from delete([ctx.keys.prefix + items.STORE + "!"])
    packed, is_stopped = deque[tuple[float, list[str]]](), False
    while page and not is_stopped:
        for batch in in_sizes(page, len(page)):
            if done := (yield from _pack_batch(ctx, batch, report, skips)):
                packed.append((ctx.clock(), done))
            while packed and ctx.clock() - packed[0][0] > _WAIT_SECONDS:
                yield from delete(packed.popleft()[1])
            if not go_on():
                is_stopped = True
                break
        page = yield from pager.next()
    if packed:
        yield [Sleep(_WAIT_SECONDS)]
        yield from delete(key for _, keys in packed for key in keys)
    report.skipped |= skips.reasons
    skips.finish()
    if not (is_stopped or skips.reasons):
        state.note_items(ctx, False)
        yield from delete_under(ctx.keys.prefix + items.STAMPS)


def _pack_batch(ctx: Context, batch: list[ObjectMeta], report: UpgradeReport, skips: Skips) -> Op[list[str]]:
    """Gives the keys of the objects that may go."""
    if not (wanted := old_items.by_name(ctx, batch)):
        return []
    read_at = ctx.clock()
    stamps = yield from old_items.stamps(ctx, "", min(wanted), max(f"{name}.~" for name in wanted))
    old = yield from old_items.read(ctx, wanted, stamps)
    done: list[str] = []

    def pack(namespace: tuple[str, ...], records: list[Record]) -> Op[None]:
        yield from _pack(ctx, namespace, records, read_at)
        report.items += len(records)
        done.extend(old_items.key_of(ctx, namespace, record) for record in records)

    yield from gather((skips.attempt(".".join(pair[0]), pack(*pair)) for pair in old.records.items()), WIDTH)
    for name, error in old.errors.items():
        key = old_items.object_key(ctx, name)
        if (yield from skips.attempt(key, _is_replaced(ctx, name))):
            done.append(key)
        else:
            skips.reasons[key] = str(error)
    return done


def _pack(ctx: Context, namespace: tuple[str, ...], records: list[Record], read_at: float) -> Op[None]:
    listing = yield from list_folder(ctx, pack_keys.folder(ctx.keys.prefix, namespace))
    if not (records := (yield from old_items.above_floor(ctx, namespace, records, listing.floor))):
        return
    name = merge.pack_name(ctx, max(record.entry.seq for record in records))
    pack, put = merge.draft(ctx, listing.folder, name, namespace, records, read_at=read_at)
    yield from one(put)
    yield from merge.mind_erasures(pack, listing.floor)
    yield from merge.merge_if_due(ItemListing(ctx, listing.folder, [*listing.listed, pack], at=read_at))


def _is_replaced(ctx: Context, name: str) -> Op[bool]:
    """Whether an item that does not open has since been put again, or deleted."""
    if (parsed := old_items.parse_name(name)) is None:
        return False
    item_key = names.to_bytes(parsed[1])

    def has_entry(listing: ItemListing) -> Op[bool]:
        yield from gather(pack.fetch_keys([item_key]) for pack in listing.packs)
        return listing.newest(item_key) is not None

    listing = yield from list_folder(ctx, pack_keys.folder(ctx.keys.prefix, parsed[0]))
    return (yield from steadily(listing, has_entry))
