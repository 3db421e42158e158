"""A saver's options, and LangGraph's interface, which both savers serve sync and async."""

from __future__ import annotations

import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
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
from langgraph.store.base import TTLConfig

from langgraph_tigris._api import fallbacks, runs, settings
from langgraph_tigris._api.background import BACKGROUND
from langgraph_tigris._api.connected import Connected
from langgraph_tigris._api.connection import Connection, ConnString, Options, connect
from langgraph_tigris._api.lock import ThreadLock
from langgraph_tigris._api.stores import TigrisCache
from langgraph_tigris._api.ttl import ThreadTTL, thread_ttl
from langgraph_tigris._checkpoints.config import locate
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import overlay_keys
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io import notes, telemetry
from langgraph_tigris._io.context import Context, many
from langgraph_tigris._io.requests import Op
from langgraph_tigris._locks import locks
from langgraph_tigris._reports import (
    SweepReport,
)
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._runs import chains, get, running
from langgraph_tigris._runs.put import CheckpointPut
from langgraph_tigris._runs.put_writes import put_writes
from langgraph_tigris._threads import copy, delete
from langgraph_tigris._threads.history import History


class SaverOptions(Options, total=False):
    index_fields: Sequence[str] | None
    ttl: TTLConfig | ThreadTTL | None
    fallback: BaseCheckpointSaver[Any] | None
    wait_seconds: float | None


class Checkpointer(Connected, BaseCheckpointSaver[str]):
    """Every method hands one operation to the driver."""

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

    # Our own methods that send no request.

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
