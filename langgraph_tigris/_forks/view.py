"""What an overlay holds: its own objects, on top of those that its source had at the cut, less those that it deleted.

The source may be an overlay too. Then its own objects and deletes count as they stood at our cut, and so on down.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from langgraph_tigris._errors import ConflictError, DamagedObjectError
from langgraph_tigris._forks import pins
from langgraph_tigris._format import keys, overlay_keys
from langgraph_tigris._format.overlay_keys import GONE, KEPT, PINS, micros
from langgraph_tigris._io.byte_cache import ByteCache
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import PAGE, Copy, Get, Head, List, ObjectMeta, Op, Page, Put
from langgraph_tigris._io.waves import both, each, gather, one

T = TypeVar("T")
_ATTEMPTS = 4
# Objects as the overlay names them, each with the key that really holds it.
Places = list[tuple[ObjectMeta, str]]


class Level(NamedTuple):
    prefix: str
    cut: float


class Window(NamedTuple):
    """A stretch of one listing, by the names that the keys have within their level. It is complete up to `end`."""

    objects: list[tuple[str, ObjectMeta]]
    end: str
    now: float


class View:
    def __init__(self, prefix: str, cache: ByteCache) -> None:
        self.prefix, self._cache = prefix, cache
        self.levels = [Level(prefix, float("inf"))]
        while below := overlay_keys.source_of(self.levels[-1].prefix):
            self.levels.append(Level(below[0], below[1].cut))

    def page(self, request: List) -> Op[Page]:
        places, token, now = yield from self._list(request)
        for meta, place in places:
            self._note(meta.key, place)
        return Page([meta for meta, _ in places], token, now)

    def _list(self, request: List, below: bool = False) -> Op[tuple[Places, str | None, float]]:
        """`below` leaves out the overlay's own objects and deletes."""
        start, after = request.prefix[len(self.prefix) :], (request.token or request.after)[len(self.prefix) :]
        first = 1 if below else 0
        levels = self.levels[first:]
        # What the source has written since the cut sorts first, so its listings must go further than ours.
        limits = {self.prefix: request.limit}
        lives, gones = yield from both(
            gather(_window(level.prefix, start, after, limits.get(level.prefix, PAGE)) for level in levels),
            gather(_window(level.prefix + GONE, start, after) for level in levels[:-1]),
        )
        kepts, _ = yield from both(gather(_kept(level, start, after) for level in self.levels[1:]), self._check_pin())
        end = min(window.end for window in (*lives, *gones, *kepts))
        held: dict[str, ObjectMeta] = {}
        for at, level in reversed(list(enumerate(levels))):
            for name, meta in gones[at].objects if at < len(gones) else ():
                if micros(meta.modified) <= level.cut:
                    held.pop(name, None)
            held.update(kepts[first + at - 1].objects if first + at else ())
            held.update((name, meta) for name, meta in lives[at].objects if micros(meta.modified) <= level.cut)
        names = sorted(name for name in held if name <= end)
        if len(names) > request.limit:
            names, end = names[: request.limit], names[request.limit - 1]
        places = [(held[name]._replace(key=self.prefix + name), held[name].key) for name in names]
        return places, None if end == keys.END else self.prefix + end, lives[0].now

    def _check_pin(self) -> Op[None]:
        """Without its pin, the source keeps nothing for us, and a listing would silently lack objects."""
        source, pin = overlay_keys.source_of(self.prefix) or ("", None)
        if pin is None:
            return
        found = yield from pins.list_pins(source, pin.token)
        if pin not in found:
            if not found:
                raise ConflictError(f"The fork or snapshot under {self.prefix!r} has been dropped.")
            raise DamagedObjectError(
                f"The fork or snapshot under {self.prefix!r} rests on the times of its source's objects, and those "
                "have changed, as they do when a bucket is copied, or a folder without its files' times. Drop it.",
                source + PINS + pin.token,
            )

    def fetch(self, request: Get | Head) -> Op[object]:
        """It asks all the places where the object may be at once, and lists only if their answers leave a doubt."""
        name, known = request.key[len(self.prefix) :], self._cache.get(f"{request.key} at")
        places = [known] if known else [level.prefix + name for level in self.levels]
        # A GET of what a listing has shown may come a moment late. A HEAD is there to notice a delete.
        is_sure = known == request.key or (known and isinstance(request, Get))
        answers, deleted = yield from both(
            each(replace(request, key=place) for place in places),
            each(Head(level.prefix + GONE + name) for level in self.levels[:-1] if not is_sure),
        )
        if any(answers) and (not any(deleted) or (places[0] == request.key and answers[0])):
            return next(filter(None, answers))
        missed = None if isinstance(request, Get) else False
        return (yield from self._at_its_place(request.key, lambda place: one(replace(request, key=place)))) or missed

    def copy(self, request: Copy) -> Op[bool]:
        def copy(place: str) -> Op[bool]:
            return one(replace(request, source=place))

        known = self._cache.get(f"{request.source} at")
        return bool((known and (yield from copy(known))) or (yield from self._at_its_place(request.source, copy)))

    def _at_its_place(self, key: str, ask: Callable[[str], Op[T]]) -> Op[T | None]:
        """The source may set the object aside between our listing and our request."""
        for _ in range(_ATTEMPTS):
            request, places = List(key, limit=1), Places()
            while not places:
                places, request.token, _ = yield from self._list(request)
                if request.token is None:
                    break
            if not places or places[0][0].key != key:
                break
            self._note(key, places[0][1])
            if answer := (yield from ask(places[0][1])):
                return answer
        return None

    def hide_the_sources(self, doomed: Sequence[str]) -> Op[None]:
        """The first step of a delete. The overlay's own objects go after this, or the source's would show through."""

        def list_below(request: List) -> Op[Page]:
            places, token, now = yield from self._list(request, below=True)
            return Page([meta for meta, _ in places], token, now)

        below = yield from pins.look_up(doomed, list_below)
        yield from each(Put(self.prefix + GONE + meta.key[len(self.prefix) :]) for meta in below)
        for key in doomed:
            self._cache.drop(f"{key} at")

    def note_own(self, key: str) -> None:
        self._note(key, key)

    def _note(self, key: str, place: str) -> None:
        self._cache.set(f"{key} at", place, len(place))


def _window(folder: str, start: str, after: str, limit: int = PAGE) -> Op[Window]:
    pager = Pager(folder + start, after and folder + after, limit)
    objects = yield from pager.next()
    named = [(meta.key[len(folder) :], meta) for meta in objects]
    return Window(named, keys.END if pager.done else named[-1][0], pager.now)


def _kept(level: Level, start: str, after: str) -> Op[Window]:
    folder, found = level.prefix + KEPT, list[tuple[overlay_keys.Kept, ObjectMeta]]()
    pager = Pager(folder + start, after and f"{folder}{after}!{keys.END}")
    # One name can be kept several times, so the last of a page may go on in the next.
    while not pager.done and (not found or found[0][0].name == found[-1][0].name):
        objects = yield from pager.next()
        found += [(kept, meta) for meta in objects if (kept := overlay_keys.parse_kept(level.prefix, meta.key))]
    end = keys.END if pager.done else max(kept.name for kept, _ in found if kept.name != found[-1][0].name)
    seen = [
        (kept.name, meta._replace(modified=kept.created / 1e6)) for kept, meta in found if kept.is_seen_at(level.cut)
    ]
    return Window(seen, end, pager.now)
