"""What `update_thread` keeps: the thread's *record*, as immutable versions at the top of its root namespace.

Each version holds the whole record, and each key in it has the seq of its last change. So any versions merge, in any
order, and one that a later version includes can be deleted.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import activity, keys, limits, names, seqs
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.seqs import Seq

VERSION = "!meta"
# An empty object beside a version. Its key has the record's indexed values, so that a run need not read the record.
INDEXED = "!indexed"
_NAME = re.compile(rf"({VERSION}|{INDEXED})((?:\.[0-9a-f]{{28}})*)\.({keys.SEQ})")
# A removal is remembered for this long, so that a slow update of another key cannot undo it.
_REMOVAL_SECONDS = 86400
_DEPTH = 20


class Change(NamedTuple):
    seq: Seq
    # None for a key that was removed.
    value: Any
    is_indexed: bool


Record = dict[str, Change]


class Name(NamedTuple):
    kind: str
    values: tuple[str, ...]
    seq: Seq


def parse(segment: str) -> Name | None:
    match = _NAME.fullmatch(segment)
    return Name(match[1], tuple(match[2].split(".")[1:]), Seq(match[3])) if match else None


def version_key(thread: str, seq: Seq) -> str:
    return f"{keys.namespace(thread, '')}{VERSION}.{seq}"


def indexed_keys(thread: str, seq: Seq, record: Record) -> list[str]:
    values = indexed_values(record)
    groups = activity.activities(seq, activity.WRITTEN, "", values) if values else []
    return [keys.namespace(thread, "") + ".".join((INDEXED, *group.values, seq)) for group in groups]


def tags_of(field: str, value: Any) -> list[Tag]:
    return [Tag.of(field, each) for each in (value if isinstance(value, list) else [value]) if each is not None]


def indexed_values(record: Record) -> set[str]:
    """A field without a value gets one of zeros, so that the thread does not inherit what the field had before."""
    values: set[str] = set()
    for field, change in record.items():
        if change.is_indexed:
            digests = [tag.digest for tag in tags_of(field, change.value)] or ["0" * 32]
            values.update(activity.value_hash(names.label(field), digest) for digest in digests)
    return values


def merged(records: Iterable[Record]) -> Record:
    latest: Record = {}
    for record in records:
        for key, change in record.items():
            if key not in latest or change.seq > latest[key].seq:
                latest[key] = change
    newest = max((seqs.seconds(change.seq) for change in latest.values()), default=0)
    return {
        key: change
        for key, change in latest.items()
        if change.value is not None or change.is_indexed or newest - seqs.seconds(change.seq) < _REMOVAL_SECONDS
    }


def visible(record: Record) -> dict[str, Any]:
    return {key: change.value for key, change in record.items() if change.value is not None}


def to_json(value: object) -> bytes:
    return names.to_bytes(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def from_json(data: bytes) -> Record:
    return {key: Change(*change) for key, change in json.loads(names.to_text(data)).items()}


def checked(changes: object) -> dict[str, Any]:
    """A copy of the changes, which must come back from JSON as they are."""
    if not isinstance(changes, Mapping):
        raise InvalidArgumentError(f"changes must be a dict, not {type(changes).__name__}.")
    limits.check_depth("changes", changes, _DEPTH)
    copy = {}
    for key, value in changes.items():
        if not isinstance(key, str):
            raise InvalidArgumentError(f"The keys of changes must be strings, not {type(key).__name__}.")
        with suppress(TypeError, ValueError):
            copy[key] = json.loads(json.dumps(value, allow_nan=False))
        if key not in copy or copy[key] != value:
            raise InvalidArgumentError(
                f"The value of {key!r} is not JSON. Use strings, finite numbers, booleans, lists, and dicts with "
                "string keys."
            )
    return copy
