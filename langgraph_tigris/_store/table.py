"""Reading, writing and listing the items of one area, and the stamps beside them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from langgraph_tigris._errors import damaged
from langgraph_tigris._format import items, names
from langgraph_tigris._format.items import Stamp
from langgraph_tigris._format.records import Item
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Body, Get, ObjectMeta, Op, Put
from langgraph_tigris._io.waves import both, each, one

NEVER = float("inf")


class Stamped(NamedTuple):
    stamp: Stamp
    key: str
    # Seconds, by the server's clock.
    age: float


class Contents(NamedTuple):
    """By item name."""

    items: dict[str, ObjectMeta]
    stamps: dict[str, list[Stamped]]


def namespace_of(item: Item) -> tuple[str, ...]:
    return tuple(map(names.to_text, item.namespace))


def expiry(item: Item, stamps: Iterable[Stamped] = ()) -> float:
    """A stamp of another version says nothing about this one."""
    if item.ttl is None:
        return NEVER
    return max([item.updated_at + item.ttl, *(s.stamp.expiry or 0 for s in stamps if s.stamp.seq == item.seq)])


@dataclass(frozen=True)
class ItemTable:
    ctx: Context
    area: str = items.STORE

    @property
    def root(self) -> str:
        return self.ctx.keys.prefix + self.area

    @property
    def stamps_root(self) -> str:
        return self.ctx.keys.prefix + items.STAMPS

    def key(self, name: str) -> str:
        return f"{self.root}{name}{items.SUFFIX}"

    def name(self, key: str) -> str | None:
        return key[len(self.root) : -len(items.SUFFIX)] if key.endswith(items.SUFFIX) else None

    def stamp_key(self, stamp: Stamp) -> str:
        return f"{self.stamps_root}{stamp}"

    def new(self, namespace: tuple[str, ...], item_key: str, value: Any, ttl: float | None) -> Item:
        now, labels = self.ctx.clock(), tuple(map(names.to_bytes, namespace))
        typed = self.ctx.codec.dumps(value, "The item's value")
        return Item(labels, names.to_bytes(item_key), self.ctx.sequencer.next(), now, now, ttl, typed, ())

    def write(self, name: str, item: Item) -> Op[None]:
        body, size = self.ctx.codec.pack(self.ctx.keys.prefix, self.key(name), item)
        self._remember(name, (yield from one(Put(self.key(name), body))), item, size)

    def read(self, name: str) -> Op[Item | None]:
        return self._open(name, (yield from one(Get(self.key(name)))))

    def read_listed(self, listed: dict[str, ObjectMeta]) -> Op[dict[str, Item]]:
        """Downloads only what has changed. An item that has gone since the listing is left out."""
        by_name: dict[str, Any] = {}
        lacking = []
        for name, meta in listed.items():
            etag, item = self.ctx.cache.get(meta.key) or (None, None)
            if etag == meta.etag:
                by_name[name] = item
            else:
                lacking.append(name)
        for name, body in zip(lacking, (yield from each(Get(self.key(name)) for name in lacking)), strict=True):
            if item := self._open(name, body):
                by_name[name] = item
        return by_name

    def _open(self, name: str, body: Body | None) -> Item | None:
        key = self.key(name)
        if body is None:
            self.ctx.cache.drop(key)
            return None
        item, size, _ = self.ctx.codec.unpack(self.ctx.keys.prefix, key, body.data, Item)
        if items.name(namespace_of(item), names.to_text(item.key)) != name:
            raise damaged(key, "it holds another item")
        self._remember(name, body.etag, item, size)
        return item

    def _remember(self, name: str, etag: str | None, item: Item, size: int) -> None:
        self.ctx.sequencer.observe(item.seq)
        if self.area == items.STORE:
            self.ctx.cache.set(self.key(name), (etag, item), size + 700)

    def stamps(self, start: str) -> Op[dict[str, list[Stamped]]]:
        pager = Pager(self.stamps_root + start)
        by_name: dict[str, list[Stamped]] = defaultdict(list)
        for meta in (yield from pager.rest()):
            if stamp := Stamp.parse(meta.key[len(self.stamps_root) :]):
                by_name[stamp.name].append(Stamped(stamp, meta.key, pager.now - meta.modified))
        return by_name

    def stamps_of(self, name: str) -> Op[list[Stamped]]:
        return (yield from self.stamps(f"{name}."))[name]

    def contents(self, start: str) -> Op[Contents]:
        objects, stamps = yield from both(Pager(self.root + start).rest(), self.stamps(start))
        return Contents({name: meta for meta in objects if (name := self.name(meta.key))}, stamps)
