"""A saver's methods for forks, snapshots and replays. Each gives an operation, which a saver runs or awaits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Self

from langgraph.store.base import BaseStore, IndexConfig

from langgraph_tigris._api.checkpointer import Checkpointer
from langgraph_tigris._api.replaying import Replay
from langgraph_tigris._api.stores import TigrisStore
from langgraph_tigris._conversations import replay
from langgraph_tigris._errors import UnsupportedError
from langgraph_tigris._forks import promote, restore
from langgraph_tigris._forks.comparing import Selection
from langgraph_tigris._forks.copies import Progress
from langgraph_tigris._forks.forks import Forks, Mode
from langgraph_tigris._forks.records import Fork, ForkRecords
from langgraph_tigris._io.context import Place, moment
from langgraph_tigris._io.requests import Call, Op
from langgraph_tigris._io.waves import one
from langgraph_tigris._reports import (
    Changes,
    Replayed,
    Snapshot,
    Turn,
)


class ForkMethods(Checkpointer):
    def _forking(self) -> Forks:
        address = self._connection.address
        return Forks(ForkRecords(self._ctx, address.name), address.scheme == "file")

    def _on(self, fork: Fork) -> Self:
        address = replace(self._connection.address, name=fork.bucket, prefix=fork.prefix)
        connection = replace(self._connection.shared(address, self._ctx), fork_kind=fork.kind)
        return type(self)(connection, ttl=self.ttl_config)

    def _place(self, fork: Fork) -> Place:
        other = self._on(fork)
        return Place(other._ctx, other._runner.from_elsewhere) if fork.kind == "native" else Place(other._ctx)

    def _fork(
        self,
        name: str,
        *,
        mode: Mode = "auto",
        snapshot: Snapshot | str | None = None,
        progress: Progress | None = None,
    ) -> Op[Self]:
        """A saver on an isolated fork of everything under the prefix, as it is now or at a snapshot.

        It copies nothing: a Tigris snapshot bucket forks natively, and any other bucket or folder gets an overlay.
        With mode="copy", or on a server that cannot hold an overlay, it copies and calls `progress(done, total)`.

        `mode` asks for one kind, and the new saver's `fork_kind` says what it got. A name that is taken is an error.

        A native fork is a new Tigris bucket in its source's location. In a folder, mode="native" gives an overlay.

        An overlay reads its source's objects, and stores only its own changes. It has these limits:

        - It takes about three seconds to make on a server (four on S3), as `snapshot` explains. A write that is under
          way at that moment may appear in it. Its node cache starts empty.
        - Until `drop_fork`, the source frees nothing that the overlay can see, and neither side can `rekey`.
        - It needs a server that honours create-only PUTs, and overlays nest to a depth of four.
        - It rests on the modification times of the source's objects, so it does not survive a copy of the bucket. Copy
          a folder with `cp -a` or `rsync -a`.

        A copy holds only the checkpoints that are complete, and its threads' idle time starts again. It does not read
        what it copies, so damage is copied too. If something cannot be copied, the fork is made without it, and an
        error names it.

        In any fork, threads expire only by `sweep` and `sweep_ttl`.
        """
        if snapshot is None:
            yield from self._connection.upgrades.before_forking(self._ctx)
        return self._on((yield from self._forking().create(name, mode, snapshot, progress)))

    def _open_fork(self, name: str) -> Op[Self]:
        """A saver on an existing fork."""
        return self._on((yield from self._forking().open(name)))

    def _drop_fork(self, name: str) -> Op[None]:
        """Delete a fork and all that it holds. Refuses anything that is not a fork of this saver."""
        return self._forking().drop(name)

    def _forks(self) -> Op[list[str]]:
        """The names of this saver's forks. It warns of one whose record is damaged, which `drop_fork` removes."""
        return self._forking().names()

    def _changes(self, name: str) -> Op[Changes]:
        """The threads and items that a fork has added, changed and deleted."""
        return promote.promote(self._forking(), self._place, name, Selection(), looks_only=True)

    def _promote(
        self,
        name: str,
        thread_ids: Sequence[str] | None = None,
        namespaces: Sequence[tuple[str, ...]] | None = None,
        dry_run: bool = False,
    ) -> Op[Changes]:
        """Take a fork's changes to these threads and namespaces, or all its changes, into this saver's data.

        Those that have changed here too, or are busy, are left alone. After taking the others, it raises ConflictError
        to name them.

        It never merges. With `dry_run`, those names are in the report's `refused`. A put to one of the items during the
        call is never lost: either its namespace is refused, or the put wins.

        For an overlay it reads only what the fork wrote, as `changes` does. For the other kinds both compare
        everything, and tell by modification times which side made a change. Both pass over the threads and items of
        a replay, which `promote` takes only if they are named.
        """
        selection = Selection.of(thread_ids, namespaces)
        report = yield from promote.promote(self._forking(), self._place, name, selection, dry_run=dry_run)
        return report if dry_run else promote.unless_refused(report)

    def _snapshot(self, name: str) -> Op[Snapshot]:
        """Keep the threads and items as they are now, to fork or restore later. It copies nothing.

        A Tigris bucket with snapshots on takes one of its own, which covers the whole bucket. Anywhere else it covers
        the prefix, and is like an overlay that nobody writes to.

        On a server it takes about three seconds (four on S3, and two for Tigris's own). It waits on both sides of its
        moment, to allow for gateways whose clocks are up to a second apart. In a folder it takes a second.
        """
        yield from self._connection.upgrades.before_forking(self._ctx)
        return (yield from self._forking().snapshots.take(name))

    def _snapshots(self) -> Op[list[Snapshot]]:
        """The snapshots, newest first."""
        return [snapshot for snapshot, _ in (yield from self._forking().snapshots.scan())]

    def _drop_snapshot(self, name: Snapshot | str) -> Op[None]:
        """Delete a snapshot, and let go of what only it kept. Its forks live on."""
        return self._forking().snapshots.drop(name)

    def _restore(
        self,
        name: Snapshot | str,
        thread_ids: Sequence[str] | None = None,
        namespaces: Sequence[tuple[str, ...]] | None = None,
        dry_run: bool = False,
    ) -> Op[Changes]:
        """Put these threads and namespaces, or everything, back as a snapshot had them. What it lacks is deleted.

        Each thread changes over in one step, and a run in flight on it gets ConflictError.
        Each namespace changes over in one step too, for up to 64 MiB of changes, and an item that is put or deleted
        meanwhile keeps that change. If you name only threads it touches no namespace, and the reverse. A namespace
        includes those below it. Idle times and the TTLs of items start again.

        Like `promote`, it waits a second for every 64 namespaces among which it changes something. It reads one of
        Tigris's own snapshots through a temporary native fork.
        """
        return restore.restore(self._forking(), self._place, name, Selection.of(thread_ids, namespaces), dry_run)

    def _replay(
        self,
        builder: Any,
        metadata: Mapping[str, object] | None = None,
        since: datetime | None = None,
        limit: int = 50,
        index: IndexConfig | None = None,
        context: Callable[[Turn], Any] | None = None,
    ) -> Op[list[Replayed]]:
        """Tools run for real. In a fork, run the last `limit` recorded turns again with this graph, and compare.

        Each starts from the state and the memories that production had. `index` is the store's, and `context` gives
        a turn's runtime context.

        `builder` is a StateGraph or a compiled graph, and `metadata` and `since` choose the turns. Eight run at a time,
        with the recorded thread id and `configurable` values, and with no node cache.

        - A turn sees the store as it was when the turn began, and its own writes. The store keeps no old values, so an
          item that production has overwritten since is hidden, and named in `overwritten`. One that was deleted is
          absent.
        - It never answers an interrupt. A resume, an update and a turn whose input was not recorded are `skipped`.
        - Each new run stays in the fork as a thread of its own, until `drop_fork`. Its metadata names the original in
          `replay_of_thread` and `replay_of_checkpoint`. What it puts in the store is kept under `("__replays__",)`,
          where an `erase` of the original namespace finds it too.
        """
        store = TigrisStore(self._connection.shared(ctx=self._ctx), index=index)
        return self._replay_with(store, builder, metadata, since, limit, context)

    def _replay_with(
        self,
        store: BaseStore,
        builder: Any,
        metadata: Mapping[str, object] | None,
        since: datetime | None,
        limit: int,
        context: Callable[[Turn], Any] | None,
    ) -> Op[list[Replayed]]:
        if self.fork_kind is None:
            raise UnsupportedError("A replay writes threads and memories, so it runs only in a fork. Call fork first.")
        replaying = Replay(self, self._runner, self._ctx, store, builder, context)
        rows = yield from replay.plan(self._ctx, metadata, moment("since", since), limit)
        return (yield from one(Call(lambda: replaying.run(rows), lambda: replaying.arun(rows))))
