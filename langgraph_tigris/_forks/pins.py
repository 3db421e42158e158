"""A source's side of its overlays and snapshots: what one of them can see is set aside before it is deleted."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from os.path import commonprefix

from langgraph_tigris._errors import FormatVersionError
from langgraph_tigris._format import limits, overlay_keys
from langgraph_tigris._format.overlay_keys import Kept, Pin, micros
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import PAGE, Copy, List, ObjectMeta, Op, Page
from langgraph_tigris._io.waves import each, gather, one


def list_pins(level: str, token: str = "") -> Op[dict[Pin, ObjectMeta]]:
    return pins_among(level, (yield from Pager(level + overlay_keys.PINS + token, limit=128).rest()))


def pins_before_deleting(level: str) -> Op[list[Pin]]:
    objects = yield from Pager(level + overlay_keys.PINS, limit=128).rest()
    for meta in objects:
        if meta.key.startswith(level + overlay_keys.LATER_FORMAT):
            raise FormatVersionError(
                f"Object {meta.key!r} says that a later release writes here, so this one deletes nothing. "
                "Upgrade langgraph-tigris."
            )
    return list(pins_among(level, objects))


def pins_among(level: str, objects: list[ObjectMeta]) -> dict[Pin, ObjectMeta]:
    start = len(level + overlay_keys.PINS)
    return {pin: meta for meta in objects if (pin := overlay_keys.parse_pin(meta.key[start:], meta.modified))}


def shows_a_rekey(level: str, objects: list[ObjectMeta], now: float) -> bool:
    """An older marker is that of a rekey that has died, or that will list again before it writes."""
    markers = (meta for meta in objects if meta.key.startswith(level + overlay_keys.REKEYING))
    return any(now - meta.modified < 2 * limits.DEADLINE_SECONDS for meta in markers)


def set_aside(level: str, pins: Sequence[Pin], doomed: Sequence[str]) -> Op[None]:
    """An overlay lists its source first and the kept objects second. So it meets each object in one or the other."""
    until = max(pin.cut for pin in pins)
    seen = [meta for meta in (yield from look_up(doomed, one)) if micros(meta.modified) <= until]
    kept = (Kept(meta.key[len(level) :], micros(meta.modified), until).key(level) for meta in seen)
    yield from each(Copy(meta.key, key, link=True) for meta, key in zip(seen, kept, strict=True))


def look_up(wanted: Sequence[str], list_page: Callable[[List], Op[Page]]) -> Op[list[ObjectMeta]]:
    """The listing's lines for those of these keys that exist."""

    def look(keys: list[str]) -> Op[list[ObjectMeta]]:
        request = List(commonprefix(keys), keys[0][:-1], min(4 * len(keys) + 4, PAGE))
        page = yield from list_page(request)
        while page.token is not None and not (page.objects and page.objects[-1].key >= keys[0]):
            request = replace(request, after=page.objects[-1].key if page.objects else request.after, token=page.token)
            page = yield from list_page(request)
        objects = page.objects
        rest = [key for key in keys if page.token is not None and key > objects[-1].key]
        # The others may lie far apart, so they are sought side by side.
        halves = yield from gather(look(half) for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]) if half)
        asked = set(keys)
        return [*(meta for meta in objects if meta.key in asked), *(meta for half in halves for meta in half)]

    by_folder = groupby(sorted(wanted), lambda key: key.rpartition("/")[0])
    return [meta for found in (yield from gather((look(list(keys)) for _, keys in by_folder), 64)) for meta in found]
