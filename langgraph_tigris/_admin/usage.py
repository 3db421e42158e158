"""What takes up room under the prefix."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from langgraph_tigris._forks.forks import Forks
from langgraph_tigris._format import overlay_keys
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import ObjectMeta, Op
from langgraph_tigris._io.waves import both


@dataclass
class Size:
    name: str
    bytes: int = 0
    objects: int = 0


@dataclass
class ForkSize(Size):
    """A fork's own objects, and those that its source has deleted but keeps for it. Several may keep one object."""

    kind: str = ""
    # What dropping it would free.
    only_its_bytes: int = 0


@dataclass
class Space:
    areas: list[Size] = field(default_factory=list)
    threads: list[Size] = field(default_factory=list)
    forks: list[ForkSize] = field(default_factory=list)


def usage(forks: Forks, count: int, advance: Callable[[int], None]) -> Op[Space]:
    """What each area, fork and snapshot takes up, and the `count` largest threads, hidden ones included."""
    layout, areas, largest = forks.records.ctx.keys, dict[str, Size](), list[Size]()
    keepers = yield from _Keepers.of(forks)
    pager, thread = Pager(layout.prefix), None
    while page := (yield from pager.next()):
        for meta in page:
            area = meta.key[len(layout.prefix) :].partition("/")[0]
            totals = [areas.setdefault(area, Size(area))]
            keepers.count(meta)
            if area == "threads" and (thread_id := layout.thread_id(meta.key)) is not None:
                if thread is None or thread.name != thread_id:
                    largest.append(thread := Size(thread_id))
                totals.append(thread)
            for total in totals:
                total.bytes += meta.size
                total.objects += 1
        # The last thread may go on in the next page.
        largest = heapq.nlargest(count, largest[:-1], key=lambda each: each.bytes) + largest[-1:]
        advance(sum(total.objects for total in areas.values()))
    return Space([*areas.values()], heapq.nlargest(count, largest, key=lambda each: each.bytes), keepers.sizes)


def kept_alive(forks: Forks) -> Op[list[ForkSize]]:
    """The `forks` of `usage`, without listing what the source itself holds."""
    keepers = yield from _Keepers.of(forks)
    for area in (overlay_keys.KEPT, overlay_keys.OVERLAID, overlay_keys.FORKED) if keepers.sizes else ():
        pager = Pager(forks.records.ctx.keys.prefix + area)
        while page := (yield from pager.next()):
            for meta in page:
                keepers.count(meta)
    return keepers.sizes


class _Keepers:
    """Counts each object towards the forks and snapshots that keep it alive."""

    def __init__(self, prefix: str, by_prefix: dict[str, ForkSize]) -> None:
        self._prefix, self._by_prefix, self.sizes = prefix, by_prefix, [*by_prefix.values()]
        self._cuts = [(source[1].cut, by_prefix[own]) for own in by_prefix if (source := overlay_keys.source_of(own))]

    @classmethod
    def of(cls, forks: Forks) -> Op["_Keepers"]:
        (forked, _), (snapshots, _) = yield from both(forks.scan(), forks.snapshots.records.scan())
        ours = [(name, fork) for name, fork in (*forked.items(), *snapshots.items()) if fork.kind != "native"]
        return cls(forks.records.ctx.keys.prefix, {fork.prefix: ForkSize(name, kind=fork.kind) for name, fork in ours})

    def count(self, meta: ObjectMeta) -> None:
        kept_by = self._keeping(meta.key)
        for fork in kept_by:
            fork.bytes += meta.size
            fork.objects += 1
        if len(kept_by) == 1:
            kept_by[0].only_its_bytes += meta.size

    def _keeping(self, key: str) -> list[ForkSize]:
        if key.startswith(self._prefix + overlay_keys.KEPT):
            kept = overlay_keys.parse_kept(self._prefix, key)
            return [fork for cut, fork in self._cuts if kept and kept.is_seen_at(cut)]
        own = self._prefix + "/".join(key[len(self._prefix) :].split("/")[:2]) + "/"
        return [self._by_prefix[own]] if own in self._by_prefix else []
