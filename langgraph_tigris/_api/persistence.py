"""The bundle of a checkpointer, a store and a cache, and what can be done to all three at once."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, Self, TypeVar

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from langgraph_tigris._api.methods import awaited, blocking
from langgraph_tigris._api.runner import Runner
from langgraph_tigris._api.saver import AsyncTigrisSaver, BaseSaver, TigrisSaver
from langgraph_tigris._api.stores import AsyncTigrisStore, Store, TigrisCache, TigrisStore
from langgraph_tigris._databases.database_store import DatabaseStore
from langgraph_tigris._errors import InvalidArgumentError, TigrisError, UnsupportedError
from langgraph_tigris._first_use.encryption import STORE
from langgraph_tigris._forks import promote, restore
from langgraph_tigris._forks.comparing import Selection, outermost
from langgraph_tigris._forks.copies import Progress
from langgraph_tigris._forks.forks import Mode
from langgraph_tigris._io.context import USER_ID
from langgraph_tigris._io.pager import exists
from langgraph_tigris._io.requests import Call, Op, Put
from langgraph_tigris._io.waves import each, one
from langgraph_tigris._reports import Changes, EraseReport, Replayed, Snapshot, Turn
from langgraph_tigris._retention.erase import Erasure

T = TypeVar("T")
Ids = Sequence[str] | None
Namespaces = Sequence[tuple[str, ...]] | None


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

    def _whole_savers(self) -> list[BaseSaver]:
        """Say that a snapshot lacks a namespace that moves over later. A restore would delete it, and for good."""
        savers = self._savers()
        if isinstance(self.store, Store) and self.store._fallback:
            raise UnsupportedError(
                "A fork or a snapshot would lack the items that have yet to move over. Finish the migration, and then "
                "leave fallback out."
            )
        return savers

    @property
    def _runner(self) -> Runner:
        return self._saver._runner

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
        first, *others = self._whole_savers()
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

    def _snapshot(self, name: str) -> Op[Snapshot]:
        """A snapshot of the threads and of the store. See TigrisSaver.snapshot."""
        first, *others = self._whole_savers()
        snapshot = yield from first._snapshot(name)
        for saver in others:
            # One of Tigris's own covers every prefix of its bucket.
            if snapshot not in (yield from _at(saver, saver._snapshots())):
                yield from _at(saver, saver._snapshot(name))
        return snapshot

    def _drop_snapshot(self, name: str) -> Op[None]:
        """Delete a snapshot, and let go of what only it kept."""
        first, *others = self._savers()
        yield from first._drop_snapshot(name)
        for saver in others:
            with suppress(InvalidArgumentError):
                yield from _at(saver, saver._drop_snapshot(name))

    def _restore(
        self, name: str, thread_ids: Ids = None, namespaces: Namespaces = None, dry_run: bool = False
    ) -> Op[Changes]:
        """Put threads and namespaces, or everything, back as a snapshot had them. See TigrisSaver.restore."""
        return self._in_each_place(partial(restore.restore, name=name, dry_run=dry_run), thread_ids, namespaces)

    def _changes(self, name: str) -> Op[Changes]:
        """The threads and items that a fork has added, changed and deleted."""
        return self._in_each_place(partial(promote.promote, name=name, looks_only=True), None, None)

    def _promote(
        self, name: str, thread_ids: Ids = None, namespaces: Namespaces = None, dry_run: bool = False
    ) -> Op[Changes]:
        """Take a fork's changes into this bundle's data. See TigrisSaver.promote."""
        report = yield from self._promote_what_fits(name, thread_ids, namespaces, dry_run)
        return report if dry_run else promote.unless_refused(report)

    def _promote_what_fits(self, name: str, thread_ids: Ids, namespaces: Namespaces, dry_run: bool) -> Op[Changes]:
        return self._in_each_place(partial(promote.promote, name=name, dry_run=dry_run), thread_ids, namespaces)

    def _in_each_place(self, work: Callable[..., Op[Changes]], thread_ids: Ids, namespaces: Namespaces) -> Op[Changes]:
        """With the store in another place, the threads are dealt with in one and the namespaces in the other."""
        selection, (first, *others) = Selection.of(thread_ids, namespaces), self._whole_savers()
        own = replace(selection, namespaces=[]) if others else selection
        report = yield from work(first._forking(), first._place, selection=own)
        for saver in others:
            part = yield from _at(
                saver, work(saver._forking(), saver._place, selection=replace(selection, thread_ids=[]))
            )
            report = Changes(report.threads, part.items, report.refused | part.refused, report.skipped | part.skipped)
        return report

    def _replay(
        self,
        builder: Any,
        metadata: Mapping[str, object] | None = None,
        since: datetime | None = None,
        limit: int = 50,
        context: Callable[[Turn], Any] | None = None,
    ) -> Op[list[Replayed]]:
        """Tools run for real. As TigrisSaver.replay, with this bundle's store."""
        return self._saver._replay_with(self.store, builder, metadata, since, limit, context)

    def _erase(
        self,
        user_id: object,
        namespaces: Sequence[tuple[str, ...]] | None = None,
        *,
        field: str = USER_ID,
        scan: bool = False,
        clear_cache: bool = True,
        dry_run: bool = False,
    ) -> Op[EraseReport]:
        """Erase the user's threads, and the store items in and below `namespaces`. Read the report's `unreached`.

        The node cache is not kept by user, so it always goes whole, and `clear_cache` can only be True.

        A store in PostgreSQL, SQLite or MongoDB is erased too, with vectors and expired items, and one in Redis is
        refused. PostgreSQL keeps a deleted row on disk until it is vacuumed.
        """
        if not clear_cache:
            raise InvalidArgumentError("erase always empties the node cache, which may hold the user's answers.")
        saver = self._saver
        chosen = outermost(namespaces or ())
        database = None if isinstance(self.store, Store) else DatabaseStore(self.store, namespaces or ())
        report = yield from saver._erase(user_id, field=field, scan=scan, dry_run=dry_run)
        if database is None:
            yield from self._erase_items(chosen, namespaces is None, dry_run, report)
        elif namespaces is not None:
            report.items += yield from database.erase(dry_run)
        elif (yield from database.has_items()):
            report.unreached.append("The store, since no namespaces were named.")
        return report

    def _erase_items(
        self, chosen: list[tuple[str, ...]], unsearched: bool, dry_run: bool, report: EraseReport
    ) -> Op[None]:
        assert isinstance(self.store, Store)
        savers, memories = self._savers(), Erasure(self.store._ctx, dry_run, report)
        layout = memories.ctx.keys
        if chosen and not dry_run:
            yield from _at(savers[-1], self.store._finish_upgrade(STORE))
        # Other pods may have a fallback that this process was not given.
        if chosen and not dry_run and (self.store._fallback or (yield from _at(savers[-1], exists(layout.moved)))):
            yield from _at(savers[-1], each(Put(layout.moved_namespace(it, and_below=True)) for it in chosen))
        if self.store._fallback:
            report.unreached.append("The store that is the fallback, which is only read. Erase there too.")
        yield from _at(savers[-1], memories.items(chosen, note_unsearched=unsearched))
        if len(savers) > 1:
            yield from _at(savers[-1], memories.note_unreached(savers[-1]._connection.address.name))


def _needs_a_bucket(holder: object, verb: str) -> UnsupportedError:
    return UnsupportedError(f"{type(holder).__name__} cannot {verb}. Move to a bucket with `langgraph-tigris migrate`.")


def _at(saver: BaseSaver, op: Op[T]) -> Op[T]:
    """Run an operation on that saver's bucket, from within an operation on another's."""
    return one(Call(lambda: saver._run(op), lambda: saver._arun(op)))


class Persistence(Bundle):
    """What `open_persistence` yields. The types are a bucket's: a database URL gives LangGraph's own classes."""

    checkpointer: TigrisSaver
    store: TigrisStore
    cache: TigrisCache

    fork = blocking(Bundle._fork)
    open_fork = blocking(Bundle._open_fork)
    drop_fork = blocking(Bundle._drop_fork)
    snapshot = blocking(Bundle._snapshot)
    drop_snapshot = blocking(Bundle._drop_snapshot)
    restore = blocking(Bundle._restore)
    changes = blocking(Bundle._changes)
    promote = blocking(Bundle._promote)
    replay = blocking(Bundle._replay)
    erase = blocking(Bundle._erase)


class AsyncPersistence(Bundle):
    """What `aio.open_persistence` yields. The types are a bucket's: a database URL gives LangGraph's own classes."""

    checkpointer: AsyncTigrisSaver
    store: AsyncTigrisStore
    cache: TigrisCache

    fork = awaited(Bundle._fork)
    open_fork = awaited(Bundle._open_fork)
    drop_fork = awaited(Bundle._drop_fork)
    snapshot = awaited(Bundle._snapshot)
    drop_snapshot = awaited(Bundle._drop_snapshot)
    restore = awaited(Bundle._restore)
    changes = awaited(Bundle._changes)
    promote = awaited(Bundle._promote)
    replay = awaited(Bundle._replay)
    erase = awaited(Bundle._erase)
