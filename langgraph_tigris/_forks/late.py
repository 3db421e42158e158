"""Writes that were under way at a cut.

A server may give an object the time at which its PUT began. A slow PUT then joins an overlay's view after the overlay
has read that thread and moved on, and a promotion would take it for something that the overlay had built on. Only the
writer knows that it was slow, so the writer leaves a mark.
"""

from collections.abc import Iterable
from itertools import groupby

from langgraph_tigris._forks.pins import list_pins, pins_among
from langgraph_tigris._format import limits, names, overlay_keys, pack_keys
from langgraph_tigris._format.overlay_keys import KEPT, LATE, PINS, Kept, Pin, micros
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import both, each


def mark(root: str, written: Iterable[str], seconds: float) -> Op[None]:
    """For objects that have just landed, after that long."""
    for level, group in groupby(sorted(written), lambda key: overlay_keys.level_of(root, key)):
        if level is None:
            continue
        late = [name_of(level, key) for key in group if key.startswith(("threads/", pack_keys.ITEMS), len(level))]
        if not late:
            continue
        pager = Pager(level + PINS, limit=128)
        pins = pins_among(level, (yield from pager.rest()))
        # The listing itself takes time, so this reaches back generously. A mark for a cut that does not see the
        # object is never looked at.
        began = micros(pager.now - seconds - limits.DEADLINE_SECONDS)
        if cuts := [pin.cut for pin in pins if pin.cut >= began]:
            yield from each(Put(Kept(name, min(cuts), max(cuts)).key(level)) for name in late)


def unseen_by(level: str, pin: Pin) -> Op[set[str]]:
    """The `name_of` each object that may have landed after the overlay of that pin was made."""
    marks, pins = yield from both(Pager(level + KEPT + LATE).rest(), list_pins(level, pin.token))
    # An overlay of a snapshot is younger than its cut, and has seen what had landed by then.
    made = pins[pin].modified - limits.SKEW_SECONDS if pin in pins else 0
    recent = (overlay_keys.parse_kept(level, meta.key) for meta in marks if meta.modified >= made)
    return {kept.name for kept in recent if kept and kept.is_seen_at(pin.cut)}


def name_of(level: str, key: str) -> str:
    """A hash, so that an erasure has no thread id to look for here."""
    return LATE + names.digest(key[len(level) :])
