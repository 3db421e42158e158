"""Listing threads by id: all of them, or those that have ever had some value of an indexed field."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

from langgraph_tigris._checkpoints.thread_listing import ThreadListing, ThreadScan, list_thread
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Emit, ObjectMeta, Op, Stream
from langgraph_tigris._io.waves import batches, gather
from langgraph_tigris._reports import ThreadInfo


def tag_for(ctx: Context, field: str, value: object, must_be_indexed: bool = True) -> Tag:
    if must_be_indexed and field not in ctx.index_fields:
        raise InvalidArgumentError(
            f"{field!r} is not indexed. The indexed fields are {', '.join(ctx.index_fields)}; name others in "
            "index_fields= wherever checkpoints are saved."
        )
    if value is None:
        raise InvalidArgumentError(f"{field} cannot be None: checkpoints without one are not indexed.")
    if isinstance(value, list | tuple | set | frozenset):
        raise InvalidArgumentError(f"{field} takes one value at a time, not a {type(value).__name__}.")
    return Tag.of(field, value)


def threads_of(ctx: Context, entries: list[ObjectMeta]) -> set[str]:
    return {entry[0] for meta in entries if (entry := ctx.keys.parse_entry(meta.key))}


def indexed_threads(ctx: Context, tag: Tag) -> Op[set[str]]:
    return threads_of(ctx, (yield from Pager(ctx.keys.entries(tag)).rest()))


def threads(ctx: Context, where: Mapping[str, object]) -> Stream[ThreadInfo]:
    scan = yield from matching(ctx, [tag_for(ctx, *pair) for pair in where.items()])
    while batch := (yield from scan()):
        yield from (Emit(info_of(listing)) for listing in batch if listing.listed())


def matching(ctx: Context, tags: Sequence[Tag]) -> Op[Callable[[], Op[list[ThreadListing]]]]:
    """Gives a function that lists the next few threads with all these tags, and none at the end."""
    matches = yield from gather(indexed_threads(ctx, tag) for tag in tags)
    scan, named = ThreadScan(ctx), batches(sorted(set.intersection(*matches)) if tags else (), 64)

    def settled(listing: ThreadListing) -> Op[ThreadListing]:
        if not listing.listed() and any(checkpoint.markers for checkpoint in listing.checkpoints()):
            # A run may have saved a checkpoint behind the listing's back, while a prune hid all the older ones.
            return (yield from list_thread(ctx, listing.thread_id))
        return listing

    def more() -> Op[list[ThreadListing]]:
        listing = gather((list_thread(ctx, each) for each in next(named, ())), 64) if tags else scan.batch()
        return (yield from gather(map(settled, (yield from listing))))

    return more


def info_of(listing: ThreadListing) -> ThreadInfo:
    return ThreadInfo(
        listing.thread_id,
        datetime.fromtimestamp(listing.last_activity, UTC),
        sum(map(len, listing.listed().values())),
        len(listing.objects),
        sum(meta.size for meta in listing.objects),
    )
