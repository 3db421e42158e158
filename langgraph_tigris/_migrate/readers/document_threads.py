"""The threads of LangGraph's MongoDB and Redis savers."""

from collections.abc import Iterable, Iterator
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple, writes_sort_key

from langgraph_tigris._checkpoints.config import config_of
from langgraph_tigris._errors import UnsupportedError
from langgraph_tigris._migrate.readers import documents
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._migrate.readers.threads import Threads

# RediSearch gives no more than this for one query.
_REDIS_RESULTS = 10_000


class MongoThreads(Threads):
    """MongoDBSaver, whose `list` would load every state just to give its id."""

    saver: Any

    def thread_ids(self) -> Iterator[str]:
        # One step along the index for each thread, since `distinct` fails past 16 MB of ids.
        find, after = self.saver.checkpoint_collection.find_one, {"$gte": ""}
        while found := find({"thread_id": after}, {"thread_id": True, "_id": False}, sort=[("thread_id", 1)]):
            yield found["thread_id"]
            after = {"$gt": found["thread_id"]}

    def _keys(self, thread_id: str) -> list[tuple[str, str]]:
        found = self.saver.checkpoint_collection.find({"thread_id": thread_id}, ["checkpoint_ns", "checkpoint_id"])
        return [(each["checkpoint_ns"], each["checkpoint_id"]) for each in found]

    def _get(self, thread_id: str, checkpoint_ns: str, checkpoint_id: str) -> CheckpointTuple | None:
        """It gives the writes in the server's order, and the other savers in the order that LangGraph applies them."""
        if (saved := super()._get(thread_id, checkpoint_ns, checkpoint_id)) is None:
            return None
        found = self.saver.writes_collection.find(config_of(thread_id, checkpoint_ns, checkpoint_id)["configurable"])
        ordered = sorted(found, key=lambda row: writes_sort_key(row.get("task_path", ""), row["task_id"], row["idx"]))
        loads = self.saver.serde.loads_typed
        writes = [(row["task_id"], row["channel"], loads((row["type"], row["value"]))) for row in ordered]
        return saved._replace(checkpoint=_with_text_versions(saved.checkpoint), pending_writes=writes)

    def _task_paths(self, thread_id: str) -> Iterable[Any]:
        fields = ["checkpoint_ns", "checkpoint_id", "task_id", "channel", "task_path"]
        found = self.saver.writes_collection.find({"thread_id": thread_id}, fields)
        return [[row.get(field, "") for field in fields] for row in found]


def _with_text_versions(checkpoint: Any) -> Any:
    """MongoDBSaver counts in numbers and the other savers in text, and a thread that mixes the two cannot run."""

    def text(versions: dict[str, Any]) -> dict[str, Any]:
        return {channel: f"{each:032}.0" if isinstance(each, int) else each for channel, each in versions.items()}

    if not isinstance(checkpoint, dict):
        return checkpoint
    seen = {node: text(versions) for node, versions in checkpoint["versions_seen"].items()}
    return checkpoint | {"channel_versions": text(checkpoint["channel_versions"]), "versions_seen": seen}


class RedisThreads(Threads):
    """RedisSaver, whose `list` stops at a limit without saying so."""

    saver: Any

    def thread_ids(self) -> Iterator[str]:
        client = self.saver._redis
        names = documents.redis_documents(client, self.saver._checkpoint_prefix)
        found = (client.json().get(name, "$.thread_id") for name in names)
        yield from dict.fromkeys(thread_id for matches in found for thread_id in matches or ())

    def _keys(self, thread_id: str) -> list[tuple[str, str]]:
        listed = self.saver.list({"configurable": {"thread_id": thread_id}}, limit=_REDIS_RESULTS)
        configs = [saved.config["configurable"] for saved in listed]
        if len(configs) >= _REDIS_RESULTS:
            raise UnsupportedError(f"Thread {thread_id!r} has more checkpoints than Redis lists. Prune it first.")
        # The index ignores case.
        return [(each["checkpoint_ns"], each["checkpoint_id"]) for each in configs if each["thread_id"] == thread_id]

    def _get(self, thread_id: str, checkpoint_ns: str, checkpoint_id: str) -> CheckpointTuple | None:
        if (saved := super()._get(thread_id, checkpoint_ns, checkpoint_id)) is None:
            return None
        # The saver adds both. The Sends are in a channel too, except in the layouts before version 4.
        added = ("type", "pending_sends") if saved.checkpoint["v"] >= 4 else ("type",)
        checkpoint: Any = {field: value for field, value in saved.checkpoint.items() if field not in added}
        return saved._replace(checkpoint=checkpoint)

    def put(self, thread_id: str, carried: CarriedCheckpoint, previous: CarriedCheckpoint | None) -> None:
        """The checkpoint goes first, since its put marks it as having no writes."""
        self.saver.put(*carried.put_arguments(thread_id, previous))
        self._put_writes(thread_id, carried)
