"""Finding threads: all of them, or those with some value of an indexed field."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Emit, Op, Stored
from langgraph_tigris._io.waves import Listing, batches, gather
from langgraph_tigris._reports import ThreadInfo
from langgraph_tigris._threads.listing import Survey, Surveys, survey


def tag_for(ctx: Context, field: str, value: object) -> Tag:
    if field not in ctx.index_fields:
        raise InvalidArgumentError(
            f"{field!r} is not indexed. The indexed fields are {', '.join(ctx.index_fields)}; name others in "
            "index_fields= wherever checkpoints are saved."
        )
    if value is None:
        raise InvalidArgumentError(f"{field} cannot be None: checkpoints without one are not indexed.")
    return Tag.of(field, value)


def threads_of(ctx: Context, entries: list[Stored]) -> set[str]:
    return {entry[0] for stored in entries if (entry := ctx.keys.parse_entry(stored.key))}


def indexed_threads(ctx: Context, tag: Tag) -> Op[set[str]]:
    return threads_of(ctx, (yield from Listing(ctx.keys.entries(tag)).rest()))


def threads(ctx: Context, where: Mapping[str, object]) -> Op[None]:
    if not where:
        surveys = Surveys(ctx)
        while found := (yield from surveys.next()):
            yield from _emit(ctx, found)
        return
    matches = yield from gather(indexed_threads(ctx, tag_for(ctx, *pair)) for pair in where.items())
    for batch in batches(sorted(set.intersection(*matches)), 16):
        for found in (yield from gather(survey(ctx, thread_id) for thread_id in batch)):
            yield from _emit(ctx, found)


def _emit(ctx: Context, found: Survey) -> Op[None]:
    if not found.listed() and any(group.markers for group in found.groups()):
        # The listing may have missed the checkpoint that a prune kept.
        found = yield from survey(ctx, found.thread_id)
    if listed := found.listed():
        yield Emit(
            ThreadInfo(
                found.thread_id,
                datetime.fromtimestamp(found.last_activity, UTC),
                sum(map(len, listed.values())),
                len(found.objects),
                sum(stored.size for stored in found.objects),
            )
        )


@dataclass
class Usage:
    name: str
    bytes: int = 0
    objects: int = 0


def usage(ctx: Context, count: int, advance: Callable[[int], None]) -> Op[tuple[list[Usage], list[Usage]]]:
    """What each area under the prefix takes up, and the `count` largest threads, hidden ones included."""
    areas: dict[str, Usage] = {}
    largest: list[Usage] = []
    listing, thread = Listing(ctx.keys.prefix), None
    while page := (yield from listing.next()):
        for stored in page:
            area = stored.key[len(ctx.keys.prefix) :].partition("/")[0]
            totals = [areas.setdefault(area, Usage(area))]
            if area == "threads" and (thread_id := ctx.keys.thread_id(stored.key)) is not None:
                if thread is None or thread.name != thread_id:
                    largest.append(thread := Usage(thread_id))
                totals.append(thread)
            for total in totals:
                total.bytes += stored.size
                total.objects += 1
        # The last thread may go on in the next page.
        largest = heapq.nlargest(count, largest[:-1], key=lambda each: each.bytes) + largest[-1:]
        advance(sum(total.objects for total in areas.values()))
    return list(areas.values()), heapq.nlargest(count, largest, key=lambda each: each.bytes)
