"""Changing the listings that an operation gets, while its prefix has old data.

A cut-off checkpoint is listed with the marker that the migration will store. Logs and packs are listed as new, so that
no merge gives a floor: it would forget a delete that still has an item of format 1 to hide.

A process's first listing goes out beside the look that tells whether there is any such data, so it costs no round trip.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._errors import UNREADABLE
from langgraph_tigris._format import keys, overlay_keys, pack_keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Copy, Later, List, ObjectMeta, Op, Page, Put, Request, Wave
from langgraph_tigris._io.waves import G, Joined, both, gather, outcome_of, relayed, wrapped
from langgraph_tigris._upgrade import tombstones
from langgraph_tigris._upgrade.state import PrefixState

T = TypeVar("T")

# The migration waits for longer than this between packing an item and deleting it.
QUICK_SECONDS = 1.0


@dataclass(slots=True)
class _AsStored(Request[T]):
    request: Request[T]


def as_stored(op: Op[T]) -> Op[T]:
    """The operation, with listings that the layer leaves alone."""
    return wrapped(op, lambda request: _AsStored(request) if isinstance(request, List) else request)


class Layer:
    def __init__(self, ctx: Context, state_of: Callable[[str], PrefixState]) -> None:
        self._ctx, self._state_of = ctx, state_of
        self._root = overlay_keys.root_of(ctx.keys.prefix)
        # The markers that we have shown to the operation, and that are not stored.
        self._shown: set[str] = set()

    def around(self, op: G) -> G:
        return relayed(op, self._relay)

    def _relay(self, wave: Wave) -> Op[Sequence[object]]:
        requests = [self._rewritten(request) for request in wave]
        by_folder: dict[tuple[str, str], dict[int, List]] = {}
        for at, request in enumerate(wave):
            if isinstance(request, List) and (place := self._doubtful_place(request)):
                by_folder.setdefault(place, {})[at] = request
        if not by_folder:
            return (yield Joined(requests) if isinstance(wave, Joined) else requests)

        answers: list[object] = [None] * len(wave)

        def answer(places: list[int], op: Op[Sequence[object]]) -> Op[None]:
            try:
                results = yield from op
            except Exception as error:
                results = [error] * len(places)
            for at, result in zip(places, results, strict=True):
                answers[at] = result

        ours = {at for listings in by_folder.values() for at in listings}
        others = [at for at in range(len(wave)) if at not in ours]
        ops = [answer(others, _send([requests[at] for at in others]))]
        for (level, folder), listings in by_folder.items():
            listing = self._list_items if folder == pack_keys.ITEMS else self._list_threads
            ops.append(answer([*listings], listing(self._ctx.at(level), self._state_of(level), [*listings.values()])))
        yield from gather(ops, len(ops))
        if isinstance(outcome := outcome_of(wave, answers), Exception):
            raise outcome
        return outcome

    def _rewritten(self, request: Request[Any]) -> Request[Any]:
        match request:
            case _AsStored():
                return request.request
            case Later():
                return replace(request, op=Layer(self._ctx, self._state_of).around(request.op))
            case Copy() if request.source in self._shown:
                return Put(request.key)
        return request

    def _doubtful_place(self, request: List) -> tuple[str, str] | None:
        """The prefix and the folder, unless we know that no old data bears on this listing."""
        if request.name or (level := overlay_keys.level_of(self._root, request.prefix)) is None:
            return None
        state = self._state_of(level)
        if request.prefix.startswith(pack_keys.ITEMS, len(level)) and state.has_items is not False:
            return level, pack_keys.ITEMS
        if request.prefix.startswith("threads/", len(level)) and not state.is_free_of_tombstones:
            return level, "threads/"
        return None

    def _list_items(self, ctx: Context, state: PrefixState, requests: list[List]) -> Op[Sequence[object]]:
        started = ctx.clock()
        answers, _ = yield from both(_send(requests), state.look_for_items(ctx))
        if state.had_items:
            return [_as_new(answer) if isinstance(answer, Page) else answer for answer in answers]
        # Had we been slow, a migration could have packed the last item after our listing, and deleted it before our
        # look. We would have seen it in neither place.
        if abs(ctx.clock() - started) > QUICK_SECONDS:
            return (yield from _send(requests))
        return answers

    def _list_threads(self, ctx: Context, state: PrefixState, requests: list[List]) -> Op[Sequence[object]]:
        def look() -> Op[None]:
            known = state.tombstones
            named = {ctx.keys.thread_id(request.prefix) for request in requests}
            lookups = [known.deleted_up_to(ctx, each) for each in named if known and each is not None]
            yield from both(state.look_for_tombstones(ctx), gather(lookups, len(lookups)))

        answers, _ = yield from both(_send(requests), look())
        known = state.tombstones
        if known is None or known.are_none:
            return answers

        def mend(request: List, page: object) -> Op[object]:
            if not isinstance(page, Page):
                return page
            thread_ids = {ctx.keys.thread_id(meta.key) for meta in page.objects}
            found = yield from gather(_markers(ctx, known, each) for each in thread_ids if each is not None)
            return self._with_markers(request, page, [key for markers in found for key in markers])

        return (yield from gather(map(mend, requests, answers), len(requests)))

    def _with_markers(self, request: List, page: Page, markers: list[str]) -> Page:
        """A marker sorts before the rest of its checkpoint, so it belongs in the first page that has any of that."""
        listed, added = [meta.key for meta in page.objects], []
        for marker in markers:
            checkpoint = marker.rpartition(keys.RETIRED)[0]
            is_asked_for = marker.startswith(request.prefix) and marker > request.after and marker not in listed
            if is_asked_for and any(key.startswith(checkpoint) and key > marker for key in listed):
                self._shown.add(marker)
                added.append(ObjectMeta(marker, 0, "", page.now))
        return page._replace(objects=sorted([*page.objects, *added])) if added else page


def _send(requests: Sequence[Request[Any]]) -> Op[Sequence[object]]:
    """Each request gets its result or its error."""
    return (yield Joined(requests)) if requests else []


def _as_new(page: Page) -> Page:
    return page._replace(objects=[meta._replace(modified=page.now) for meta in page.objects])


def _markers(ctx: Context, known: tombstones.Tombstones, thread_id: str) -> Op[list[str]]:
    """The keys that would retire the thread's cut-off checkpoints."""
    if not (up_to := (yield from known.deleted_up_to(ctx, thread_id))):
        return []
    name = f"{ctx.keys.thread(thread_id)} cut off at {up_to}"
    markers: list[str] | None = ctx.cache.get(name)
    if markers is None:
        listing, markers = (yield from list_thread(ctx, thread_id)), []
        # Without the key, the thread can still be listed and deleted.
        with suppress(*UNREADABLE):
            lacking = yield from tombstones.cut_off(ObjectReader(ctx, listing.thread), listing, up_to)
            markers = [meta.key for meta in tombstones.retire(listing, lacking)]
        ctx.cache.set(name, markers, sum(map(len, markers)))
    return markers
