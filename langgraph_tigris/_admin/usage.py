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
    (forked, _), (snapshots, _) = yield from both(forks.scan(), forks.snapshots.records.scan())
    ours = [(name, fork) for name, fork in (*forked.items(), *snapshots.items()) if fork.kind != "native"]
    by_prefix = {fork.prefix: ForkSize(name, kind=fork.kind) for name, fork in ours}
    cuts = [(source[1].cut, by_prefix[prefix]) for prefix in by_prefix if (source := overlay_keys.source_of(prefix))]

    def keepers(meta: ObjectMeta) -> list[ForkSize]:
        if meta.key.startswith(layout.prefix + overlay_keys.KEPT):
            kept = overlay_keys.parse_kept(layout.prefix, meta.key)
            return [fork for cut, fork in cuts if kept and kept.is_seen_at(cut)]
        own = layout.prefix + "/".join(meta.key[len(layout.prefix) :].split("/")[:2]) + "/"
        return [by_prefix[own]] if own in by_prefix else []

    pager, thread = Pager(layout.prefix), None
    while page := (yield from pager.next()):
        for meta in page:
            area = meta.key[len(layout.prefix) :].partition("/")[0]
            totals = [areas.setdefault(area, Size(area)), *(kept_by := keepers(meta))]
            if len(kept_by) == 1:
                kept_by[0].only_its_bytes += meta.size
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
    return Space([*areas.values()], heapq.nlargest(count, largest, key=lambda each: each.bytes), [*by_prefix.values()])
