"""The node cache: one object for each entry. Losing one costs only a recomputation, so it needs no log."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from langgraph.cache.base import FullKey, Namespace

from langgraph_tigris._errors import UNREADABLE, DamagedObjectError, damaged
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import CACHE
from langgraph_tigris._format import items, keys, limits, names
from langgraph_tigris._format.records import Item
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, delete_under
from langgraph_tigris._io.requests import Get, ObjectMeta, Op, Put
from langgraph_tigris._io.skips import Skips, log_skipped
from langgraph_tigris._io.waves import WAVE, both, delete, each, gather, one
from langgraph_tigris._store.listing import WIDTH


def root(ctx: Context) -> str:
    return ctx.keys.prefix + items.CACHE


def _object_key(ctx: Context, full_key: FullKey) -> str:
    return root(ctx) + items.name(*full_key) + items.SUFFIX


def read(ctx: Context, key: str) -> Op[Item | None]:
    body = yield from one(Get(key))
    return open_item(ctx, key, key[len(root(ctx)) : -len(items.SUFFIX)], body.data)[0] if body else None


def open_item(ctx: Context, key: str, name: str, body: bytes) -> tuple[Item, int]:
    item, size, _ = ctx.codec.unpack(ctx.keys.prefix, key, body, Item)
    if items.name(tuple(map(names.to_text, item.namespace)), names.to_text(item.key)) != name:
        raise damaged(key, "it holds another item")
    if len({*map(len, item.vectors)}) > 1 or any(len(vector) % 4 or not vector for vector in item.vectors):
        raise damaged(key, "its vectors are not of one length")
    return item, size


def _has_expired(ctx: Context, item: Item) -> bool:
    return item.ttl is not None and item.updated_at + item.ttl <= ctx.clock()


def get(ctx: Context, full_keys: Sequence[FullKey]) -> Op[dict[FullKey, Any]]:
    hits = yield from gather((_get(ctx, full_key) for full_key in full_keys), WIDTH)
    return dict(hit for hit in hits if hit)


def _get(ctx: Context, full_key: FullKey) -> Op[tuple[FullKey, Any] | None]:
    """An entry that does not open is a miss. The node runs, and its result replaces the entry."""
    try:
        item = yield from read(ctx, key := _object_key(ctx, full_key))
    except UNREADABLE as error:
        log_skipped({key: str(error)})
        return None
    if item is None or _has_expired(ctx, item):
        return None
    try:
        return (tuple(full_key[0]), full_key[1]), ctx.codec.loads(*item.value)
    except Exception as error:
        log_skipped({key: f"Its value does not load ({type(error).__name__})."})
        return None


def put(ctx: Context, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> Op[None]:
    puts, noting, now = [], [], ctx.clock()
    for full_key, (value, seconds) in pairs.items():
        labels, key = tuple(map(names.to_bytes, full_key[0])), _object_key(ctx, full_key)
        ttl, typed = (
            seconds and min(max(seconds, 0), limits.TTL_MINUTES * 60),
            ctx.codec.dumps(value, "The item's value"),
        )
        item = Item(labels, names.to_bytes(full_key[1]), ctx.sequencer.next(), now, now, ttl, typed, ())
        puts.append(Put(key, ctx.codec.pack(ctx.keys.prefix, key, item)[0]))
        if ttl is not None:
            noting.append(notes.leave(ctx, notes.CACHE, key, ttl))
    yield from before_writing(ctx, CACHE)
    yield from both(each(puts), gather(noting, WAVE))


def drop_if_expired(ctx: Context, key: str) -> Op[None]:
    """An entry that is set again has a later note. If our DELETE is late and takes that one, it is only a miss."""
    item = yield from read(ctx, key)
    if item and _has_expired(ctx, item):
        yield from delete([key])


def clear(ctx: Context, namespaces: Sequence[Namespace] | None) -> Op[None]:
    if namespaces is None:
        yield from delete_under(root(ctx))
    for namespace in namespaces or ():
        pager = Pager(folder := root(ctx) + items.path(namespace))
        while page := (yield from pager.next()):
            yield from delete(meta.key for meta in page if "/" not in meta.key[len(folder) :])


def sweep(ctx: Context, skips: Skips) -> Op[int]:
    def is_spent(meta: ObjectMeta) -> Op[bool]:
        if not meta.key.endswith(items.SUFFIX):
            return keys.is_temporary(meta.key) and pager.now - meta.modified > limits.GRACE_SECONDS
        try:
            item = yield from read(ctx, meta.key)
        except DamagedObjectError:
            return True
        return item is not None and _has_expired(ctx, item)

    pager, count = Pager(root(ctx)), 0
    while page := (yield from pager.next()):
        verdicts = yield from gather((skips.attempt(meta.key, is_spent(meta)) for meta in page), WIDTH)
        yield from delete(spent := [meta.key for meta in compress(page, verdicts)])
        count += sum(key.endswith(items.SUFFIX) for key in spent)
    return count
