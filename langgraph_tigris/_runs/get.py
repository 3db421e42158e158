"""`get_tuple`: a LIST finds the checkpoint, and what is not cached is fetched."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory

from langgraph_tigris._checkpoints import delta_channel, internals
from langgraph_tigris._checkpoints.config import NamespaceRef, locate
from langgraph_tigris._checkpoints.cursor import Cursor, Finder
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import load, reading
from langgraph_tigris._checkpoints.reader import ObjectReader, needs, values_of
from langgraph_tigris._errors import ConflictError, TigrisError, missing
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import keys
from langgraph_tigris._index import stragglers
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import batches, both
from langgraph_tigris._locks.holder import Arrival
from langgraph_tigris._locks.tickets import Top, read_top
from langgraph_tigris._runs import clock_skew, running, waiting
from langgraph_tigris._runs.run import Run
from langgraph_tigris._threads import draft


class _Read(NamedTuple):
    reader: ObjectReader
    checkpoint: CheckpointObjects | None = None
    loaded: CheckpointTuple | None = None


def get_tuple(ctx: Context, config: Any) -> Op[CheckpointTuple | None]:
    """Any read but a run's first. It never waits. Call it in the caller's own context."""
    namespace, _, checkpoint_id = locate(ctx, config)
    run = running.find(ctx, namespace, config)
    noted = running.note_read(ctx, namespace, checkpoint_id, config) if namespace.is_root and not run else None
    # A run that names a checkpoint also reads the latest, and does not build on that.
    builder = None if namespace.is_root else run

    def read() -> Op[CheckpointTuple | None]:
        yield from ctx.moving(namespace.thread_id, for_good=False)
        at, finder = ctx.clock(), Finder(ctx, namespace, builder.fences if builder else None)
        reader, checkpoint, loaded = yield from _read(finder, config, checkpoint_id)
        if checkpoint and checkpoint_id is None and (latest := (yield from stragglers.outranked(reader, checkpoint))):
            _, checkpoint, loaded = yield from _read(finder, config, latest.checkpoint_id)
        if builder and checkpoint:
            builder.has_read(checkpoint, at)
        if noted and checkpoint and (checkpoint_id or checkpoint.checkpoint_id not in noted.writes):
            noted.writes[checkpoint.checkpoint_id] = {part.seq for part in checkpoint.pending}
        if noted and checkpoint_id is None:
            noted.is_of_the_latest, noted.latest_id = True, checkpoint.checkpoint_id if checkpoint else None
        return loaded

    return read()


def begin(ctx: Context, run: Run, config: Any) -> Op[CheckpointTuple | None]:
    """A run's first read. It waits for the thread, and gives what the thread holds once it is the run's."""
    checkpoint_id, arrived = locate(ctx, config)[2], list[tuple[Top, _Read, set[str] | None]]()
    answers = run.chain.answers if run.chain else None

    def read(top: Top) -> Op[_Read]:
        if top.latest is None and checkpoint_id is None:
            return _Read(ObjectReader(ctx, run.root.thread))
        is_latest = top.latest and checkpoint_id in (None, top.latest.checkpoint_id)
        return (yield from _read(Finder(ctx, run.root), config, checkpoint_id, top.latest if is_latest else None))

    def on_arrival(top: Top) -> Op[None]:
        found = yield from read(top)
        subgraphs = None if answers is None else (yield from waiting.subgraphs_at_a_pause(ctx, run.root, found.loaded))
        arrived.append((top, found, subgraphs))

    yield from ctx.moving(run.root.thread_id, for_good=False)
    run.holder.check_the_lock()
    if run.chain:
        arrival = yield from run.holder.enter(ctx, ctx.wait_seconds, on_arrival)
        yield from before_writing(ctx, THREADS)
    else:
        # We will not see it end, so each of its puts takes the lease for itself.
        arrival = Arrival((yield from both(read_top(ctx, run.root), before_writing(ctx, THREADS)))[0], None)
        yield from on_arrival(arrival.top)
    top, (first, (reader, checkpoint, loaded), subgraphs) = arrival.top, arrived[0]
    if (yield from draft.after_its_commit(run.root, top.listing)).fence != top.fence:
        # We came as a restore was about to end, and start from what it has brought.
        yield from run.holder.let_go(ctx)
        return (yield from begin(ctx, run, config))
    yield from waiting.check_the_checkpoint(run, arrival, checkpoint_id)
    is_of_the_latest = checkpoint_id is None or (top.latest and top.latest.checkpoint_id == checkpoint_id)
    if not waiting.is_unchanged(first, top):
        before, (reader, checkpoint, loaded) = loaded, (yield from read(top))
        if answers is not None and is_of_the_latest:
            waiting.check_the_question(run.root.thread_id, answers, before, loaded)
    elif subgraphs is not None and is_of_the_latest and arrival.rival_base is not None:
        yield from waiting.check_the_subgraphs(ctx, run.root, loaded, subgraphs)
    if (yield from waiting.retire_a_straggler(reader, run, arrival)):
        return (yield from begin(ctx, run, config))
    if answers is not None:
        yield from waiting.check_the_claim(ctx, run, top)
    if run.holder.tenure and run.holder.tenure.lease.lapsed:
        # Another run may have answered what we have read, and no later check comes before our first node.
        raise ConflictError(
            f"Reading thread {run.root.thread_id!r} took longer than this run's lease, so another run may hold it "
            "now. No node has run. Try again."
        )
    run.has_listed(top.listing, top.latest, top.at)
    if checkpoint:
        run.has_read(checkpoint, top.at)
    # The run may reach a subgraph's static pause without storing a checkpoint of the root.
    run.has_work_left = loaded is not None and internals.has_work_left(loaded.checkpoint["channel_values"])
    return loaded


def get_delta_channel_history(ctx: Context, config: Any, channels: Sequence[str]) -> Op[dict[str, DeltaChannelHistory]]:
    run = running.find(ctx, locate(ctx, config)[0], config) if channels else None
    return delta_channel.get_history(ctx, config, channels, run.fences if run else None)


def _read(finder: Finder, config: Any, checkpoint_id: str | None, found: CheckpointObjects | None = None) -> Op[_Read]:
    ctx, namespace = finder.ctx, finder.namespace

    def read(checkpoint: CheckpointObjects) -> Op[_Read]:
        reader = ObjectReader(ctx, namespace.thread)
        if checkpoint_id is None and ctx.cache.limit:
            yield from _fetch_with_anchors(reader, checkpoint)
        loaded = yield from load(reader, checkpoint)
        clock_skew.catch_up(config, checkpoint.checkpoint_id)
        if reader.manifest(checkpoint).anchors:
            delta_channel.note_manifest(ctx, checkpoint)
        return _Read(reader, checkpoint, loaded)

    if result := (yield from reading(finder, checkpoint_id, read, found)):
        return result
    # LangGraph's server replays a DeltaChannel by id, and takes None for the start of the thread.
    if checkpoint_id and (child := (yield from _replaying_child(ctx, namespace, checkpoint_id))):
        yield from _refuse_a_gap(ctx, child, checkpoint_id)
    return _Read(ObjectReader(ctx, namespace.thread))


def _fetch_with_anchors(reader: ObjectReader, checkpoint: CheckpointObjects) -> Op[None]:
    """LangGraph asks for a DeltaChannel's history next. Its snapshot comes a trip sooner if it comes with the bases."""
    yield from reader.fetch([checkpoint.manifest, *checkpoint.pending])
    manifest, namespace = reader.manifest(checkpoint), checkpoint.namespace
    if anchors := delta_channel.anchor_keys(namespace, manifest):
        yield from reader.fetch([*needs(namespace, values_of(manifest)), *anchors.values()])


def _replaying_child(ctx: Context, namespace: NamespaceRef, parent_id: str) -> Op[CheckpointObjects | None]:
    """A child of that checkpoint, if the DeltaChannel of some listed checkpoint replays through the two."""
    cursor, newer = Cursor.open(namespace), []
    while (checkpoint := (yield from cursor.pop())) and checkpoint.checkpoint_id > parent_id:
        if checkpoint.readable:
            newer.append(checkpoint)
    child, is_reached = None, False
    for batch in batches(reversed(newer), 16):
        reader, has_delta_channels = ObjectReader(ctx, namespace.thread), False
        yield from reader.fetch(checkpoint.manifest for checkpoint in batch)
        for checkpoint in batch:
            # A manifest that does not open raises when it is itself read.
            with suppress(TigrisError):
                manifest = reader.manifest(checkpoint)
                has_delta_channels |= bool(manifest.delta_channels)
                child = checkpoint if manifest.anchors and manifest.parent_id == parent_id else child
                is_reached |= checkpoint.listed and any(at <= parent_id for at, _ in manifest.anchors.values())
            if child and is_reached:
                return child
        if not has_delta_channels:
            break
    return None


def _refuse_a_gap(ctx: Context, child: CheckpointObjects, parent_id: str) -> Op[None]:
    """Raise if the parent is gone although its child, which replays it, can still be read."""
    namespace, error = child.namespace, missing(keys.checkpoint(child.namespace.folder, parent_id))
    # The child is checked after the parent. A prune that takes both is then not mistaken for a gap.
    parent = yield from Cursor.open(namespace, only=parent_id).pop()
    # One look is two listings. A removal that runs between them can show us the child's manifest without the
    # marker that hid it, so the child must show twice.
    for _ in range(2):
        if (parent and parent.readable) or (yield from Finder(ctx, namespace).find(child.checkpoint_id)) is None:
            return
    if parent and parent.manifests:
        raise ConflictError(
            f"Checkpoint {parent_id!r} of thread {namespace.thread_id!r} is being removed, and a DeltaChannel of "
            f"{child.checkpoint_id!r} needs it. Read the latest checkpoint, or run the removal again."
        )
    raise error
