"""Erasing a thread from what a level keeps for its overlays and snapshots."""

from collections.abc import Mapping
from itertools import compress

from langgraph_tigris._format import activity, overlay_keys, seqs
from langgraph_tigris._format.keys import Keys, Tag
from langgraph_tigris._format.overlay_keys import GONE, KEPT, Pin
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, exists
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import delete, gather

ALWAYS = 1 << 62
# Gives the keys as they stand within a level.
_NAMES = Keys("")


def threads_with(ctx: Context, tag: Tag) -> Op[dict[str, int]]:
    """The threads whose index entry for that value is kept, each with the last cut that sees the entry."""
    level, until = ctx.keys.prefix, dict[str, int]()
    for meta in (yield from Pager(level + KEPT + _NAMES.entries(tag)).rest()):
        if (kept := overlay_keys.parse_kept(level, meta.key)) and (entry := _NAMES.parse_entry(kept.name)):
            until[entry[0]] = max(kept.until, until.get(entry[0], 0))
    return until


def seen_at(ctx: Context, pin: Pin, until: Mapping[str, int]) -> Op[set[str]]:
    """Those of the threads whose doomed objects that cut sees."""
    view, due = Keys(pin.prefix(ctx.keys.prefix, bare=True)), [each for each in until if pin.cut <= until[each]]
    return set(compress(due, (yield from gather(exists(view.thread(thread_id)) for thread_id in due))))


def erase_thread(ctx: Context, thread_id: str, tag: Tag, until: int, source_goes: bool) -> Op[int]:
    """If the thread goes from this overlay's source too, the marks of what it had deleted there are of no more use."""
    level, count = ctx.keys.prefix, 0

    def doomed(area: str, start: str) -> Op[dict[str, str]]:
        """By key, with the name that each had."""
        objects = yield from Pager(level + area + start).rest()
        if area == GONE:
            return {meta.key: meta.key[len(level + GONE) :] for meta in objects}
        parsed = ((meta.key, overlay_keys.parse_kept(level, meta.key)) for meta in objects)
        return {key: kept.name for key, kept in parsed if kept and kept.until <= until}

    def remove(area: str, start: str) -> Op[int]:
        yield from delete(gone := (yield from doomed(area, start)))
        yield from purge_keys(level + area + start, gone)
        return len(gone)

    for area in (KEPT, GONE) if source_goes else (KEPT,):
        # The user's own entries go last, since a second call finds the thread through them.
        own = _NAMES.entry(thread_id, tag._replace(seq=seqs.NONE))
        entries = activity.entries_of(_NAMES, thread_id, (yield from doomed(area, _NAMES.thread(thread_id))).values())
        yield from gather((remove(area, entry) for entry in entries if not entry.startswith(own)), 64)
        count += yield from remove(area, _NAMES.thread(thread_id))
        yield from remove(area, own)
    return count
