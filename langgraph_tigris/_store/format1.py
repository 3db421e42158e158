"""Reading the store items of format 1: one object each, with empty *stamps* that hold its refreshes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from langgraph_tigris._errors import UNREADABLE, damaged
from langgraph_tigris._format import items, names
from langgraph_tigris._format.items import Stamp
from langgraph_tigris._format.packs import NEVER, PUT, Entry, Record
from langgraph_tigris._format.records import Item
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Get, ObjectMeta, Op
from langgraph_tigris._io.waves import both, gather, one
from langgraph_tigris._store.listing import WIDTH


class OldItems(NamedTuple):
    records: dict[tuple[str, ...], list[Record]]
    # By item name.
    errors: dict[str, Exception]


def object_key(ctx: Context, name: str) -> str:
    return f"{ctx.keys.prefix}{items.STORE}{name}{items.SUFFIX}"


def by_name(ctx: Context, objects: Iterable[ObjectMeta]) -> dict[str, ObjectMeta | None]:
    start = len(ctx.keys.prefix + items.STORE)
    return {meta.key[start : -len(items.SUFFIX)]: meta for meta in objects if meta.key.endswith(items.SUFFIX)}


def stamps(ctx: Context, start: str, after: str = "", until: str = "~") -> Op[dict[str, list[Stamp]]]:
    """The stamps of the items whose names start so, and lie between the two."""
    root, stamped = ctx.keys.prefix + items.STAMPS, defaultdict(list)
    pager = Pager(root + start, after and root + after)
    while page := (yield from pager.next()):
        for stamp in filter(None, (Stamp.parse(meta.key[len(root) :]) for meta in page)):
            stamped[stamp.name].append(stamp)
        if page[-1].key > root + until:
            break
    return stamped


def read_under(ctx: Context, start: str) -> Op[OldItems]:
    objects, stamped = yield from both(Pager(ctx.keys.prefix + items.STORE + start).rest(), stamps(ctx, start))
    return (yield from read(ctx, by_name(ctx, objects), stamped))


def read(
    ctx: Context, wanted: Mapping[str, ObjectMeta | None], stamped: Mapping[str, list[Stamp]] | None = None
) -> Op[OldItems]:
    """An item's listing, where there is one, spares the download of what is cached."""
    old = OldItems(defaultdict(list), {})

    def add(name: str) -> Op[None]:
        try:
            item = yield from _read_item(ctx, name, wanted[name])
        except UNREADABLE as error:
            old.errors[name] = error
            return
        if item is None:
            return
        expires_at = NEVER
        if item.ttl is not None:
            own = (stamped if stamped is not None else (yield from stamps(ctx, f"{name}."))).get(name, ())
            expires_at = max([item.updated_at + item.ttl, *(s.expiry or 0 for s in own if s.seq == item.seq)])
        dims = len(item.vectors[0]) // 4 if item.vectors else 0
        times = item.created_at, item.updated_at, item.ttl, expires_at
        entry = Entry(item.key, item.seq, PUT, *times, vectors=len(item.vectors), dims=dims)
        old.records[tuple(map(names.to_text, item.namespace))].append(Record(entry, item.value, b"".join(item.vectors)))
        ctx.sequencer.observe(item.seq)

    yield from gather(map(add, wanted), 4 * WIDTH)
    return old


def _read_item(ctx: Context, name: str, meta: ObjectMeta | None) -> Op[Item | None]:
    key = object_key(ctx, name)
    etag, item = ctx.cache.get(key) or (None, None)
    if meta is None or meta.etag != etag:
        if (body := (yield from one(Get(key, size=meta.size if meta else 0)))) is None:
            return None
        item, size = open_item(ctx, key, name, body.data)
        ctx.cache.set(key, (body.etag, item), size + 700)
    return item


def open_item(ctx: Context, key: str, name: str, body: bytes) -> tuple[Item, int]:
    """The node cache's entries have this shape too."""
    item, size, _ = ctx.codec.unpack(ctx.keys.prefix, key, body, Item)
    if items.name(tuple(map(names.to_text, item.namespace)), names.to_text(item.key)) != name:
        raise damaged(key, "it holds another item")
    if len({*map(len, item.vectors)}) > 1 or any(len(vector) % 4 or not vector for vector in item.vectors):
        raise damaged(key, "its vectors are not of one length")
    return item, size
