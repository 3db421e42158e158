"""Reading the tables and values of LangGraph's older releases with today's savers, without altering them."""

import base64
import copy
import json
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import TASKS

from langgraph_tigris._errors import UnsupportedError
from langgraph_tigris._format.opaque import NEEDS_SERDE, Foreign, OpaqueSerializer
from langgraph_tigris._migrate.readers.sql import Database

_SEND = b'"type": "constructor", "id": ["langgraph", "%s", "Send"]'
# Each of these takes a table's name for one query, and adds the columns that today's table has.
_TASK_PATHS = "checkpoint_writes as not materialized (select *, ''::text as task_path from checkpoint_writes)"
# ShallowPostgresSaver keeps one checkpoint, and the writes of that one and its parent. The parent's hold the Sends.
_SHALLOW = """
checkpoints as not materialized (
    select *, checkpoint ->> 'id' as checkpoint_id, (
        select max(w.checkpoint_id collate "C") from checkpoint_writes w
        where (w.thread_id, w.checkpoint_ns) = (c.thread_id, c.checkpoint_ns)
            and w.checkpoint_id collate "C" < c.checkpoint ->> 'id'
    ) as parent_checkpoint_id
    from checkpoints c
),
checkpoint_blobs as not materialized (
    select b.*, c.checkpoint -> 'channel_versions' ->> b.channel as version
    from checkpoint_blobs b join checkpoints c using (thread_id, checkpoint_ns)
)"""


def as_today(saver: Any, database: Database) -> tuple[Any, str]:
    """A saver that reads the tables as they are, and the WITH clause that our own queries need for that."""
    database.check_encoding()
    saver, columns = copy.copy(saver), database.columns("checkpoints")
    if columns and not columns >= {"thread_id", "checkpoint_ns", "checkpoint", "metadata"}:
        raise UnsupportedError(
            f"The table `checkpoints` has the columns {', '.join(sorted(columns))}. It is another program's, or from "
            "before LangGraph 0.2, whose checkpoints today's LangGraph cannot read."
        )
    if database.kind == "sqlite":
        # Or its first read would create and alter tables.
        saver.is_setup = True
        saver._has_task_path = "task_path" in database.columns("writes")
        return saver, ""
    views = [] if "task_path" in database.columns("checkpoint_writes") else [_TASK_PATHS]
    views += [] if "checkpoint_id" in columns else [_SHALLOW]
    clause = f"with {', '.join(views)} " if views else ""
    saver.SELECT_SQL = clause + saver.SELECT_SQL
    saver.SELECT_PENDING_SENDS_SQL = clause + saver.SELECT_PENDING_SENDS_SQL
    return saver, clause


class CarryingSerializer(OpaqueSerializer):
    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, content = data
        if kind == "json":
            # Under its old name a Send now loads as a dict, and LangGraph drops the task. Text cannot match, since
            # its quotes are escaped.
            content = bytes(content).replace(_SEND % b"constants", _SEND % b"types")
        return super().loads_typed((kind, content))

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        # PostgresSaver gathers an old checkpoint's Sends into a list, and each of them may be JSON.
        if isinstance(obj, list) and obj and all(map(_is_json, obj)):
            return "json", b"[" + b",".join(each.data for each in obj) + b"]"
        return super().dumps_typed(obj)


def opened(checkpoint: Any, serde: SerializerProtocol) -> Any:
    """The checkpoint as the dict that today's LangGraph expects. Values that were JSON stay JSON."""
    if _is_json(checkpoint):
        # SqliteSaver 1.0 stored the whole checkpoint as one JSON text.
        checkpoint = json.loads(checkpoint.data)
        values = checkpoint["channel_values"]
        values.update({channel: _as_json(value) for channel, value in values.items()})
        if sends := checkpoint.pop("pending_sends", None):
            _set_sends(checkpoint, _as_json(sends))
    if not isinstance(checkpoint, dict):
        raise UnsupportedError(NEEDS_SERDE)
    match checkpoint.get("pending_sends"):
        # PostgresSaver 1.0 stored them as a type and base64, which LangGraph would now take for two Sends.
        case [str(kind), str(encoded)]:
            del checkpoint["pending_sends"]
            if (data := base64.b64decode(encoded)) != b"[]":
                _set_sends(checkpoint, serde.loads_typed((kind, data)))
    return checkpoint


def _set_sends(checkpoint: dict[str, Any], sends: Any) -> None:
    checkpoint["channel_values"][TASKS] = sends
    checkpoint["channel_versions"][TASKS] = max(checkpoint["channel_versions"].values())


def _as_json(value: Any) -> Foreign:
    return Foreign("json", json.dumps(value).encode())


def _is_json(value: Any) -> bool:
    return isinstance(value, Foreign) and value.type == "json"


def carrying(serde: SerializerProtocol) -> SerializerProtocol | None:
    """One that carries values as the bytes they are, if this one writes LangGraph's own MessagePack.

    Loading a value could run its type, and under an allowlist would turn an object into a dict.
    """
    if type(serde) is EncryptedSerializer:
        inner = carrying(serde.serde)
        return inner and EncryptedSerializer(serde.cipher, inner)
    usual = type(serde) is JsonPlusSerializer and not serde.pickle_fallback
    return CarryingSerializer() if usual or isinstance(serde, OpaqueSerializer) else None


def is_carrying(serde: SerializerProtocol) -> bool:
    return isinstance(serde.serde if type(serde) is EncryptedSerializer else serde, OpaqueSerializer)
