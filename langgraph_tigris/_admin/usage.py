"""What takes up room under the prefix."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass

from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Op


@dataclass
class Usage:
    name: str
    bytes: int = 0
    objects: int = 0


def usage(ctx: Context, count: int, advance: Callable[[int], None]) -> Op[tuple[list[Usage], list[Usage]]]:
    """What each area under the prefix takes up, and the `count` largest threads, hidden ones included."""
    areas: dict[str, Usage] = {}
    largest: list[Usage] = []
    pager, thread = Pager(ctx.keys.prefix), None
    while page := (yield from pager.next()):
        for meta in page:
            area = meta.key[len(ctx.keys.prefix) :].partition("/")[0]
            totals = [areas.setdefault(area, Usage(area))]
            if area == "threads" and (thread_id := ctx.keys.thread_id(meta.key)) is not None:
                if thread is None or thread.name != thread_id:
                    largest.append(thread := Usage(thread_id))
                totals.append(thread)
            for total in totals:
                total.bytes += meta.size
                total.objects += 1
        # The last thread may go on in the next page.
        largest = heapq.nlargest(count, largest[:-1], key=lambda each: each.bytes) + largest[-1:]
        advance(sum(total.objects for total in areas.values()))
    return list(areas.values()), heapq.nlargest(count, largest, key=lambda each: each.bytes)
