"""The bundle of a checkpointer, a store and a cache, and what can be done to all three at once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from langgraph_tigris._api.database_store import DatabaseStore
from langgraph_tigris._api.methods import awaited, blocking
from langgraph_tigris._api.saver import AsyncTigrisSaver, BaseSaver, TigrisSaver
from langgraph_tigris._api.stores import AsyncTigrisStore, Store, TigrisCache, TigrisStore
from langgraph_tigris._errors import InvalidArgumentError, TigrisError, UnsupportedError
from langgraph_tigris._forks.copies import Progress
from langgraph_tigris._forks.forks import Mode
from langgraph_tigris._format import items, pack_keys
from langgraph_tigris._io.context import USER_ID
from langgraph_tigris._io.driver import Driver
from langgraph_tigris._io.pager import exists
from langgraph_tigris._io.requests import Call, Op
from langgraph_tigris._io.waves import one
from langgraph_tigris._reports import EraseReport, Snapshot
from langgraph_tigris._retention.erase import Erasure

T = TypeVar("T")


@dataclass(frozen=True)
class Bundle:
    checkpointer: BaseCheckpointSaver[Any]
    store: BaseStore
    cache: BaseCache[Any]

    @property
    def _saver(self) -> BaseSaver:
        if not isinstance(self.checkpointer, BaseSaver):
            raise _needs_a_bucket(self.checkpointer, "fork or erase")
        return self.checkpointer

    def _savers(self) -> list[BaseSaver]:
        """A saver at each place that holds data: the checkpointer's, and the store's if it has its own."""
        saver, store = self._saver, self.store
        if not isinstance(store, Store):
            raise _needs_a_bucket(store, "fork")
        return [saver] if store.url == saver.url else [saver, type(saver)(store._connection.shared())]

    @property
    def _driver(self) -> Driver:
        return self._saver._driver

    def _on(self, savers: Sequence[Any]) -> Self:
        assert isinstance(self.store, Store)
        store = savers[-1].store(index=self.store.index_config, ttl=self.store.ttl_config)
        return type(self)(savers[0], store, savers[0].cache())

    def _fork(
        self,
        name: str,
        *,
        mode: Mode = "auto",
        snapshot: Snapshot | str | None = None,
        progress: Progress | None = None,
    ) -> Op[Self]:
        """A bundle on an isolated fork of the threads, the store and the cache. See TigrisSaver.fork."""
        first, *others = self._savers()
        made = [(yield from first._fork(name, mode=mode, snapshot=snapshot, progress=progress))]
        try:
            for saver in others:
                made.append((yield from _at(saver, saver._fork(name, mode=mode, snapshot=snapshot))))
        except TigrisError:
            with suppress(TigrisError):
                yield from first._drop_fork(name)
            raise
        return self._on(made)

    def _open_fork(self, name: str) -> Op[Self]:
        """A bundle on an existing fork."""
        opened = []
        for saver in self._savers():
            opened.append((yield from _at(saver, saver._open_fork(name))))
        return self._on(opened)

    def _drop_fork(self, name: str) -> Op[None]:
        """Delete a fork and all that it holds."""
        first, *others = self._savers()
        for saver in others:
            # Gone already, if an earlier call was cut short.
            with suppress(InvalidArgumentError):
                yield from _at(saver, saver._drop_fork(name))
        yield from first._drop_fork(name)

    def _erase(
        self,
        user_id: object,
        namespaces: Sequence[tuple[str, ...]] | None = None,
        *,
        field: str = USER_ID,
        scan: bool = False,
        clear_cache: bool = False,
        dry_run: bool = False,
    ) -> Op[EraseReport]:
        """Erase the user's threads, and the store items in and below `namespaces`. Read the report's `unreached`.

        The node cache is not kept by user, so it goes whole, and only with `clear_cache`.
        """
        saver = self._saver
        chosen = sorted({_checked(namespace) for namespace in namespaces or ()})
        database = None if isinstance(self.store, Store) else DatabaseStore(self.store, namespaces or ())
        report = yield from saver._erase(user_id, field=field, scan=scan, dry_run=dry_run)
        if database is None:
            yield from self._erase_items(chosen, namespaces is None, dry_run, report)
        elif namespaces is not None:
            report.items += yield from database.erase(dry_run)
        elif (yield from database.has_items()):
            report.unreached.append("The store, since no namespaces were named.")
        cache = saver._ctx.keys.prefix + items.CACHE
        if clear_cache:
            yield from Erasure(saver._ctx, dry_run, report).under(cache)
        elif (yield from exists(cache)):
            report.unreached.append("The node cache, which is not kept by user. Pass clear_cache to empty it.")
        return report

    def _erase_items(
        self, chosen: list[tuple[str, ...]], unsearched: bool, dry_run: bool, report: EraseReport
    ) -> Op[None]:
        assert isinstance(self.store, Store)
        savers, memories = self._savers(), Erasure(self.store._ctx, dry_run, report)
        yield from _at(savers[-1], memories.items(chosen, note_unsearched=unsearched))
        if len(savers) > 1:
            yield from _at(savers[-1], memories.note_unreached(savers[-1]._connection.address.name))


def _needs_a_bucket(holder: object, verb: str) -> UnsupportedError:
    return UnsupportedError(f"{type(holder).__name__} cannot {verb}. Move to a bucket with `langgraph-tigris migrate`.")


def _at(saver: BaseSaver, op: Op[T]) -> Op[T]:
    """Run an operation on that saver's bucket, from within an operation on another's."""
    return one(Call(lambda: saver._run(op), lambda: saver._arun(op)))


def _checked(namespace: Sequence[str]) -> tuple[str, ...]:
    if isinstance(namespace, str) or not namespace or not all(isinstance(label, str) and label for label in namespace):
        raise InvalidArgumentError('namespaces takes a list of tuples of labels, such as [("memories", user_id)].')
    labels = tuple(namespace)
    if not (items.under(labels)[1] and pack_keys.under("", labels)[1]):
        raise InvalidArgumentError("That namespace is too deep to be erased by itself. Name one above it.")
    return labels


class Persistence(Bundle):
    """What `open_persistence` yields. The types are a bucket's: a database URL gives LangGraph's own classes."""

    checkpointer: TigrisSaver
    store: TigrisStore
    cache: TigrisCache

    fork = blocking(Bundle._fork)
    open_fork = blocking(Bundle._open_fork)
    drop_fork = blocking(Bundle._drop_fork)
    erase = blocking(Bundle._erase)


class AsyncPersistence(Bundle):
    """What `aio.open_persistence` yields. The types are a bucket's: a database URL gives LangGraph's own classes."""

    checkpointer: AsyncTigrisSaver
    store: AsyncTigrisStore
    cache: TigrisCache

    fork = awaited(Bundle._fork)
    open_fork = awaited(Bundle._open_fork)
    drop_fork = awaited(Bundle._drop_fork)
    erase = awaited(Bundle._erase)
