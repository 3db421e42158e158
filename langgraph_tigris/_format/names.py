"""Users' text as key segments: collision-free, even on a case-blind file system."""

import base64
import hashlib
import re
from enum import Enum

from langgraph_tigris._format import limits

_UNSAFE = re.compile(rb"[^a-z0-9_-]")
_ESCAPE = re.compile(rb"!([0-9a-f]{2})")
_COMPLEMENT = bytes(range(255, -1, -1))
_SEGMENT = 200
_LABEL = 72


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def digest(text: str) -> str:
    return hashlib.sha256(to_bytes(text)).hexdigest()[:32]


def indexed(value: object) -> str:
    """The text that a value is indexed by, so that 7 finds "7" and b"ann" finds "ann"."""
    value = value.value if isinstance(value, Enum) else value
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes | bytearray) else str(value)


def _escape(data: bytes) -> str:
    return _UNSAFE.sub(lambda unsafe: b"!%02x" % unsafe[0][0], data).decode() or "!-"


def _unescape(segment: str) -> bytes:
    if segment == "!-":
        return b""
    return _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), segment.encode())


def label(text: str) -> str:
    """One short segment for text of any length."""
    if len(text) <= _LABEL and len(name := _escape(to_bytes(text))) <= _LABEL:
        return name
    return f"!!{digest(text)}"


def parse_label(segment: str) -> str | None:
    """The text, or None when the segment is a hash or not one of ours."""
    try:
        text = to_text(_unescape(segment))
    except ValueError:
        return None
    return text if label(text) == segment else None


def thread(thread_id: str) -> str:
    """A path that gives the id back: one segment, or a few for a long id."""
    data = to_bytes(thread_id)
    limits.check("The thread id", len(data), limits.THREAD_ID_BYTES)
    name = _escape(data)
    if len(name) <= _SEGMENT:
        return name
    name = "!!" + base64.b32encode(data).decode().rstrip("=").lower()
    return "!/".join(name[at : at + _SEGMENT] for at in range(0, len(name), _SEGMENT))


def parse_thread(path: str) -> str | None:
    try:
        if path.startswith("!!"):
            name = path[2:].replace("!/", "")
            thread_id = to_text(base64.b32decode(name + "=" * (-len(name) % 8), casefold=True))
        else:
            thread_id = to_text(_unescape(path))
        return thread_id if thread(thread_id) == path else None
    except ValueError:
        return None


def reverse(checkpoint_id: str) -> str:
    """Text that sorts the other way round. The final `z` puts an id after those that extend it."""
    data = to_bytes(checkpoint_id)
    limits.check("The checkpoint id", len(data), limits.CHECKPOINT_ID_BYTES)
    return data.translate(_COMPLEMENT).hex() + "z"


def parse_reversed(text: str) -> str | None:
    try:
        data = bytes.fromhex(text[:-1]).translate(_COMPLEMENT)
        return to_text(data) if len(data) <= limits.CHECKPOINT_ID_BYTES else None
    except ValueError:
        return None
