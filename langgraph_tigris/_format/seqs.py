"""The *seq* that orders objects: 14 hex digits of microseconds, and then 8 random ones.

Under a fence, the last five are the fence's own. They are the object's *stamp*. The three before them can hold a
*mark*, by which a run's last manifest releases its ticket.
"""

import re
from typing import NewType

Seq = NewType("Seq", str)

PATTERN = "[0-9a-f]{22}"
# Sorts before every seq. It stands for "no fence", "no manifest" and the like.
NONE = Seq("")
LENGTH = 22
_TIME, MARK_DIGITS, _STAMP = 14, 3, 5
_REVERSED = str.maketrans("0123456789abcdef", "fedcba9876543210")
_AT_THE_END = re.compile(f"[./]({PATTERN})")


def make(micros: int, random: int = 0) -> Seq:
    return Seq(f"{micros:014x}{random:08x}")


def micros(seq: Seq) -> int:
    return int(seq[:_TIME] or "0", 16)


def seconds(seq: Seq) -> float:
    return micros(seq) / 1e6


def at(time: float, like: Seq = NONE) -> Seq:
    """The seq of that time, with the random digits of another."""
    return make(max(0, round(time * 1e6)), int(token(like) or "0", 16))


def just_after(other: Seq, like: Seq) -> Seq:
    return make(micros(other) + 1, int(token(like), 16))


def token(seq: Seq) -> str:
    """The random digits."""
    return seq[_TIME:]


def reverse(seq: str) -> Seq:
    """For keys in which the newest sorts first. It is its own inverse."""
    return Seq(seq.translate(_REVERSED))


def of_key(key: str) -> Seq:
    """The seq that the key ends in, or NONE."""
    match = _AT_THE_END.fullmatch(key[-LENGTH - 1 :])
    return Seq(match[1]) if match else NONE


def stamped(seq: Seq, fence: Seq) -> Seq:
    return Seq(seq[:-_STAMP] + fence[-_STAMP:]) if seq and fence else seq


def is_stamped(seq_or_key: str, fence: Seq) -> bool:
    return seq_or_key.endswith(fence[-_STAMP:])


def unstamped(seq: Seq) -> str:
    """What a copy or a restore leaves as it was."""
    return seq[:-_STAMP]


def mark(seq: Seq) -> str:
    return seq[_TIME:-_STAMP]


def marked(seq: Seq, digits: str) -> Seq:
    return Seq(seq[:_TIME] + digits + seq[-_STAMP:])


def unmarked(seq: Seq, digits: str) -> Seq:
    """With any mark but that one."""
    return marked(seq, digits.translate(_REVERSED)) if mark(seq) == digits else seq
