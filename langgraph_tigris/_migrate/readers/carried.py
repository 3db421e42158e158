"""One checkpoint on its way, and how to tell that it arrived."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import xxhash
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris._format import beta
from langgraph_tigris._format.opaque import Extension, Foreign

_ANY_VALUE = JsonPlusSerializer(pickle_fallback=True)


class CarriedCheckpoint(NamedTuple):
    saved: CheckpointTuple
    # By task id and channel. They fix the order of the writes, and `pending_writes` lacks them.
    task_paths: Mapping[tuple[str, str], str]

    @property
    def key(self) -> tuple[str, str]:
        return self.saved.config["configurable"].get("checkpoint_ns", ""), self.saved.checkpoint["id"]

    @property
    def parent_id(self) -> str | None:
        parent_id = self.saved.parent_config and self.saved.parent_config["configurable"].get("checkpoint_id")
        return str(parent_id) if parent_id else None

    @property
    def saved_at(self) -> float | None:
        try:
            return seconds(self.saved.checkpoint["ts"])
        except (KeyError, ValueError, AttributeError):
            return None

    def calls(self) -> Iterator[tuple[list[tuple[str, Any]], str, str]]:
        """The arguments of the put_writes calls that give these pending writes again."""
        grouped: dict[tuple[str, str | None], list[tuple[str, Any]]] = {}
        for task_id, channel, value in self.saved.pending_writes or ():
            grouped.setdefault((task_id, channel if channel in WRITES_IDX_MAP else None), []).append((channel, value))
        for (task_id, _), writes in grouped.items():
            yield writes, task_id, self.task_paths.get((task_id, writes[0][0]), "")

    def put_arguments(self, thread_id: str, previous: "CarriedCheckpoint | None") -> tuple[Any, Any, Any, Any]:
        """Those of the put that gives this checkpoint again. What it shares with its parent is not new."""
        checkpoint, checkpoint_ns = self.saved.checkpoint, self.key[0]
        parent = previous.saved.checkpoint if previous and previous.key == (checkpoint_ns, self.parent_id) else None
        new_versions = {
            channel: version
            for channel, version in checkpoint["channel_versions"].items()
            if channel in checkpoint["channel_values"]
            and not (
                parent and channel in parent["channel_values"] and parent["channel_versions"].get(channel) == version
            )
        }
        config = {"thread_id": thread_id, "checkpoint_ns": checkpoint_ns, "checkpoint_id": self.parent_id}
        return {"configurable": config}, checkpoint, self.saved.metadata, new_versions

    def digest(self) -> bytes:
        checkpoint, metadata = dict(self.saved.checkpoint), self.saved.metadata
        # Savers that store values by version repeat a snapshot until its channel is next written.
        counters = metadata.get("counters_since_delta_snapshot") or {}
        values = self.saved.checkpoint["channel_values"]
        checkpoint["channel_values"] = {
            channel: value
            for channel, value in values.items()
            if not (channel in counters and beta.is_delta_snapshot(value))
        }
        # PostgresSaver drops the "writes" that old releases of LangGraph put in the metadata.
        kept = {field: value for field, value in metadata.items() if field != "writes"}
        return fingerprint([checkpoint, kept, self.parent_id, self.saved.pending_writes or []])


def seconds(moment: datetime | str | float) -> float:
    """SQLite gives text, in UTC without saying so."""
    if isinstance(moment, int | float):
        return moment
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def ranked_paths(saved: CheckpointTuple) -> dict[tuple[str, str], str]:
    """Stand-ins that keep the order, for a saver that does not tell its task paths."""
    tasks = list(dict.fromkeys(task_id for task_id, _, _ in saved.pending_writes or ()))
    ranks = {} if tasks == sorted(tasks) else {task_id: f"{rank:08}" for rank, task_id in enumerate(tasks)}
    return {(task_id, channel): ranks.get(task_id, "") for task_id, channel, _ in saved.pending_writes or ()}


def fingerprint(value: Any) -> bytes:
    """Blind to what JSON columns change: the order of keys, tuples for lists, and 1 for 1.0."""
    return xxhash.xxh3_128_digest(_canonical(value))


def _canonical(value: Any) -> bytes:
    """The commonest types come first, since a migration spends much of its time here."""
    if type(value) is str:
        kind, data = b"'", value.encode(errors="surrogatepass")
    elif isinstance(value, (Extension, Foreign)):
        kind, data = b"(", value.data
    elif value is None or isinstance(value, bool):
        kind, data = b"?", repr(value).encode()
    elif isinstance(value, (list, tuple)):
        kind, data = b"[", b"".join(map(_canonical, value))
    elif isinstance(value, (int, float)):
        number = Decimal(repr(value))
        kind, data = b"#", str(int(number) if number.is_finite() and number == int(number) else number).encode()
    elif isinstance(value, Mapping):
        kind, data = b"{", b"".join(sorted(_canonical(key) + _canonical(each) for key, each in value.items()))
    elif isinstance(value, (set, frozenset)):
        kind, data = b"<", b"".join(sorted(map(_canonical, value)))
    else:
        name, data = _ANY_VALUE.dumps_typed(value)
        kind = name.encode()
    return b"%b%d:%b" % (kind, len(data), data)
