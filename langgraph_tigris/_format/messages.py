"""Who said what in a chat message, whichever of LangGraph's forms it has: an object, a dict, a pair or a string."""

import json
from typing import Any, NamedTuple

from langgraph_tigris._format import beta
from langgraph_tigris._format.opaque import Extension
from langgraph_tigris._format.plain import TYPE, plain

CHANNEL = "messages"
REMOVAL = "remove"
_OVERWRITE = "__overwrite__"
_ROLES = {"user": "human", "assistant": "ai"}


class ToolCall(NamedTuple):
    name: str
    args: Any
    id: str | None


class Said(NamedTuple):
    role: str
    text: str
    id: str | None = None
    name: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None

    @property
    def words(self) -> str:
        """The text, and a line for each tool call."""
        calls = [f"calls {call.name}({json.dumps(call.args, ensure_ascii=False)})" for call in self.tool_calls]
        return "\n".join(filter(None, [self.text, *calls]))


def members(value: Any) -> list[Any]:
    """The messages in a value of the channel, or in an update of it."""
    if beta.is_delta_snapshot(value) or type(value).__name__ == "Overwrite":
        return members(value.value)
    if isinstance(value, dict) and _OVERWRITE in value:
        return members(value[_OVERWRITE])
    if isinstance(value, Extension) and isinstance(data := plain(value), dict) and data.get(TYPE) == "Overwrite":
        return members(data.get("value"))
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def is_message(data: Any) -> bool:
    """Of plain data, in any channel."""
    return isinstance(data, dict) and "content" in data and ("type" in data or "role" in data)


def said(message: Any) -> Said:
    data = plain(message)
    if isinstance(data, str):
        return Said("human", data)
    if isinstance(data, list) and len(data) == 2 and isinstance(data[0], str):
        data = {"role": data[0], "content": data[1]}
    if not (isinstance(data, dict) and "content" in data):
        return Said("other", json.dumps(data, ensure_ascii=False))
    role, calls = str(data.get("role") or data.get("type")), data.get("tool_calls")
    return Said(
        role=_ROLES.get(role, role),
        text=_text(data["content"]),
        id=_optional(data.get("id")),
        name=_optional(data.get("name")),
        tool_calls=tuple(map(_tool_call, calls)) if isinstance(calls, list) else (),
        tool_call_id=_optional(data.get("tool_call_id")),
    )


def _optional(value: object) -> str | None:
    return None if value is None else str(value)


def _text(content: Any) -> str:
    blocks = content if isinstance(content, list) else [content]
    texts = (block.get("text") or f"<{block.get('type')}>" if isinstance(block, dict) else block for block in blocks)
    return "\n".join(str(text) for text in texts if text)


def _tool_call(call: Any) -> ToolCall:
    if not isinstance(call, dict):
        return ToolCall("", call, None)
    # OpenAI's own dicts keep the name and the arguments one level down.
    function = call["function"] if isinstance(call.get("function"), dict) else call
    args = function.get("args", function.get("arguments"))
    return ToolCall(str(function.get("name")), args, _optional(call.get("id")))
