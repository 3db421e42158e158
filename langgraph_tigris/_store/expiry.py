"""The store's TTL.

A refresh only adds a stamp tied to the item's version, so it cannot undo a put or a delete.

A sweep must not delete a value that was put after it looked, and DELETE takes no condition everywhere. So
the sweep writes a claim and then looks for a newer stamp, while a put writes its stamp and then looks for a
claim. At least one of them sees the other: the sweep gives up, or the put waits.
"""

from langgraph_tigris._format import keys
from langgraph_tigris._format.items import Stamp
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._format.records import Item
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Op, Put, Sleep
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.waves import delete, gather
from langgraph_tigris._store.table import ItemTable, Stamped, expiry

# A sweep gives up a claim that it has not acted on in the first span, and a put ignores it after the second.
_ACT_SECONDS = 5
_CLAIM_SECONDS = 60
# A refresh that would add less than this share of the TTL is not worth a PUT.
_WORTHWHILE = 0.01


def wants_refresh(table: ItemTable, item: Item, stamps: list[Stamped]) -> bool:
    return item.ttl is not None and table.ctx.clock() + item.ttl - expiry(item, stamps) > _WORTHWHILE * item.ttl


def refresh(table: ItemTable, name: str, item: Item, stamps: list[Stamped]) -> Op[None]:
    if item.ttl is not None and wants_refresh(table, item, stamps):
        key = table.stamp_key(Stamp(name, item.seq, table.ctx.clock() + item.ttl))
        yield [Put(key)]
        yield from delete(old for old in of_version(stamps, item) if old < key)


def of_version(stamps: list[Stamped], item: Item) -> list[str]:
    return [each.key for each in stamps if each.stamp.seq == item.seq and each.stamp.expiry is not None]


def claimed(stamps: list[Stamped]) -> bool:
    return any(each.stamp.expiry is None and each.age < _CLAIM_SECONDS for each in stamps)


def wait_for_sweeps(table: ItemTable, name: str) -> Op[list[Stamped]]:
    pause = 0.02
    while claimed(stamps := (yield from table.stamps_of(name))):
        yield [Sleep(pause := min(2 * pause, 2))]
    return stamps


def surely_live(stamps: list[Stamped], now: float) -> bool:
    """Whether the stamps alone show it. An item's own stamp lands before it does."""
    return bool(stamps) and all((each.stamp.expiry or 0) > now for each in stamps)


def sweep(table: ItemTable, skips: Skips) -> Op[int]:
    """Delete the expired items, and the stamps and files that crashes left. Gives the number of items."""
    contents, now = (yield from table.contents("")), table.ctx.clock()
    doubtful = [
        name
        for name in sorted(contents.items.keys() | contents.stamps.keys())
        if name not in contents.items or len(stamps := contents.stamps[name]) > 1 or not surely_live(stamps, now)
    ]
    deleted = yield from gather(
        skips.attempt(table.key(name), _sweep_item(table, name, contents.stamps[name])) for name in doubtful
    )
    yield from gather(sweep_temporary(root) for root in (table.root, table.stamps_root))
    return sum(map(bool, deleted))


def sweep_temporary(root: str) -> Op[None]:
    pager = Pager(root)
    while page := (yield from pager.next()):
        yield from delete(s.key for s in page if keys.is_temporary(s.key) and pager.now - s.modified > GRACE_SECONDS)


def _sweep_item(table: ItemTable, name: str, stamps: list[Stamped]) -> Op[bool]:
    clock = table.ctx.clock
    item = yield from table.read(name)
    own = of_version(stamps, item) if item else []
    yield from delete([*own[:-1], *(s.key for s in stamps if s.key not in own and s.age > GRACE_SECONDS)])
    if item is None or expiry(item, stamps) > clock():
        return False

    claim, claimed_at = table.stamp_key(Stamp(name, table.ctx.sequencer.next(), None)), clock()
    yield [Put(claim)]
    # In this order: a put that has come and gone between the two shows in the second.
    stamps = yield from table.stamps_of(name)
    current = yield from table.read(name)
    in_flight = any(s.stamp.seq != item.seq and s.stamp.expiry is not None and s.age < GRACE_SECONDS for s in stamps)
    doomed = current == item and not in_flight and expiry(item, stamps) <= clock() < claimed_at + _ACT_SECONDS
    if doomed:
        yield from delete([table.key(name)])
        table.ctx.cache.drop(table.key(name))
    yield from delete([*(of_version(stamps, item) if doomed else ()), claim])
    return doomed
