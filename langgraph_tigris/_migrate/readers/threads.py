"""Reading and writing the threads of each kind of saver. Each yields a thread's checkpoints oldest first."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, cast

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_tigris._checkpoints.config import config_of
from langgraph_tigris._errors import ConflictError, UnsupportedError
from langgraph_tigris._format.opaque import NEEDS_SERDE
from langgraph_tigris._migrate.readers import layouts
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint, ranked_paths
from langgraph_tigris._migrate.readers.sql import Database


class ThreadReader(ABC):
    saver: BaseCheckpointSaver[Any]

    @abstractmethod
    def thread_ids(self) -> Iterator[str]: ...

    @abstractmethod
    def checkpoints(self, thread_id: str) -> Iterator[CarriedCheckpoint]: ...

    def has(self, thread_id: str) -> bool:
        return next(self.checkpoints(thread_id), None) is not None


class Threads(ThreadReader):
    """Any saver, through LangGraph's interface alone."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self.saver = saver

    def thread_ids(self) -> Iterator[str]:
        yield from dict.fromkeys(saved.config["configurable"]["thread_id"] for saved in self.saver.list(None))

    def has(self, thread_id: str) -> bool:
        return bool(self._keys(thread_id))

    def checkpoints(self, thread_id: str) -> Iterator[CarriedCheckpoint]:
        task_paths: defaultdict[tuple[str, str], dict[tuple[str, str], str]] = defaultdict(dict)
        for checkpoint_ns, checkpoint_id, task_id, channel, path in self._task_paths(thread_id):
            task_paths[checkpoint_ns, checkpoint_id][str(task_id), channel] = path
        # Ids first, since a long thread's states do not fit in memory together.
        for checkpoint_ns, checkpoint_id in sorted(self._keys(thread_id)):
            try:
                saved = self._get(thread_id, checkpoint_ns, checkpoint_id)
            except TypeError as error:
                # A saver that unpacks the checkpoint itself trips over one that we carry as bytes.
                if not layouts.is_carrying(self.saver.serde):
                    raise
                raise UnsupportedError(NEEDS_SERDE) from error
            if saved is None:
                raise ConflictError(f"Thread {thread_id!r} was pruned or deleted as it was read. Run this again.")
            checkpoint = layouts.opened(saved.checkpoint, self.saver.serde)
            saved = saved._replace(checkpoint=checkpoint, metadata=saved.metadata or {})
            paths = task_paths.pop((checkpoint_ns, checkpoint_id), {})
            # A running graph may have added writes since we asked.
            is_whole = all((task_id, channel) in paths for task_id, channel, _ in saved.pending_writes or ())
            yield CarriedCheckpoint(saved, paths if is_whole else ranked_paths(saved))

    def _get(self, thread_id: str, checkpoint_ns: str, checkpoint_id: str) -> CheckpointTuple | None:
        return self.saver.get_tuple(config_of(thread_id, checkpoint_ns, checkpoint_id))

    def _keys(self, thread_id: str) -> list[tuple[str, str]]:
        configs = (
            saved.config["configurable"] for saved in self.saver.list({"configurable": {"thread_id": thread_id}})
        )
        return [(config.get("checkpoint_ns", ""), config["checkpoint_id"]) for config in configs]

    def _task_paths(self, thread_id: str) -> Iterable[Any]:
        """Rows of namespace, checkpoint id, task id, channel and path."""
        if isinstance(self.saver, InMemorySaver):
            stored: Any = self.saver.writes
            for key in self._keys(thread_id):
                for task_id, channel, _, path in list(stored.get((thread_id, *key), {}).values()):
                    yield *key, task_id, channel, path

    def put(self, thread_id: str, carried: CarriedCheckpoint, previous: CarriedCheckpoint | None) -> None:
        """The writes go first, so that a checkpoint that is there is there whole."""
        self._put_writes(thread_id, carried)
        self.saver.put(*carried.put_arguments(thread_id, previous))

    def _put_writes(self, thread_id: str, carried: CarriedCheckpoint) -> None:
        for call in carried.calls():
            self.saver.put_writes(config_of(thread_id, *carried.key), *call)

    def delete(self, thread_id: str) -> None:
        self.saver.delete_thread(thread_id)


class DatabaseThreads(Threads):
    """PostgresSaver and SqliteSaver, whose `list` would load every state just to give its id."""

    def __init__(self, saver: BaseCheckpointSaver[Any], database: Database, is_source: bool) -> None:
        self.database, self.clause = database, ""
        if is_source:
            saver, self.clause = layouts.as_today(saver, database)
        elif database.kind == "postgres":
            database.check_encoding()
        else:
            # It makes its tables at its own first query, and ours come before that.
            with cast(Any, saver).cursor():
                pass
        super().__init__(saver)
        self.empty = is_source and not database.columns("checkpoints")

    def thread_ids(self) -> Iterator[str]:
        for (thread_id,) in () if self.empty else self.database.pages("checkpoints", ["thread_id"]):
            yield str(thread_id)

    def _keys(self, thread_id: str) -> list[tuple[str, str]]:
        query = f"{self.clause}select checkpoint_ns, cast(checkpoint_id as text) from checkpoints where thread_id = ?"
        return [] if self.empty else self.database.rows(query, thread_id)

    def sizes(self, thread_id: str) -> tuple[list[Any], list[Any]]:
        """A row for each checkpoint and each write, without the state. Only special writes are changed in place."""
        if self.empty:
            return [], []
        lengths, table, value = "length(checkpoint), length(metadata)", "writes", "hex(value)"
        if self.database.kind == "postgres":
            lengths, table, value = "md5(checkpoint::text || metadata::text)", "checkpoint_writes", "md5(blob)"
        queries = (
            f"{lengths} from checkpoints",
            f"task_id, idx, case when idx < 0 then {value} end from {table}",
        )
        start = f"{self.clause}select checkpoint_ns, cast(checkpoint_id as text)"
        rows = (self.database.rows(f"{start}, {rest} where thread_id = ?", thread_id) for rest in queries)
        first, second = (sorted(each, key=repr) for each in rows)
        return first, second

    def _task_paths(self, thread_id: str) -> Iterable[Any]:
        table = "checkpoint_writes" if self.database.kind == "postgres" else "writes"
        if self.empty or not getattr(self.saver, "_has_task_path", True):
            return []
        columns = "checkpoint_ns, cast(checkpoint_id as text), task_id, channel, task_path"
        return self.database.rows(f"{self.clause}select {columns} from {table} where thread_id = ?", thread_id)
