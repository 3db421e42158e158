"""Taking turns at a chore, so that a hundred pods do not all do it.

A *turn* is an empty object that sorts before an area's notes, `!{chore}.{time}.{cursor}`. It asks the others to leave
the chore alone until that time. It only saves work: any number of processes may safely do one chore at once.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from langgraph_tigris._io.notes import DAY
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import delete, one

_TURN = re.compile(r"!([a-z0-9-]+)\.([0-9a-f]{10})\.([0-9a-f]*)")
_MINUTE = 60


class Chore(NamedTuple):
    name: str
    # It does a bounded share from a cursor on. It gives the cursor of the next share, or None if nothing is left.
    share: Callable[[str], Op[str | None]]
    # How long all processes leave it alone once nothing is left.
    rest: float = 0


class _Turn(NamedTuple):
    chore: str
    until: int
    cursor: str

    def key(self, folder: str) -> str:
        return f"{folder}!{self.chore}.{self.until:010x}.{self.cursor}"


def take_a_turn(chore: Chore, folder: str, listed: list[str], now: float) -> Op[bool]:
    """Do a share, unless it is someone else's turn or the chore rests. Gives whether more is left."""
    matches = (_TURN.fullmatch(key, len(folder)) for key in listed)
    turns = [_Turn(match[1], int(match[2], 16), match[3]) for match in matches if match]
    earlier = [turn for turn in turns if turn.chore == chore.name]
    if any(turn.until > now for turn in earlier):
        return False
    # First, so that a key which may not delete adds nothing. The very old are those of a `ttl` that has changed.
    yield from delete(turn.key(folder) for turn in turns if turn in earlier or turn.until < now - DAY)
    # Those who come in the same minute ask for the same key.
    ours = _Turn(chore.name, (int(now) // _MINUTE + 2) * _MINUTE, max(earlier).cursor if earlier else "")
    if (yield from one(Put(ours.key(folder), if_absent=True))) is None:
        return False
    cursor = yield from chore.share(ours.cursor)
    following = _Turn(chore.name, int(now) if cursor is not None else int(now + chore.rest), cursor or "")
    if following == ours:
        return False
    if cursor or (cursor is None and chore.rest):
        yield [Put(following.key(folder))]
    yield from delete([ours.key(folder)])
    return cursor is not None
