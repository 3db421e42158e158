"""The lists of keys in docs/format.md, as patterns."""

import functools
import re
from pathlib import Path

from tests.format.reader.keys import SEQ, THREAD

PAGE = (Path(__file__).parents[2] / "docs/format.md").read_text()
_HEX, _LABEL = "[0-9a-f]", "[a-z0-9_!-]+"
_PARTS = {
    "thread": THREAD,
    "ns": rf"root|sub\.{_LABEL}",
    "rev(id)": f"{_HEX}*z",
    "hash": f"{_HEX}{{32}}",
    "token": f"{_HEX}{{8}}",
    "id": f"{_HEX}{{14}}",
    "tag": rf"{_LABEL}\.{_HEX}{{32}}\.{SEQ}",
    "status": "written|interrupted|error",
    "list": f"written|(?:interrupted|error)-{_HEX}{{8}}",
    "value": f"all|{_HEX}{{28}}",
    "values": rf"(?:\.{_HEX}{{28}}){{0,6}}",
    "digests": rf"{_HEX}{{16}}\.{_HEX}{{16}}",
    "counts": r"\d+\.\d+",
    "origin": f"0|{_HEX}{{16}}",
    "sizes": f"{_HEX}+-{_HEX}+-[01]",
    "area": "threads|items|cache",
    "chore": r"notes|tickets|idle-\d+(?:-sparing)?",
    "cursor": f"{_HEX}*",
    "expiry": f"{_HEX}+|claim",
    "subject": ".*",
    "object": "(?!late/).+",
    **dict.fromkeys(["seq", "rev(seq)", "floor"], SEQ),
    **dict.fromkeys(["label", "key", "field", "name", "ordered"], _LABEL),
    **dict.fromkeys(["cut", "created", "until"], f"{_HEX}{{13}}"),
    **dict.fromkeys(["time", "lease"], f"{_HEX}+"),
}


def shapes_after(heading):
    """Those of the first list after it, less the prefixes of forks."""
    shapes = re.findall(r"\{prefix\}([^\s,]+)", PAGE.split(heading)[1].split("```")[1])
    return [shape for shape in shapes if not shape.endswith("/")]


@functools.cache
def _pattern(shape):
    def part(match):
        if match[1]:
            return f"(?:{match[1] if '|' in match[1] else _PARTS[match[1]]})"
        return {"/...": f"(?:/{_LABEL})*", "[": "(?:", "]": ")?", ".": r"\."}[match[0]]

    return re.compile(re.sub(r"\{(.*?)\}|/\.\.\.|[][.]", part, shape))


_FORKS = re.compile(f"(?:{_pattern('forked/{name}.{token}/').pattern}|{_pattern('overlaid/{token}.{cut}/').pattern})*")
_SHAPES = shapes_after("## Keys") + shapes_after("## Older data")


def shape_of(key):
    """The one line of the page that a key fits. The key comes without its prefix, and may be a fork's."""
    fitting = [shape for shape in _SHAPES if _pattern(shape).fullmatch(key, _FORKS.match(key).end())]
    assert len(fitting) == 1, f"{key} fits {len(fitting)} lines of docs/format.md."
    return fitting[0]
