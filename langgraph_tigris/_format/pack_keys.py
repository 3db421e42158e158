"""Where the store's logs and packs live. A *folder* here holds those of one namespace."""

import functools
import re
from typing import NamedTuple

from langgraph_tigris._format import keys, names, seqs
from langgraph_tigris._format.seqs import Seq

ITEMS = "items/"

_OWN = "!/"
_FOLDED = "!!!"
_PATH, _LABEL, _KEPT = 640, 72, 39
_NO_FLOOR = seqs.make(0)
_UNSAFE = re.compile(rb"[^1-9a-y]")
_ESCAPE = re.compile(rb"[0_z]([0-9a-f]{2})")
_NAME = re.compile(
    rf"(?:0-log\.({keys.SEQ})|1-pack\.({keys.SEQ})\.({keys.SEQ})\.([0-9a-f]{{6}})([0-9a-f]{{8}}))"
    r"\.([0-9a-f]{1,8})-([0-9a-f]{1,8})-([01])"
)


def sort_key(namespace: tuple[str, ...]) -> str:
    """Text that sorts as the namespaces do, so that `list_namespaces` can stop listing early."""
    return "".join(f"{_escape(label)}/" for label in namespace)


def _escape(label: str) -> str:
    def escape(unsafe: re.Match[bytes]) -> bytes:
        byte = unsafe[0][0]
        # The first character puts the escape where its byte sorts: before the digits, after them, or last.
        return b"%c%02x" % (b"0_z"[(byte > ord("9")) + (byte > ord("y"))], byte)

    return _UNSAFE.sub(escape, names.to_bytes(label)).decode()


def _segment(label: str) -> str:
    escaped = _escape(label[: _LABEL + 1])
    return escaped if len(escaped) <= _LABEL else f"{escaped[:_KEPT]}!{names.digest(label)}"


def under(prefix: str, namespace: tuple[str, ...]) -> tuple[str, bool]:
    """The start of every key in or below the namespace, and whether no other key starts so."""
    start = ""
    for segment in map(_segment, namespace):
        if len(start) + len(segment) >= _PATH:
            return prefix + ITEMS + start + _FOLDED, False
        start += f"{segment}/"
    return prefix + ITEMS + start, True


def folder(prefix: str, namespace: tuple[str, ...]) -> str:
    start, exact = under(prefix, namespace)
    return start + _OWN if exact else f"{start}{names.digest(sort_key(namespace))}/{_OWN}"


def parse_folder(prefix: str, text: str) -> tuple[str, ...] | None:
    """The namespace, or None when only a body can tell."""
    segments = text[len(prefix + ITEMS) :].split("/")[:-2]
    try:
        raw = (_ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), segment.encode()) for segment in segments)
        namespace = tuple(map(names.to_text, raw))
    except ValueError:
        return None
    return namespace if folder(prefix, namespace) == text else None


def lowest_after(prefix: str, text: str) -> str:
    """No namespace in this folder or a later one has a lower `sort_key`."""
    lowest = ""
    for segment in text[len(prefix + ITEMS) :].split("/"):
        if segment.startswith("!") or len(segment) >= _KEPT:
            return lowest + segment[:_KEPT].partition("!")[0]
        lowest += f"{segment}/"
    return lowest


class PackName(NamedTuple):
    """The last segment of the key of a log or a pack. Names sort so that a pack follows all that was merged into it."""

    # The highest among its entries, or among those of its inputs.
    seq: Seq
    # Whatever is at or below the floor, and is not in this pack, is dead. Empty for no floor.
    floor: Seq = seqs.NONE
    # 0 for a log. It orders the packs that have one seq and floor.
    generation: int = 0
    token: str = ""
    # Where the head and the directory end, so that one ranged GET gives either.
    head_end: int = 0
    directory_end: int = 0
    # It holds only puts that never expire, and at least one.
    is_plain: bool = False

    @property
    def stem(self) -> str:
        """The part that is known before the body is."""
        if not self.generation:
            return f"0-log.{self.seq}"
        return f"1-pack.{self.seq}.{self.floor or _NO_FLOOR}.{self.generation:06x}{self.token}"

    def __str__(self) -> str:
        return f"{self.stem}.{self.head_end:x}-{self.directory_end:x}-{self.is_plain:d}"


@functools.lru_cache(4096)
def parse_name(segment: str) -> PackName | None:
    if (match := _NAME.fullmatch(segment)) is None:
        return None
    floor = seqs.NONE if match[3] in (None, _NO_FLOOR) else Seq(match[3])
    start = PackName(Seq(match[1] or match[2]), floor, int(match[4] or "0", 16), match[5] or "")
    name = start._replace(head_end=int(match[6], 16), directory_end=int(match[7], 16), is_plain=match[8] == "1")
    return name if str(name) == segment and name.floor <= name.seq else None


def split(key: str) -> tuple[str, PackName] | None:
    start, own, segment = key.rpartition("/" + _OWN)
    return (start + own, name) if own and (name := parse_name(segment)) else None
