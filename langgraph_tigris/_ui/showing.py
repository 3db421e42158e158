"""Values as the text of a page. Nothing here makes markup, so the templates escape it all."""

import json
import re
import shlex
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import xxhash

from langgraph_tigris._format import messages, names
from langgraph_tigris._format.plain import payload, plain
from langgraph_tigris._reports import Step, Turn
from langgraph_tigris._ui.visit import Visit

# A step that took no time still gets a mark.
_THINNEST = 2
_WORD = r"\w+|\W"
# The share of words, spaces and marks that two answers have in common when one is an edit of the other.
_ALIKE = 0.6


class Clip(NamedTuple):
    """`link` leads to the whole, if `text` is only its start."""

    text: str
    link: str | None = None
    size: int = 0


class Clips:
    """The long texts of one page, each under a name that the same page gives it again."""

    def __init__(self, visit: Visit) -> None:
        self._visit, self.wholes = visit, dict[str, str]()

    def of(self, text: str, most: int) -> Clip:
        # Short lines fill a screen too.
        start = "\n".join(text[:most].split("\n")[: most // 40])
        return Clip(text) if start == text else Clip(start, self.link(text), len(text))

    def link(self, text: str) -> str:
        name = xxhash.xxh3_128_hexdigest(names.to_bytes(text))
        self.wholes[name] = text
        return self._visit.again(whole=name)


def as_text(value: Any, indent: int | None = 2) -> str:
    data = plain(value)
    return data if isinstance(data, str) else json.dumps(data, indent=indent, ensure_ascii=False)


def brief(value: Any, most: int = 160) -> str:
    """For one line. Of a dict, the values say more than the braces."""
    data = plain(value)
    if isinstance(data, dict) and data:
        data = " · ".join(f"{name}: {as_text(each, None)[:most]}" for name, each in data.items())
    text = as_text(data, None)
    return text if len(text) <= most else text[: most - 1] + "…"


def transcript(members: Iterable[Any]) -> str:
    return "\n\n".join(f"{said.role}: {said.words}" for said in map(messages.said, members))


def asked(given: Any) -> str:
    """A turn's input: the words of its last message, if it has any."""
    members = messages.members(given.get(messages.CHANNEL)) if isinstance(given, dict) else []
    return messages.said(members[-1]).words if members else as_text(given)


def marked(text: str, other: str) -> list[tuple[str, bool]]:
    """The pieces of a text, and whether the other lacks each. Texts with little in common get no marks."""
    ours, theirs = re.findall(_WORD, text), re.findall(_WORD, other[: 2 * len(text)])
    matcher = SequenceMatcher(str.isspace, ours, theirs, autojunk=False)
    if matcher.ratio() < _ALIKE:
        return [(text, False)]
    return [
        ("".join(ours[start:end]), how != "equal") for how, start, end, _, _ in matcher.get_opcodes() if end > start
    ]


def clock(time: datetime) -> str:
    """The browser is on this machine, and so in this zone."""
    local = time.astimezone()
    return f"{local.day} {local:%b %Y, %H:%M:%S %Z}"


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    if seconds >= 7 * 86400:
        return clock(time).partition(",")[0]
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    return next((f"{seconds // size:.0f} {unit} ago" for size, unit in units if seconds >= size), "just now")


def took(span: Step | Turn) -> str:
    """Nothing if the time is not known, as after a migration."""
    seconds = (span.ended_at - span.started_at).total_seconds()
    if seconds <= 0:
        return ""
    if seconds < 1:
        return f"{max(1, seconds * 1000):.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))


def bar(step: Step, turn: Turn) -> dict[str, str]:
    """Where the step lies within its turn."""
    whole = max(turn.ended_at - turn.started_at, timedelta(microseconds=1))
    width = min(100, max(_THINNEST, 100 * (step.ended_at - step.started_at) / whole))
    start = max(0, min(100 - width, 100 * (step.started_at - turn.started_at) / whole))
    return {"x": f"{start:.1f}%", "width": f"{width:.1f}%"}


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _is_a_conversation(value: Any) -> bool:
    """A DeltaChannel's updates are as the nodes wrote them, and so may be pairs."""
    members = value if isinstance(value, list) else []
    pairs = (each for each in members if isinstance(each, list) and len(each) == 2)
    return any(map(messages.is_message, members)) or any(
        role in ("user", "human", "assistant", "ai") for role, _ in pairs
    )


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (ago, as_text, asked, bar, brief, clock, counted, marked, took, transcript)},
    "payload": payload,
    "plain": plain,
    "python": repr,
    "said": messages.said,
    "shell": shlex.quote,
}
TESTS: dict[str, Callable[..., bool]] = {"conversation": _is_a_conversation}
