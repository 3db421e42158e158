"""Where overlays and snapshots keep what they need. A *level* is a prefix with threads and items of its own."""

import functools
import re
from typing import NamedTuple

from langgraph_tigris._format import pack_keys

# What an overlay or a snapshot sees of its source. The node cache, the locks and the records of forks are not shared.
SHARED = ("threads/", "index/", "recent/", "deleted/", pack_keys.ITEMS, "upgraded/")
PINS = "pins/"
# `rekey` keeps this object fresh while it runs. It is no pin, but whoever makes one, or deletes a thread, lists it.
REKEYING = PINS + "!rekeying"
# A later format puts an object that starts so if this release could not safely delete its objects.
LATER_FORMAT = PINS + "!format"
KEPT = "kept/"
# Under KEPT, so that the mark of a slow write is freed with the cuts that it concerns.
LATE = "late/"
# An empty object there says that the overlay has deleted its source's object of that key.
GONE = "gone/"
OVERLAID = "overlaid/"
FORKED = "forked/"
DEPTH = 4

_TIME = "[0-9a-f]{13}"
_OVERLAY = rf"{OVERLAID}([0-9a-f]{{8}})\.({_TIME})-?/"
_FORKS = re.compile(rf"(?:{_OVERLAY}|{FORKED}[^/]+\.[0-9a-f]{{8}}/)*")
_LAST_OVERLAY = re.compile(rf"(?<![^/]){_OVERLAY}$")
_PIN = re.compile(rf"([0-9a-f]{{8}})(?:\.({_TIME}))?")
_KEPT = re.compile(rf"(.*)!({_TIME})!({_TIME})")


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


class Pin(NamedTuple):
    """It makes its level keep every object that was there at the *cut*, in microseconds by the server's clock."""

    token: str
    cut: int

    def prefix(self, source: str, bare: bool = False) -> str:
        """Of the overlay. Nothing is ever stored under a `bare` one, so it shows the source as of the cut."""
        return f"{source}{OVERLAID}{self.token}.{self.cut:013x}{'-' if bare else ''}/"


def parse_pin(segment: str, modified: float) -> Pin | None:
    """A pin's own time is its cut, unless its key names an earlier one."""
    match = _PIN.fullmatch(segment)
    return Pin(match[1], int(match[2], 16) if match[2] else micros(modified)) if match else None


def source_of(prefix: str) -> tuple[str, Pin] | None:
    """None unless it is an overlay's prefix."""
    match = _LAST_OVERLAY.search(prefix)
    return (prefix[: match.start()], Pin(match[1], int(match[2], 16))) if match else None


@functools.lru_cache(256)
def root_of(prefix: str) -> str:
    """The prefix without the parts that forks have added."""
    starts = [0, *(at + 1 for at, char in enumerate(prefix) if char == "/")]
    return next(prefix[:at] for at in starts if _FORKS.fullmatch(prefix, at))


def level_of(root: str, key: str) -> str | None:
    """None for a key that no overlay shares."""
    match = _FORKS.match(key, len(root)) if key.startswith(root) else None
    return key[: match.end()] if match and key.startswith(SHARED, match.end()) else None


class Kept(NamedTuple):
    """An object that its level has deleted. The cuts from `created` to `until` still see it."""

    name: str
    created: int
    until: int

    def key(self, level: str) -> str:
        # The exclamation mark sorts before all else in a key, so kept objects are in the order of their names.
        return f"{level}{KEPT}{self.name}!{self.created:013x}!{self.until:013x}"

    def is_seen_at(self, cut: float) -> bool:
        return self.created <= cut <= self.until


def parse_kept(level: str, key: str) -> Kept | None:
    match = _KEPT.fullmatch(key, len(level + KEPT))
    return Kept(match[1], int(match[2], 16), int(match[3], 16)) if match else None
