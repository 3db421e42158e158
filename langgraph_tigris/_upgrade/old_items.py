"""Reading the store items of format 1: one object each, with empty *stamps* that hold its refreshes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from langgraph_tigris._errors import UNREADABLE
from langgraph_tigris._format import items, keys, names
from langgraph_tigris._format.packs import NEVER, PUT, Entry, Record
from langgraph_tigris._format.records import Item
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Get, Head, ObjectMeta, Op
from langgraph_tigris._io.waves import both, each, gather, one
from langgraph_tigris._store.listing import WIDTH
from langgraph_tigris._store.node_cache import open_item

_CLAIM = "claim"
_STAMP = re.compile(rf"([^.]+)\.({keys.SEQ})\.(0|{_CLAIM}|[0-9a-f]{{12}})")


def parse_name(text: str) -> tuple[tuple[str, ...], str] | None:
    """The namespace and key, or None when only the item's body can tell."""
    labels = [label for label in map(names.parse_label, text.split("/")) if label is not None]
    return (tuple(labels[:-1]), labels[-1]) if len(labels) == text.count("/") + 1 else None


class Stamp(NamedTuple):
    """Says that version `seq` of an item lasts until `expiry`: infinity without a TTL, None for a sweep's claim."""

    name: str
    seq: Seq
    expiry: float | None

    @classmethod
    def parse(cls, text: str) -> "Stamp | None":
        if (match := _STAMP.fullmatch(text)) is None:
            return None
        expiry = None if match[3] == _CLAIM else float("inf") if match[3] == "0" else int(match[3], 16) / 1000
        return cls(match[1], Seq(match[2]), expiry)


class OldItems(NamedTuple):
    records: dict[tuple[str, ...], list[Record]]
    # By item name.
    errors: dict[str, Exception]


def object_key(ctx: Context, name: str) -> str:
    return f"{ctx.keys.prefix}{items.STORE}{name}{items.SUFFIX}"


def key_of(ctx: Context, namespace: tuple[str, ...], record: Record) -> str:
    return object_key(ctx, items.name(namespace, names.to_text(record.entry.key)))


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


def above_floor(ctx: Context, namespace: tuple[str, ...], records: list[Record], floor: Seq) -> Op[list[Record]]:
    """The records that count beside a floor which was listed after they were read.

    An erasure deletes the old items, and then sets its floor. So an item under the floor was erased after we read it,
    unless it is still there. Then a host with a slow clock put it after the erasure, and it goes just above the floor.
    """
    kept = [record for record in records if record.entry.seq > floor]
    under = [record for record in records if record.entry.seq <= floor]
    are_there = yield from each(Head(key_of(ctx, namespace, record)) for record in under)
    for record, is_there in zip(under, are_there, strict=True):
        if is_there:
            kept.append(record._replace(entry=record.entry._replace(seq=Seq(f"{int(floor, 16) + 1:022x}"))))
            ctx.sequencer.observe(floor)
    return kept
