"""Running the turns of a replay side by side, each on a thread and a view of the store of its own."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, DeltaChannelHistory
from langgraph.store.base import BaseStore

from langgraph_tigris._api.past_store import PastStore
from langgraph_tigris._api.runner import Runner
from langgraph_tigris._conversations import replay
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._io.context import Context
from langgraph_tigris._reports import Replayed, Turn

_AT_ONCE = 8
_PRUNED = "The checkpoint that it started from has been pruned or deleted."


class Replay:
    def __init__(
        self,
        saver: BaseCheckpointSaver[str],
        runner: Runner,
        ctx: Context,
        store: BaseStore,
        builder: Any,
        context: Callable[[Turn], Any] | None,
    ) -> None:
        if not (hasattr(builder, "compile") or hasattr(builder, "get_state")):
            raise InvalidArgumentError(f"replay takes a StateGraph or a compiled graph, not {type(builder).__name__}.")
        if not (context is None or callable(context)):
            raise InvalidArgumentError("context must be a function of the turn, since each user has their own.")
        self.saver, self.runner, self.ctx, self.store, self.context = saver, runner, ctx, store, context
        self.graph = builder.compile() if hasattr(builder, "compile") else builder

    def run(self, rows: list[Replayed]) -> list[Replayed]:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(self._run, rows))
        return rows

    async def arun(self, rows: list[Replayed]) -> list[Replayed]:
        waiting = iter(rows)

        async def work() -> None:
            for row in waiting:
                await self._arun(row)

        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
        return rows

    def _run(self, row: Replayed) -> None:
        if not (row.turn and row.config):
            return
        turn, name = row.turn, row.config["configurable"]["thread_id"]
        with _noting_errors(row):
            if not self.runner.run(replay.prepare(self.ctx, turn, name)):
                row.skipped, row.config = _PRUNED, None
                return
            with _noting_errors(row):
                self._graph_for(row, turn, name).invoke(turn.input, **self._arguments(turn))
            self.runner.run(replay.finish(self.ctx, row, name))

    async def _arun(self, row: Replayed) -> None:
        if not (row.turn and row.config):
            return
        turn, name = row.turn, row.config["configurable"]["thread_id"]
        with _noting_errors(row):
            if not await self.runner.arun(replay.prepare(self.ctx, turn, name)):
                row.skipped, row.config = _PRUNED, None
                return
            with _noting_errors(row):
                await self._graph_for(row, turn, name).ainvoke(turn.input, **self._arguments(turn))
            await self.runner.arun(replay.finish(self.ctx, row, name))

    def _graph_for(self, row: Replayed, turn: Turn, name: str) -> Any:
        store = PastStore(self.store, turn.started_at, name, row.overwritten)
        return self.graph.copy({"checkpointer": _Renamed(self.saver, name), "store": store, "cache": None})

    def _arguments(self, turn: Turn) -> dict[str, Any]:
        return {"config": replay.config_for(turn), "context": self.context(turn) if self.context else None}


@contextmanager
def _noting_errors(row: Replayed) -> Iterator[None]:
    """One turn that fails does not stop the others."""
    try:
        yield
    except Exception as error:
        row.error, row.changed = repr(error), True


class _Renamed(BaseCheckpointSaver[str]):
    """Saves under another thread id, so that the graph still sees the one that production gave it."""

    def __init__(self, saver: BaseCheckpointSaver[str], thread_id: str) -> None:
        super().__init__(serde=saver.serde)
        self._saver, self._thread_id = saver, thread_id

    def _at(self, config: Any) -> Any:
        return {**config, "configurable": {**config["configurable"], "thread_id": self._thread_id}}

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        return type(self)(self._saver.with_allowlist(extra_allowlist), self._thread_id)

    def get_next_version(self, current: str | None, channel: None = None) -> str:
        return self._saver.get_next_version(current, channel)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._saver.get_tuple(self._at(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._saver.aget_tuple(self._at(config))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return self._saver.list(self._at(config), **options)

    def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        return self._saver.alist(self._at(config), **options)

    def put(self, config: RunnableConfig, *rest: Any, **named: Any) -> RunnableConfig:
        return self._saver.put(self._at(config), *rest, **named)

    async def aput(self, config: RunnableConfig, *rest: Any, **named: Any) -> RunnableConfig:
        return await self._saver.aput(self._at(config), *rest, **named)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._saver.put_writes(self._at(config), writes, task_id, task_path)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._saver.aput_writes(self._at(config), writes, task_id, task_path)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._saver.get_delta_channel_history(config=self._at(config), channels=channels)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._saver.aget_delta_channel_history(config=self._at(config), channels=channels)
