"""Reading a thread or the store whole for a migration, and putting back what `put` cannot say."""

from functools import partial
from typing import Any, NamedTuple

from langgraph_tigris._checkpoints.get import load, merge, reading
from langgraph_tigris._checkpoints.listing import Group
from langgraph_tigris._checkpoints.reader import Objects
from langgraph_tigris._errors import ConflictError
from langgraph_tigris._format import keys
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.requests import Emit, Op, Put
from langgraph_tigris._io.waves import Listing, batches, each, gather
from langgraph_tigris._store.table import Shelf, expiry
from langgraph_tigris._threads.lineage import Lineage
from langgraph_tigris._threads.listing import survey


class Extras(NamedTuple):
    # They outlast the checkpoints that named a user, and erasure needs them.
    tags: list[Tag]
    # As keys relative to the thread.
    unlisted: set[str]


def checkpoints(ctx: Context, thread_id: str) -> Op[None]:
    """Emits each checkpoint with its task paths, oldest first, a DeltaChannel's unlisted ancestors included."""
    found = yield from survey(ctx, thread_id)
    groups = {group for group in found.groups() if group.readable}
    if any(group.manifests and not group.readable for group in found.groups()):
        # A run may have gone on from a checkpoint as it was hidden.
        lineage = Lineage(Objects(ctx, found.thread), found)
        groups |= yield from lineage.ancestors(group for group in groups if group.listed)
    for batch in batches(sorted(groups, key=lambda group: (group.place.folder, group.checkpoint_id)), 16):
        objects = Objects(ctx, found.thread)
        small = (part for group in batch for part in (group.manifest, *group.pending) if part.stored.size < 1 << 20)
        yield from objects.fetch(small)
        for group in batch:
            read = yield from reading(ctx, group.place, group.checkpoint_id, partial(_read, objects), group)
            if read is None:
                raise ConflictError(f"Thread {thread_id!r} was pruned or deleted as it was read. Run this again.")
            yield Emit(read)


def _read(objects: Objects, group: Group) -> Op[Any]:
    found = yield from load(objects := objects.scratch(), group)
    writes = merge(objects[part.key].content for part in group.pending)
    return found, {(call.task_id, write.channel): call.task_path for call, write in writes}


def extras(ctx: Context, thread_id: str) -> Op[Extras]:
    found = yield from survey(ctx, thread_id)
    unlisted = {_relative(group) for group in found.groups() if group.manifests and not group.listed}
    return Extras([tag for tag in found.tags if tag.field != RUN_ID], unlisted)


def put_extras(ctx: Context, thread_id: str, source: Extras) -> Op[None]:
    if not any(source):
        return
    found = yield from survey(ctx, thread_id)
    # One for each value, as it would be after a prune.
    tags = {tag[:2]: tag for tag in source.tags if tag[:2] not in {known[:2] for known in found.tags}}.values()
    yield from each(Put(key) for tag in tags for key in (keys.tag(found.thread, tag), ctx.keys.entry(thread_id, tag)))
    yield from each(
        Put(group.marker(keys.UNLISTED))
        for group in found.groups()
        if group.listed and _relative(group) in source.unlisted
    )


def _relative(group: Group) -> str:
    return keys.checkpoint(group.place.folder, group.checkpoint_id)[len(group.place.thread) :]


def items(shelf: Shelf) -> Op[None]:
    """Emits each live item with its expiry."""

    def read(name: str) -> Op[Any]:
        item = yield from shelf.read(name)
        return item and (item, expiry(item, (yield from shelf.stamps_of(name)) if item.ttl else ()))

    listing = Listing(shelf.root)
    while page := (yield from listing.next()):
        for batch in batches((name for stored in page if (name := shelf.name(stored.key))), 64):
            for pair in (yield from gather(map(read, batch), 64)):
                if pair and pair[1] > shelf.ctx.clock():
                    yield Emit(pair)
