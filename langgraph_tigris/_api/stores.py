"""LangGraph's store and node cache."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, Unpack

from langgraph.cache.base import BaseCache, FullKey, Namespace
from langgraph.store import base
from langgraph.store.base import BaseStore, IndexConfig, TTLConfig

from langgraph_tigris._admin.rekey import Rekeying
from langgraph_tigris._api import fallbacks
from langgraph_tigris._api.background import BACKGROUND
from langgraph_tigris._api.connected import Connected
from langgraph_tigris._api.connection import Connection, ConnString, Options, connect, refuse_unmet
from langgraph_tigris._api.methods import aiterated, awaited, blocking, iterated
from langgraph_tigris._api.sharing import Sharing, lane_of
from langgraph_tigris._api.spans import span
from langgraph_tigris._api.ttl import store_ttl
from langgraph_tigris._conversations.export import Export
from langgraph_tigris._first_use.encryption import CACHE, STORE
from langgraph_tigris._forks.comparing import outermost
from langgraph_tigris._forks.forks import Forks
from langgraph_tigris._forks.records import ForkRecords
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Stream
from langgraph_tigris._io.skips import Skips, logging_skips
from langgraph_tigris._reports import RekeyReport
from langgraph_tigris._store import batch, node_cache, sweep
from langgraph_tigris._store.vectors import Index


class StoreOptions(Options, total=False):
    index: IndexConfig | None
    ttl: TTLConfig | None
    fallback: BaseStore | None


class Store(Connected, BaseStore):
    supports_ttl = True
    _area = STORE

    def __init__(self, conn_string: ConnString | Connection, **options: Unpack[StoreOptions]) -> None:
        refuse_unmet("embed", "index", options, conn_string, "items would be stored without their vectors")
        self.index_config = options.pop("index", None)
        self.ttl_config = store_ttl(options.pop("ttl", None))
        self._index = Index(self.index_config) if self.index_config else None
        old = fallbacks.taken_from(options, conn_string)
        self._connection = connect(conn_string, options)
        self._fallback = None if old is None else fallbacks.for_items(old)
        self._sharing = Sharing()

    @classmethod
    def from_conn_string(cls, conn_string: ConnString, **options: Unpack[StoreOptions]) -> Self:
        """A store for a `with` or `async with` block, which closes its connections."""
        return cls(conn_string, **options)

    def batch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        """Runs in parallel. Reads see the state before the batch, and the last put to a key wins.

        Each namespace is written by itself, so a failure can leave some of them done. A bad argument, such as a
        negative `limit`, raises before any of the batch runs. Calls of one kind on one namespace that wait at the same
        moment run as one batch, in the context of the first, and a bad one fails alone.
        """
        listed = self._listed(ops)
        lane = lane_of(listed)
        with span("batch", self._connection.address.name):
            if lane is None:
                return self._run(self._batch(listed))
            # A copy of this store has the same `_sharing`, and may have another connection.
            return self._sharing.call((id(self), lane), listed, self._batch, self._run)

    async def abatch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        if self._index:
            self._index.note_loop()
        listed = self._listed(ops)
        lane = lane_of(listed)
        with span("batch", self._connection.address.name):
            if lane is None or asyncio._get_running_loop() is None:
                return await self._arun(self._batch(listed))
            return await self._sharing.acall((id(self), lane), listed, self._batch, self._arun)

    async def __aenter__(self) -> Self:
        if self._index:
            self._index.note_loop()
        return await super().__aenter__()

    def _batch(self, ops: list[base.Op]) -> Op[list[base.Result]]:
        if self._fallback:
            for op in ops:
                batch.check(op)
            yield from self._fallback.before(self._ctx, self._index, ops)
        results = yield from batch.batch(self._ctx, self._index, ops)
        if any(isinstance(op, base.PutOp) for op in ops):
            BACKGROUND.after_a_write(self._connection, notes.ITEMS)
        return results

    def _rekey(self, *, progress: Callable[[RekeyReport], None] | None = None) -> Op[RekeyReport]:
        """As a saver's `rekey`, but it leaves alone any threads under the prefix."""
        forks = Forks(ForkRecords(self._ctx, self._connection.address.name))
        rekeying = Rekeying(forks, progress)
        upgraded = yield from self._finish_upgrade(STORE)
        rekeying.report.objects += upgraded.items
        return (yield from rekeying.run(with_threads=False, skipped=upgraded.skipped))

    def _export(self, namespaces: Sequence[tuple[str, ...]]) -> Stream[str]:
        """A line of JSON for each item in and below these namespaces, with the fields of a saver's `export`."""
        export = Export(self._ctx)
        if self._fallback:
            export.skipped["The fallback"] = "It may have items that have yet to move over. Finish the migration."
        return export.items(outermost(namespaces))

    def _listed(self, ops: Iterable[base.Op]) -> list[base.Op]:
        listed = list(ops)
        for op in () if self._index else listed:
            if isinstance(op, base.PutOp) and op.index:
                warnings.warn(
                    "A put's index= chooses what to embed. This store embeds nothing, and a search by keywords "
                    "looks in those fields and in all the others.",
                    stacklevel=4,
                )
        return listed

    def _sweep_ttl(self) -> Op[int]:
        """Free the bytes of expired, deleted and overwritten items, and give the number that had expired.

        Those bytes share an object with other items. Without this call, they go when writers merge the namespace, or in
        the background: within seconds of a delete in a namespace of up to 4 MiB, and after about an hour in one of up
        to 64 MiB. After an expiry that is late by up to a quarter of the TTL or a day, whichever is less, and a
        namespace is rewritten about once an hour at most. The key of a deleted item goes an hour after its value.
        """
        return logging_skips(self._sweep_items)

    def _sweep_items(self, skips: Skips) -> Op[int]:
        return sweep.sweep(self._ctx, skips)


class TigrisStore(Store):
    """LangGraph's long-term memory on a Tigris or S3 bucket, a folder, or memory.

    docs/store.md describes its searches and filters. These are the finer points.

    **Items.** A tuple in a value comes back as a list. As in PostgresStore, `created_at` survives an overwrite, a
    search without a query is newest first, and `list_namespaces` shows only those that hold an item, here in Python's
    order of tuples. An unreadable object fails a search of its namespace, and a `get` of any key there that has not
    been put since. If the object is damaged, a saver's `verify` repairs it.

    **`ttl`** takes LangGraph's keys, and refuses others. `omit_expired=False` warns, since an expired item is never
    returned. A refresh that would add less than 1% of the TTL is skipped. With `sweep_interval_minutes`, a `with` block
    starts the sweeper.

    **`index`** takes LangGraph's keys, with SqliteStore's `text_fields` for `fields`, and refuses others. An async
    `embed` also serves sync calls, and a query goes to `embed_query`. `distance_type` is "cosine", "inner_product" or
    "l2", which scores the negated distance. An exact search on float32 vectors meets any `ann_index_config`. An
    overwrite drops all of an item's old vectors.

    **Keywords** are plain text, with no operators. Chinese, Japanese, Korean and Thai are matched by characters and
    pairs of them.

    **In a filter**, a tuple equals a list, a UUID or a date equals its text, the key 7 is the key "7", and NaN equals
    NaN. `{"a": {}}` matches any dict. `$eq`, `$ne`, `$in` and `$nin` compare the whole field with a literal operand.
    For `$gt` and the like, a time without a zone is in UTC, other strings compare by code point, and a mix of types
    never matches. The fields `$schema`, `$id`, `$ref` and `$type` need no `$eq`.
    """

    setup = blocking(Store._setup)
    upgrade = blocking(Store._upgrade)
    export = iterated(Store._export)
    rekey = blocking(Store._rekey)
    sweep_ttl = blocking(Store._sweep_ttl)
    start_ttl_sweeper = Store._start_ttl_sweeper
    stop_ttl_sweeper = Store._stop_ttl_sweeper


class AsyncTigrisStore(Store):
    """A TigrisStore whose own methods are awaited. Inside `async with`, it uses aiohttp if installed."""

    setup = awaited(Store._setup)
    upgrade = awaited(Store._upgrade)
    export = aiterated(Store._export)
    rekey = awaited(Store._rekey)
    sweep_ttl = awaited(Store._sweep_ttl)
    start_ttl_sweeper = Store._astart_ttl_sweeper
    stop_ttl_sweeper = Store._astop_ttl_sweeper


class TigrisCache(Connected, BaseCache[Any]):
    """LangGraph's node cache, for `CachePolicy`, shared by every process on the bucket.

    An entry that cannot be read counts as a miss. Expired entries are deleted in the background.
    """

    _area = CACHE

    def __init__(self, conn_string: ConnString | Connection, **options: Unpack[Options]) -> None:
        self._connection = connect(conn_string, options)
        super().__init__(serde=self._connection.ctx.codec.serde)

    @classmethod
    def from_conn_string(cls, conn_string: ConnString, **options: Unpack[Options]) -> Self:
        """A cache for a `with` or `async with` block, which closes its connections."""
        return cls(conn_string, **options)

    @property
    def _ctx(self) -> Context:
        return self._connection.ctx.with_serde(self.serde)

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return self._run(node_cache.get(self._ctx, keys), "cache_get")

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return await self._arun(node_cache.get(self._ctx, keys), "cache_get")

    def set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        self._run(self._set(pairs), "cache_set")

    async def aset(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        await self._arun(self._set(pairs), "cache_set")

    def _set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> Op[None]:
        yield from node_cache.put(self._ctx, pairs)
        BACKGROUND.after_a_write(replace(self._connection, ctx=self._ctx), notes.CACHE)

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self._run(node_cache.clear(self._ctx, namespaces), "cache_clear")

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._arun(node_cache.clear(self._ctx, namespaces), "cache_clear")

    def _sweep_ttl(self) -> Op[int]:
        """Delete the expired entries, and give their number. It reads every entry."""
        return logging_skips(self._sweep_items)

    def _sweep_items(self, skips: Skips) -> Op[int]:
        return node_cache.sweep(self._ctx, skips)

    setup = blocking(Connected._setup)
    sweep_ttl = blocking(_sweep_ttl)
    asweep_ttl = awaited(_sweep_ttl)
