"""Notes that say where there will be garbage, and when. `_retention/upkeep.py` acts on them.

A note is an empty object, `due/{area}{time}/{name}!{kind}`. It is a hint: whoever acts on it judges its subject afresh.
"""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from langgraph_tigris._format import items, pack_keys
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put

DUE = "due/"
THREADS, ITEMS, CACHE = AREAS = ("threads/", pack_keys.ITEMS, items.CACHE)
# A LOOK names its subject. A SCAN is for what an erasure left, which must not be named. It goes on after its name.
LOOK, SCAN = "look", "scan"
DAY = 86400
_LONGEST = 1 << 35
_NOTE = re.compile(rf"([0-9a-f]{{10}})/(.*)!({LOOK}|{SCAN})")


class Note(NamedTuple):
    area: str
    time: int
    # What follows the area in the key of a cache entry, or in the folder of a thread or a namespace.
    name: str
    kind: str = LOOK

    def key(self, ctx: Context) -> str:
        return f"{folder(ctx, self.area)}{self.time:010x}/{self.name}!{self.kind}"

    def subject(self, ctx: Context) -> str:
        return ctx.keys.prefix + self.area + self.name


def folder(ctx: Context, area: str) -> str:
    return ctx.keys.prefix + DUE + area


def parse(ctx: Context, area: str, key: str) -> Note | None:
    match = _NOTE.fullmatch(key, len(folder(ctx, area)))
    return Note(area, int(match[1], 16), match[2], match[3]) if match else None


def time_in(now: float, seconds: float) -> int:
    """Later than asked by up to a quarter, or a day, so that the many writes to one subject share a few notes."""
    seconds = min(seconds, _LONGEST)
    step = 1 << (int(min(max(64, seconds / 4), DAY)).bit_length() - 1)
    return (math.floor((now + seconds) / step) + 1) * step


def leave(ctx: Context, area: str, subject: str, seconds: float = GRACE_SECONDS) -> Op[None]:
    """Have that thread, namespace or cache entry looked at once so many seconds have passed.

    Call it before hiding anything, for a crash, and again afterwards, for a freeze that outlasts the first note. The
    second call most often sends nothing.
    """
    name = subject.removeprefix(ctx.keys.prefix + area)
    key = Note(area, time_in(ctx.clock(), seconds), name).key(ctx)
    if not ctx.cache.get(key):
        yield [Put(key)]
        ctx.cache.set(key, True)


def leave_nameless(ctx: Context, area: str, seconds: float) -> Op[None]:
    """A scan lists the whole area, so the erasures of a day share one."""
    time = (math.floor((ctx.clock() + seconds) / DAY) + 1) * DAY
    yield [Put(Note(area, time, "", SCAN).key(ctx))]


def naming(ctx: Context, area: str, is_wanted: Callable[[str], bool]) -> Callable[[str], bool]:
    """A test for the keys of the notes whose subjects are wanted."""

    def matches(key: str) -> bool:
        note = parse(ctx, area, key)
        return note is not None and bool(note.name) and is_wanted(note.subject(ctx))

    return matches
