"""The whole surface of a saver: LangGraph's interface, then our own methods, then the two public classes."""

from __future__ import annotations

import builtins
import secrets
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Self, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.store.base import BaseStore, IndexConfig, TTLConfig

from langgraph_tigris._admin.rekey import Rekeying
from langgraph_tigris._admin.verify import Verification
from langgraph_tigris._api import fallbacks, runs, settings
from langgraph_tigris._api.background import BACKGROUND
from langgraph_tigris._api.connected import Connected
from langgraph_tigris._api.connection import Connection, ConnString, Options, connect
from langgraph_tigris._api.lock import ThreadLock
from langgraph_tigris._api.methods import aiterated, awaited, blocking, iterated
from langgraph_tigris._api.replaying import Replay
from langgraph_tigris._api.stores import AsyncTigrisStore, TigrisCache, TigrisStore
from langgraph_tigris._api.ttl import ThreadTTL, thread_ttl
from langgraph_tigris._checkpoints.config import locate
from langgraph_tigris._conversations import replay, turns, words
from langgraph_tigris._conversations.export import Export
from langgraph_tigris._errors import InvalidArgumentError, UnsupportedError
from langgraph_tigris._first_use.encryption import STORE, THREADS
from langgraph_tigris._forks import promote, restore
from langgraph_tigris._forks.comparing import Selection
from langgraph_tigris._forks.copies import Progress
from langgraph_tigris._forks.forks import Forks, Mode
from langgraph_tigris._forks.records import Fork, ForkRecords
from langgraph_tigris._format import overlay_keys
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._index import lookup, summary
from langgraph_tigris._index.search import Before, ThreadSearch
from langgraph_tigris._io import notes, telemetry
from langgraph_tigris._io.context import USER_ID, Context, Place, many, moment
from langgraph_tigris._io.requests import Call, Op, Stream
from langgraph_tigris._io.waves import one
from langgraph_tigris._locks import locks
from langgraph_tigris._reports import (
    Changes,
    EraseReport,
    RekeyReport,
    Replayed,
    Snapshot,
    Status,
    SweepReport,
    ThreadInfo,
    ThreadSummary,
    Turn,
    UpgradeReport,
    VerifyReport,
)
from langgraph_tigris._retention.erase import Erasure
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._retention.sweep import Sweep
from langgraph_tigris._runs import chains, get, running
from langgraph_tigris._runs.put import CheckpointPut
from langgraph_tigris._runs.put_writes import put_writes
from langgraph_tigris._threads import branch, copy, delete, holds, update
from langgraph_tigris._threads.history import History


class SaverOptions(Options, total=False):
    index_fields: Sequence[str] | None
    ttl: TTLConfig | ThreadTTL | None
    fallback: BaseCheckpointSaver[Any] | None
    wait_seconds: float | None


class BaseSaver(Connected, BaseCheckpointSaver[str]):
    """What the two savers share. Every method hands one operation to the driver."""

    _area = THREADS

    def __init__(self, conn_string: ConnString | Connection, **options: Unpack[SaverOptions]) -> None:
        given_fields, wait_seconds = options.pop("index_fields", None), options.pop("wait_seconds", None)
        if not isinstance(conn_string, Connection):
            found = settings.load()
            given_fields = found.index_fields if given_fields is None else given_fields
            wait_seconds = found.wait_seconds if wait_seconds is None else wait_seconds
        fields = many("index_fields", given_fields or ())
        self.ttl_config = thread_ttl(options.pop("ttl", None))
        old = fallbacks.taken_from(options, conn_string)
        connection = connect(conn_string, options)
        fields = many("index_fields", [*connection.ctx.index_fields, *fields])
        ctx = replace(connection.ctx, index_fields=tuple(fields))
        if wait_seconds is not None:
            locks.check_wait(wait_seconds)
            ctx = replace(ctx, wait_seconds=wait_seconds)
        if old is not None:
            ctx = replace(ctx, fallback=fallbacks.for_threads(old, ctx.codec.serde))
        self._connection = replace(connection, ctx=ctx)
        super().__init__(serde=connection.ctx.codec.serde)
        chains.watch()

    @classmethod
    def from_conn_string(cls, conn_string: ConnString, **options: Unpack[SaverOptions]) -> Self:
        """A saver for a `with` or `async with` block, which closes its connections.

        Like the constructor, it sends no request. Blocks on one saver may nest or overlap. The last to end stops the
        sweeper, waits up to two seconds for garbage collection that is under way, and closes the connections. A forked
        process never closes its parent's. `copy.deepcopy` gives another handle on the same client. A saver cannot be
        pickled, so pass its `url` to another process.
        """
        return cls(conn_string, **options)

    @property
    def _ctx(self) -> Context:
        # with_allowlist swaps `serde` on a shallow copy.
        if (ctx := self._connection.ctx.with_serde(self.serde)) is not self._connection.ctx:
            self._connection = replace(self._connection, ctx=ctx)
        return ctx

    # LangGraph's interface, which both savers serve sync and async.

    def get_next_version(self, current: str | None, channel: None = None) -> str:
        # Without the random part, two branches would give different values the same version.
        number = 0 if current is None else int(str(current).partition(".")[0])
        return f"{number + 1:032}.{secrets.randbelow(10**14):014}"

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """A graph's run that reads its thread waits here for any other run on it. No other read waits.

        To see runs begin and end, the first saver adds a callback handler to every LangChain `Runnable` in the process,
        which costs about 30 microseconds a call. A run that it does not recognize, as could happen with a later
        LangGraph, holds the thread only while it saves, and gets ConflictError if another writer has added to the
        thread. So does a run whose first read takes longer than its lease, before any node has started.
        """
        ctx, runner = self._ctx, self._runner
        if (run := running.begin(ctx, locate(ctx, config)[0], config)) is None:
            return runner.run(get.get_tuple(ctx, config), "get_tuple")
        runs.follow(runner, ctx, run, is_async=False)
        with runs.saving(run):
            return runner.run(get.begin(ctx, run, config), "get_tuple")

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        ctx, runner = self._ctx, self._runner
        if (run := running.begin(ctx, locate(ctx, config)[0], config)) is None:
            return await runner.arun(get.get_tuple(ctx, config), "get_tuple")
        runs.follow(runner, ctx, run, is_async=True)
        beginning = runner.arun_in_turn(get.begin(ctx, run, config), "get_tuple")
        with runs.saving(run):
            return await (runs.to_its_end(beginning) if run.chain else beginning)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Newest first. Without a thread in the config or a user_id in the filter, one thread after another.

        As in PostgresSaver, a checkpoint matches if its metadata contains `filter`, which has no operators. So `{"app":
        {"team": "a"}}` matches an `app` with more fields, and `{"tags": ["x"]}` a longer list. Values compare as in the
        store's filters. Unlike in PostgresSaver, `{"a": None}` also matches metadata that lacks `a`.

        With no thread in the config it reads every thread, unless the filter has a `user_id` that is a string, a UUID
        or an integer. That is looked up in the index.
        """
        return self._runner.stream(History(self._ctx, config, filter, before, limit).run(), "list")

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        return self._runner.astream(History(self._ctx, config, filter, before, limit).run(), "list")

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        put = CheckpointPut(self._ctx, config, checkpoint, metadata, new_versions)
        with runs.saving(put.writer):
            saved = self._run(put.run(), "put")
        self._collect_garbage()
        return saved

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        put = CheckpointPut(self._ctx, config, checkpoint, metadata, new_versions)
        storing = self._runner.arun_in_turn(put.run(), "put")
        with runs.saving(put.writer):
            saved = await (runs.to_its_end(storing) if put.takes_the_lease else storing)
        self._collect_garbage()
        return saved

    def _collect_garbage(self) -> None:
        prefix = self._connection.address.prefix
        # A fork of last month's snapshot must keep its threads, and a promotion would carry their expiry over.
        is_fork = self.fork_kind is not None or overlay_keys.root_of(prefix) != prefix
        idle, spare = (None, False) if is_fork else self._expiry()
        BACKGROUND.after_a_write(self._connection, notes.THREADS, idle, spare)

    def _expiry(self) -> tuple[float | None, bool]:
        """From `ttl=`: the seconds after which an idle thread expires, and whether one at an interrupt is spared."""
        ttl: Any = self.ttl_config or {}
        minutes = ttl.get("default_ttl")
        return minutes and minutes * 60, ttl.get("spare_interrupted") or False

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        writer = running.writer_for(self._ctx, locate(self._ctx, config)[0], config)
        # In a fan-out, LangGraph calls this from a future's callback, which has none of the run's context.
        with runs.saving(writer), telemetry.counting_on(writer.tallies):
            self._run(put_writes(self._ctx, config, writes, task_id, task_path, writer), "put_writes")

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        writer = running.writer_for(self._ctx, locate(self._ctx, config)[0], config)
        with runs.saving(writer):
            storing = put_writes(self._ctx, config, writes, task_id, task_path, writer)
            await self._runner.arun_in_turn(storing, "put_writes")

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._run(get.get_delta_channel_history(self._ctx, config, channels), "get_delta_channel_history")

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._arun(get.get_delta_channel_history(self._ctx, config, channels), "get_delta_channel_history")

    def delete_thread(self, thread_id: str, *, fence: bool = True) -> None:
        """Delete the thread, and stop a run in flight on it. A versioned bucket keeps old versions until `erase`.

        The run gets ConflictError, and nothing of it is kept. An object with the thread's id in its key stays for an
        hour or more. `fence` can only be True.
        """
        self._run(self._delete_thread(thread_id, fence), "delete_thread")

    async def adelete_thread(self, thread_id: str, *, fence: bool = True) -> None:
        await self._arun(self._delete_thread(thread_id, fence), "delete_thread")

    def _delete_thread(self, thread_id: str, fence: bool) -> Op[int]:
        if not fence:
            raise InvalidArgumentError("A delete always stops a run in flight. Leave fence=False out.")
        return delete.delete_thread(self._ctx, str(thread_id))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread with its history. The target must be new, and appears whole or not at all.

        Each object is read and written again, so an encrypted thread needs its keys.
        """
        self._run(copy.copy_thread(self._ctx, str(source_thread_id), str(target_thread_id)), "copy_thread")

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._arun(copy.copy_thread(self._ctx, str(source_thread_id), str(target_thread_id)), "copy_thread")

    # These four give a report where LangGraph's give None.

    def prune(  # type: ignore[override]
        self,
        thread_ids: Sequence[str],
        *,
        strategy: str = "keep_latest",
        keep_last: int = 1,
        grace_seconds: float = GRACE_SECONDS,
        dry_run: bool = False,
    ) -> SweepReport:
        """Keep each namespace's last checkpoints, or with "delete" or "delete_all" delete the threads.

        What goes is hidden at once. It is freed in the background, once `grace_seconds` have passed.
        Lower that only when no graph is running.

        A checkpoint that is kept may be stored as changes to one that goes, and those bytes then stay. The ancestors
        that a DeltaChannel replays leave the history, and stay readable by id.
        """
        return self._run(Removal(self._ctx, grace_seconds, dry_run).prune(thread_ids, strategy, keep_last), "prune")

    async def aprune(  # type: ignore[override]
        self,
        thread_ids: Sequence[str],
        *,
        strategy: str = "keep_latest",
        keep_last: int = 1,
        grace_seconds: float = GRACE_SECONDS,
        dry_run: bool = False,
    ) -> SweepReport:
        return await self._arun(
            Removal(self._ctx, grace_seconds, dry_run).prune(thread_ids, strategy, keep_last), "prune"
        )

    def delete_for_runs(  # type: ignore[override]
        self, run_ids: Sequence[str], *, grace_seconds: float = GRACE_SECONDS
    ) -> SweepReport:
        """Remove the checkpoints of these runs, as `prune` does, in whichever threads hold them."""
        return self._run(Removal(self._ctx, grace_seconds).delete_for_runs(run_ids), "delete_for_runs")

    async def adelete_for_runs(  # type: ignore[override]
        self, run_ids: Sequence[str], *, grace_seconds: float = GRACE_SECONDS
    ) -> SweepReport:
        return await self._arun(Removal(self._ctx, grace_seconds).delete_for_runs(run_ids), "delete_for_runs")

    # This library's own methods. Each gives an operation, which the two classes below run or await.

    @property
    def fork_kind(self) -> str | None:
        """How `fork` or `open_fork` got this saver: "native", "overlay", "copy", or 0.2's "link". Else None."""
        return self._connection.fork_kind

    def cache(self) -> TigrisCache:
        """The node cache under the same prefix, on the same client and serializer."""
        return TigrisCache(self._connection.shared(ctx=self._ctx))

    def lock(self, thread_id: str, wait_seconds: float = 0, lease_seconds: float = 30) -> ThreadLock:
        """Hold a thread for longer than one run, to read it and then run it. Use it with `with` or `async with`.

        It raises ThreadBusyError if the thread is not free within `wait_seconds`. It renews itself, and comes free
        `lease_seconds` after its holder has died. The puts of a holder that has lost it raise ConflictError.

        Locks on one thread do not nest. The block lets in only the runs that use this saver, in the OS thread or task
        that entered it or in a copy of that context, as `asyncio.create_task` and `asyncio.to_thread` make. They still
        take turns. To hand a run to a thread pool, submit `contextvars.copy_context().run`. A block whose context is
        discarded, as that of a sync FastAPI dependency is, lets in all of the saver's runs.
        """
        return ThreadLock(self._runner, self._ctx, str(thread_id), wait_seconds, lease_seconds)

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

    def _forks(self) -> Op[builtins.list[str]]:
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
        everything, and tell by modification times which side made a change.
        """
        selection = Selection.of(thread_ids, namespaces)
        report = yield from promote.promote(self._forking(), self._place, name, selection, dry_run=dry_run)
        return report if dry_run else promote.unless_refused(report)

    def _snapshot(self, name: str) -> Op[Snapshot]:
        """Keep the threads and items as they are now, to fork or restore later. It copies nothing.

        A Tigris bucket with snapshots on takes one of its own, which covers the whole bucket. Anywhere else it covers
        the prefix, and is like an overlay that nobody writes to.

        On a server it takes about three seconds (four on S3, and two for Tigris's own). It waits on both sides of its
        moment, to allow for gateways whose clocks are up to a second apart.
        """
        yield from self._connection.upgrades.before_forking(self._ctx)
        return (yield from self._forking().snapshots.take(name))

    def _snapshots(self) -> Op[builtins.list[Snapshot]]:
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

    def _branch(self, config: RunnableConfig, new_thread_id: str) -> Op[RunnableConfig]:
        """Start a new thread from one checkpoint, with its interrupts and subgraphs. Gives the new config.

        A step that the source has since finished runs again in the branch.
        """
        return branch.branch(self._ctx, config, str(new_thread_id))

    def _threads(self, /, **where: object) -> Stream[ThreadInfo]:
        """Every thread, lazily, or those that have ever had these values: `threads(user_id="ann")`."""
        return lookup.threads(self._ctx, where)

    def _search_threads(
        self,
        metadata: Mapping[str, object] | None = None,
        status: Status | None = None,
        limit: int = 20,
        before: Before = None,
        values: Sequence[str] | None = None,
        thread_ids: Sequence[str] | None = None,
        *,
        query: str | None = None,
        since: datetime | None = None,
    ) -> Op[builtins.list[ThreadSummary]]:
        """A page of threads, newest first, with that status and these values of indexed fields.

        For the next page, pass the last summary, or its `cursor`, as `before`. `values` names channels to include.
        `thread_ids` keeps the search to those threads, and `since` to those that were active since then.
        `query` finds threads that have all its words, by reading the others' turns, so narrow it where you can.

        An indexed field comes from a run's `configurable`, `metadata` or `context`. It is indexed as text, and a list
        by its members. It keeps its value until a run with new input gives it another, so a thread stays Ann's when a
        manager answers its interrupt or edits its state.

        `query` looks in titles, messages, questions and errors. It ignores case, and a part of a word counts. There is
        no index of text: it reads 16 candidates at a time until the page is full, so a word that no thread has reads
        them all.

        `limit` is at most 1,000, and `before` also takes a datetime. `values` refuses a DeltaChannel, whose value only
        its graph can build. A page is sorted by `updated_at`, and from one page to the next the order is accurate to a
        minute. No thread is repeated or left out, unless it is written to while you page.

        A row costs one LIST, and a GET each for its checkpoint, its pending writes and its own metadata, unless they
        are cached. A DeltaChannel's last message adds a LIST, and about two GETs for each step back. A thread that
        release 0.2 began adds a listing and a GET. A search lists every candidate, and not just a page of them, if it
        is by `run_id` or if older data has yet to be upgraded.
        """
        ctx = self._ctx
        ours, matches = running.tickets_here(ctx), words.matcher(ctx, query)
        search = ThreadSearch(ctx, metadata, status, limit, before, values, thread_ids, ours, False, since, matches)
        return search.run()

    def _turns(self, thread_id: str) -> Stream[Turn]:
        """The thread's runs and updates, oldest first and lazily, on every branch. It needs no graph.

        It takes one GET for each stored object, which is five for a turn of one node, and holds the thread's compressed
        checkpoints in memory. After a prune, the first turn has the messages of the turns that are gone.
        """
        return turns.turns(self._ctx, str(thread_id))

    def _export(
        self, user_id: object = None, *, since: datetime | None = None, until: datetime | None = None
    ) -> Stream[str]:
        """A line of JSON for each turn, of one user or of all, in that span of time. The store has an `export` too.

        It imports no type that the data names. If a thread does not open, it raises after the last line.

        A user gets the whole of their own threads. From a thread that they share, or in which they only approved a
        step, they get only their own turns, and an empty `thread_metadata`.

        Every line has the same fields, and its `type` is "turn" or "item". A turn has the fields of a Turn, with
        `updates` in the place of `steps`, checkpoint ids for `before` and `after`, and what `update_thread` has set in
        `thread_metadata`. An item has `namespace`, `key` and `value`, and its times are in `started_at` and `ended_at`.
        Whatever the application chose the shape of, such as `input`, is JSON text. If only some thread ids are UUIDs,
        DuckDB needs `read_json('turns.jsonl', sample_size = -1)`.
        """
        return Export(self._ctx, user_id, since, until).threads()

    def _replay(
        self,
        builder: Any,
        metadata: Mapping[str, object] | None = None,
        since: datetime | None = None,
        limit: int = 50,
        index: IndexConfig | None = None,
        context: Callable[[Turn], Any] | None = None,
    ) -> Op[builtins.list[Replayed]]:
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
          `replay_of_thread` and `replay_of_checkpoint`.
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
    ) -> Op[builtins.list[Replayed]]:
        if self.fork_kind is None:
            raise UnsupportedError("A replay writes threads and memories, so it runs only in a fork. Call fork first.")
        replaying = Replay(self, self._runner, self._ctx, store, builder, context)
        rows = yield from replay.plan(self._ctx, metadata, moment("since", since), limit)
        return (yield from one(Call(lambda: replaying.run(rows), lambda: replaying.arun(rows))))

    def _get_thread(self, thread_id: str) -> Op[ThreadSummary | None]:
        """One thread's summary, or None if it has no checkpoint."""
        return summary.get_thread(self._ctx, str(thread_id), running.tickets_here(self._ctx))

    def _update_thread(self, thread_id: str, changes: Mapping[str, Any]) -> Op[None]:
        """Merge JSON values, such as a title, into the thread's own metadata. None removes a key.

        It writes no checkpoint and waits for no run, so a pending approval stays as it is.

        The thread also keeps its place in the order, and its idle time. Updates of different keys at the same moment
        all stay, and for one key the later wins. It costs two LISTs, a PUT, and a GET and a delete of the version that
        it replaces.

        - A thread's own metadata holds up to 16 KiB.
        - An indexed field that is set here overrules a run's value, and `erase` finds the thread by it. A thread that
          lacks a field matches no value of it.
        - On a thread with no checkpoint, the metadata waits a week for the first run. Forks, restores and migrations
          leave it out meanwhile.
        - It raises ConflictError, and leaves nothing, if it meets a delete, an expiry or a restore of the thread, or if
          the thread has just been erased.
        - The metadata is encrypted, copied, forked, restored, expired and erased with its thread. `migrate` takes it to
          another bucket, but a database has no place for it.
        """
        return update.update_thread(self._ctx, str(thread_id), changes)

    def _hold(self, thread_id: str) -> Op[None]:
        """Exempt a thread from expiry, until `release`. It can still be pruned, deleted and erased."""
        return holds.hold(self._ctx, str(thread_id))

    def _release(self, thread_id: str) -> Op[None]:
        """End a hold, if there is one."""
        return holds.release(self._ctx, str(thread_id))

    def _upgrade(self, *, progress: Callable[[UpgradeReport], None] | None = None) -> Op[UpgradeReport]:
        """Upgrade what earlier releases stored, now. A process's first write starts that in the background.

        It is safe beside traffic, and to stop and call again. `progress` gets the report so far.

        It indexes the threads, packs the store items of 0.1, and clears 0.2's records of deleted threads. It rewrites
        no checkpoint, and any number of pods can run it at once. Runs and store calls never wait for it, while `erase`,
        `fork`, `snapshot` and `rekey` do. A read never starts it, and a read-only key reads everything, though more
        slowly.

        The end of a `with` block stops the background upgrade, and the next process starts the threads from the
        beginning. So call this if the bucket is large and processes are short-lived. A fork has an upgrade of its own,
        and so has a store with another prefix or key. Snapshots stay as they are, and stay readable.

        Put a skipped item again or delete it, and call this once more. Until then `fork` and `snapshot` refuse.
        """
        return self._connection.upgrades.upgrade(self._ctx, [STORE, THREADS], progress)

    def _sweep(
        self,
        older_than: timedelta | float | None = None,
        *,
        dry_run: bool = False,
        grace_seconds: float = GRACE_SECONDS,
        purge_versions: bool = False,
        spare_interrupted: bool = False,
    ) -> Op[SweepReport]:
        """Expire the threads idle for `older_than` (a timedelta or seconds), and collect the garbage that is due.

        An expired thread reads as absent at once, and a sweep `grace_seconds` later deletes its objects.
        Lower that only when no graph is running. `purge_versions` also removes the old versions of every deleted
        object, from snapshots too. `spare_interrupted` keeps the threads that wait at an interrupt.

        It is a full pass, at one LIST or more for each 1,000 objects. Writers do the same in the background, in shares.
        After a write, a saver looks for overdue garbage at most every 90 seconds, a store every 5 minutes and a node
        cache every 10, and a look that finds none is one LIST. Expiry under `ttl=` is late by up to a twentieth of the
        TTL or six hours, whichever is less.

        A purge can leave incomplete threads in Tigris's earlier snapshots. A bucket that is a native fork, or has one,
        is not purged, and `skipped` says so.
        """
        purge_in = self._connection.address.name if purge_versions else None
        return Sweep(Removal(self._ctx, grace_seconds, dry_run), older_than, spare_interrupted).run(purge_in)

    def _sweep_ttl(self) -> Op[int]:
        """Sweep with the `default_ttl` of `ttl=`, and give the number of threads that expired."""
        idle, spare = self._expiry()
        return len((yield from self._sweep(idle, spare_interrupted=spare)).threads)

    def _erase(
        self, user_id: object, *, field: str = USER_ID, scan: bool = False, dry_run: bool = False
    ) -> Op[EraseReport]:
        """Delete this user's threads and the node cache, old versions too. Read the report's `unreached`.

        `scan` also reads every checkpoint's metadata, to find threads that the index lacks.

        A scan reports the threads that name no user at all. This method leaves the store alone: see
        `Persistence.erase`.

        A run in flight gets ConflictError from its next put, which also removes what the run has saved meanwhile. Until
        then its nodes can still put store items.

        A marker with the thread's id in its key stays for about a day, or an hour if you sweep. One with a store
        namespace's labels stays for a week. With a fallback, hashes of the user's id, thread ids and namespaces stay
        for good, so that they are not imported again.
        """
        erasure = Erasure(self._ctx, dry_run)
        if not dry_run:
            # It puts back index entries through which we find the user's threads.
            skipped = (yield from self._finish_upgrade(THREADS)).skipped
            erasure.report.unreached += [f"Thread {name!r}, if it is theirs. {why}" for name, why in skipped.items()]
        yield from erasure.threads(field, user_id, scan)
        yield from erasure.cache()
        copied = self.fork_kind in ("link", "copy", "overlay")
        yield from erasure.note_unreached(self._connection.address.name, ["The source of this fork."] if copied else [])
        return erasure.report

    def _rekey(self, *, progress: Callable[[RekeyReport], None] | None = None) -> Op[RekeyReport]:
        """Rewrite what is unencrypted or under an older key, so that the old key can go. Read `unreached`.

        Give every pod the new key first. It is safe beside traffic, and to stop and call again. It refuses while
        an overlay or a snapshot exists. Run no prune or sweep with a shortened grace period beside it.

        A new overlay or snapshot is refused while it runs, and for ten minutes after it has crashed. It covers the
        threads and the store under the prefix, and deletes the node cache entries that are under an old key. It changes
        modification times, so `promote` from an older copied or native fork then refuses a rewritten thread.

        This is what to do about each thing that the report names:

        - A skipped object is damaged, or none of the keys opens it. Add its key, or `allow_unencrypted=True`.
        - A copied or native fork needs a `rekey` of its own. The source's report names it for as long as it exists.
        - Tigris's own snapshots, and threads in a database, cannot be rewritten. Keep the old key while you keep them.
        - Old versions stay under the old key, and `purge_versions` leaves them, since their objects are not deleted.
          Use a lifecycle rule for noncurrent versions, or migrate to a new bucket.
        - A pod that writes without the new key needs that key, and then `rekey` must run again.
        """
        rekeying = Rekeying(self._forking(), progress)
        threads = yield from self._finish_upgrade(THREADS)
        store = yield from self._finish_upgrade(STORE)
        rekeying.report.objects += store.items
        return (yield from rekeying.run(with_threads=True, skipped=threads.skipped | store.skipped))

    def _verify(self, thread_id: str | None = None, *, repair: bool = False) -> Op[VerifyReport]:
        """Read one thread, or everything, and report missing, damaged and orphaned objects.

        `repair` removes the checkpoints that cannot be read, so their threads resume from an earlier one.

        Of a damaged store object it keeps the parts that can be read. An item whose newest version was lost then reads
        as it was before that version.
        """
        verification = Verification(self._ctx, repair)
        yield from verification.threads(None if thread_id is None else str(thread_id))
        if thread_id is None:
            yield from verification.items()
        return verification.finish()


class TigrisSaver(BaseSaver):
    """A LangGraph checkpointer on a Tigris or S3 bucket, a folder, or memory.

    It serves both the sync and the async methods of BaseCheckpointSaver. A method that visits many threads goes on past
    one that it cannot read, and names it in its report. If a request fails for one, it finishes the others and then
    raises.

    Metadata goes through the serializer, so it is encrypted with the state. Credentials in `configurable`, such as
    `api_key` or `access_token`, are not copied into it, though whatever you pass as `metadata` is. A run raises
    ConflictError if its checkpoint is from over five minutes in this host's future.

    `ttl` refuses `refresh_on_read` and `omit_expired=True`, since an idle thread stays readable until it expires.
    LangGraph's beta TranscriptChannel is refused too. With `add_messages`, each message is also stored only once.
    """

    setup = blocking(BaseSaver._setup)
    upgrade = blocking(BaseSaver._upgrade)
    fork = blocking(BaseSaver._fork)
    open_fork = blocking(BaseSaver._open_fork)
    drop_fork = blocking(BaseSaver._drop_fork)
    forks = blocking(BaseSaver._forks)
    snapshot = blocking(BaseSaver._snapshot)
    snapshots = blocking(BaseSaver._snapshots)
    drop_snapshot = blocking(BaseSaver._drop_snapshot)
    restore = blocking(BaseSaver._restore)
    changes = blocking(BaseSaver._changes)
    promote = blocking(BaseSaver._promote)
    branch = blocking(BaseSaver._branch)
    threads = iterated(BaseSaver._threads)
    search_threads = blocking(BaseSaver._search_threads)
    turns = iterated(BaseSaver._turns)
    export = iterated(BaseSaver._export)
    replay = blocking(BaseSaver._replay)
    get_thread = blocking(BaseSaver._get_thread)
    update_thread = blocking(BaseSaver._update_thread)
    hold = blocking(BaseSaver._hold)
    release = blocking(BaseSaver._release)
    sweep = blocking(BaseSaver._sweep)
    sweep_ttl = blocking(BaseSaver._sweep_ttl)
    start_ttl_sweeper = BaseSaver._start_ttl_sweeper
    stop_ttl_sweeper = BaseSaver._stop_ttl_sweeper
    erase = blocking(BaseSaver._erase)
    rekey = blocking(BaseSaver._rekey)
    verify = blocking(BaseSaver._verify)

    def store(
        self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None, fallback: BaseStore | None = None
    ) -> TigrisStore:
        """The store under the same prefix, on the same client and serializer. It needs a fallback of its own."""
        return TigrisStore(self._connection.shared(ctx=self._ctx), index=index, ttl=ttl, fallback=fallback)


class AsyncTigrisSaver(BaseSaver):
    """A TigrisSaver whose own methods are awaited. Inside `async with`, it uses aiohttp if installed."""

    setup = awaited(BaseSaver._setup)
    upgrade = awaited(BaseSaver._upgrade)
    fork = awaited(BaseSaver._fork)
    open_fork = awaited(BaseSaver._open_fork)
    drop_fork = awaited(BaseSaver._drop_fork)
    forks = awaited(BaseSaver._forks)
    snapshot = awaited(BaseSaver._snapshot)
    snapshots = awaited(BaseSaver._snapshots)
    drop_snapshot = awaited(BaseSaver._drop_snapshot)
    restore = awaited(BaseSaver._restore)
    changes = awaited(BaseSaver._changes)
    promote = awaited(BaseSaver._promote)
    branch = awaited(BaseSaver._branch)
    threads = aiterated(BaseSaver._threads)
    search_threads = awaited(BaseSaver._search_threads)
    turns = aiterated(BaseSaver._turns)
    export = aiterated(BaseSaver._export)
    replay = awaited(BaseSaver._replay)
    get_thread = awaited(BaseSaver._get_thread)
    update_thread = awaited(BaseSaver._update_thread)
    hold = awaited(BaseSaver._hold)
    release = awaited(BaseSaver._release)
    sweep = awaited(BaseSaver._sweep)
    sweep_ttl = awaited(BaseSaver._sweep_ttl)
    start_ttl_sweeper = BaseSaver._astart_ttl_sweeper
    stop_ttl_sweeper = BaseSaver._astop_ttl_sweeper
    erase = awaited(BaseSaver._erase)
    rekey = awaited(BaseSaver._rekey)
    verify = awaited(BaseSaver._verify)

    def store(
        self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None, fallback: BaseStore | None = None
    ) -> AsyncTigrisStore:
        """The store under the same prefix, on the same client and serializer. It needs a fallback of its own."""
        return AsyncTigrisStore(self._connection.shared(ctx=self._ctx), index=index, ttl=ttl, fallback=fallback)
