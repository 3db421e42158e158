"""Where the node cache's entries live, and the store's items of format 1.

An item's *name* is its label path and key, without area or suffix.
"""

import re
from typing import NamedTuple

from langgraph_tigris._format import keys, names

STORE, STAMPS, CACHE = "store/", "stamps/", "cache/"
SUFFIX = ".item"
_PATH = 480
_FOLDED = "!!!"
_CLAIM = "claim"
_STAMP = re.compile(rf"([^.]+)\.({keys.SEQ})\.(0|{_CLAIM}|[0-9a-f]{{12}})")


def path(namespace: tuple[str, ...]) -> str:
    start, exact = under(namespace)
    return start if exact else f"{start}{names.digest('/'.join(map(names.label, namespace)))}/"


def under(namespace: tuple[str, ...]) -> tuple[str, bool]:
    """The start of every name in or below the namespace, and whether no other name starts so."""
    start = ""
    for label in map(names.label, namespace):
        if len(start) + len(label) >= _PATH:
            return start + _FOLDED, False
        start += f"{label}/"
    return start, True


def name(namespace: tuple[str, ...], item_key: str) -> str:
    return path(namespace) + names.label(item_key)


def parse_name(text: str) -> tuple[tuple[str, ...], str] | None:
    """The namespace and key, or None when only the item's body can tell."""
    labels = [label for label in map(names.parse_label, text.split("/")) if label is not None]
    return (tuple(labels[:-1]), labels[-1]) if len(labels) == text.count("/") + 1 else None


class Stamp(NamedTuple):
    """Says that version `seq` of an item lasts until `expiry`: infinity without a TTL, None for a sweep's claim."""

    name: str
    seq: str
    expiry: float | None

    @classmethod
    def parse(cls, text: str) -> "Stamp | None":
        if (match := _STAMP.fullmatch(text)) is None:
            return None
        expiry = None if match[3] == _CLAIM else float("inf") if match[3] == "0" else int(match[3], 16) / 1000
        return cls(match[1], match[2], expiry)
