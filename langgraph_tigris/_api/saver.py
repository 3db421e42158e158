"""LangGraph's checkpointer interface, sync and async, over the operations."""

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

from langgraph_tigris._api.connection import Connection, ConnString, Options, connect
from langgraph_tigris._api.sweeper import Expiring, check_ttl
from langgraph_tigris._checkpoints import delta_channel, get, put
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._io.context import Context, many
from langgraph_tigris._reports import SweepReport
from langgraph_tigris._retention.collect import GRACE_SECONDS
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._threads import copy, delete
from langgraph_tigris._threads.history import History


class SaverOptions(Options, total=False):
    index_fields: Sequence[str]
    ttl: TTLConfig | None


class Saver(Expiring, BaseCheckpointSaver[str]):
    def __init__(self, conn_string: ConnString | Connection, **options: Unpack[SaverOptions]) -> None:
        fields = many("index_fields", options.pop("index_fields", ()))
        self.ttl_config = check_ttl(options.pop("ttl", None))
        if self.ttl_config and self.ttl_config.get("refresh_on_read"):
            raise InvalidArgumentError("Reading a thread cannot refresh its TTL. Leave refresh_on_read out.")
        connection = connect(conn_string, options)
        fields = many("index_fields", [*connection.ctx.index_fields, *fields])
        self._connection = replace(connection, ctx=replace(connection.ctx, index_fields=tuple(fields)))
        super().__init__(serde=connection.ctx.codec.serde)

    @classmethod
    def from_conn_string(cls, conn_string: ConnString, **options: Unpack[SaverOptions]) -> Self:
        """A saver for a `with` or `async with` block, which closes its connections."""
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
        return self._run(get.get_tuple(self._ctx, config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._arun(get.get_tuple(self._ctx, config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Newest first. Without a thread in the config, one thread after another."""
        return self._connection.driver.stream(History(self._ctx, config, filter, before, limit).run())

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        return self._connection.driver.astream(History(self._ctx, config, filter, before, limit).run())

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._run(put.CheckpointPut(self._ctx, config, checkpoint, metadata, new_versions).run())

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._arun(put.CheckpointPut(self._ctx, config, checkpoint, metadata, new_versions).run())

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._run(put.put_writes(self._ctx, config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._arun(put.put_writes(self._ctx, config, writes, task_id, task_path))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._run(delta_channel.get_history(self._ctx, config, channels))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._arun(delta_channel.get_history(self._ctx, config, channels))

    def delete_thread(self, thread_id: str) -> None:
        """Delete the thread's objects now. A versioned bucket keeps old versions until `erase`."""
        self._run(delete.delete_thread(self._ctx, str(thread_id)))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._arun(delete.delete_thread(self._ctx, str(thread_id)))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy on the server. The target must be new, and appears whole or not at all."""
        self._run(copy.copy_thread(self._ctx, str(source_thread_id), str(target_thread_id)))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._arun(copy.copy_thread(self._ctx, str(source_thread_id), str(target_thread_id)))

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

        What goes is hidden at once. A later prune or sweep frees it, once `grace_seconds` have passed.
        Lower that only when no graph is running.
        """
        return self._run(Removal(self._ctx, grace_seconds, dry_run).prune(thread_ids, strategy, keep_last))

    async def aprune(  # type: ignore[override]
        self,
        thread_ids: Sequence[str],
        *,
        strategy: str = "keep_latest",
        keep_last: int = 1,
        grace_seconds: float = GRACE_SECONDS,
        dry_run: bool = False,
    ) -> SweepReport:
        return await self._arun(Removal(self._ctx, grace_seconds, dry_run).prune(thread_ids, strategy, keep_last))

    def delete_for_runs(  # type: ignore[override]
        self, run_ids: Sequence[str], *, grace_seconds: float = GRACE_SECONDS
    ) -> SweepReport:
        """Remove the checkpoints of these runs, as `prune` does, in whichever threads hold them."""
        return self._run(Removal(self._ctx, grace_seconds).delete_for_runs(run_ids))

    async def adelete_for_runs(  # type: ignore[override]
        self, run_ids: Sequence[str], *, grace_seconds: float = GRACE_SECONDS
    ) -> SweepReport:
        return await self._arun(Removal(self._ctx, grace_seconds).delete_for_runs(run_ids))
