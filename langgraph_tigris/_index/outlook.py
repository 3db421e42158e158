"""The parts of a summary that can take more than the latest manifest: its start, last message and next nodes."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._checkpoints.cursor import Cursor
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import merge
from langgraph_tigris._checkpoints.reader import ObjectReader, needs
from langgraph_tigris._errors import MissingObjectError
from langgraph_tigris._format import messages, seqs
from langgraph_tigris._index import headline, status
from langgraph_tigris._index.recent import STATUSES
from langgraph_tigris._io.requests import Op

_REMOVE_ALL = "__remove_all__"
# A thread whose last message is further back than this gets no preview.
_STEPS_BACK = 25


def created_at(reader: ObjectReader, checkpoint: CheckpointObjects, known: Mapping[str, Any]) -> Op[datetime]:
    with suppress(KeyError, ValueError):
        return datetime.fromisoformat(known[headline.CREATED]).astimezone(UTC)
    # An earlier release began the thread, so its oldest checkpoint must do.
    cursor, oldest = Cursor.open(checkpoint.namespace), checkpoint
    while each := (yield from cursor.pop()):
        if each.readable:
            oldest = each
    yield from reader.fetch([oldest.manifest])
    try:
        return datetime.fromtimestamp(status.written_at(reader, oldest, ()), UTC)
    except MissingObjectError:
        return datetime.fromtimestamp(seqs.seconds(oldest.manifest.seq), UTC)


def last_message(reader: ObjectReader, checkpoint: CheckpointObjects, known: Mapping[str, Any]) -> Op[str | None]:
    if headline.PREVIEW in known:
        return str(known[headline.PREVIEW])
    cursor, removed = Cursor.open(checkpoint.namespace, 40), set[str | None]()
    for _ in range(_STEPS_BACK):
        manifest = reader.manifest(checkpoint)
        if messages.CHANNEL in manifest.values:
            values = yield from values_in(reader, checkpoint, [messages.CHANNEL])
            return _last(messages.members(values[messages.CHANNEL]), removed)
        if messages.CHANNEL not in manifest.anchors or manifest.parent_id is None:
            return None
        # A DeltaChannel's last message is among the writes of the nearest ancestor that has one.
        while (parent := (yield from cursor.pop())) and parent.checkpoint_id > manifest.parent_id:
            pass
        if not (parent and parent.manifests and parent.checkpoint_id == manifest.parent_id):
            return None
        checkpoint = parent
        yield from reader.fetch([parent.manifest, *parent.pending])
        writes = [write for _, write in merge(map(reader.writes, parent.pending)) if write.channel == messages.CHANNEL]
        updates = [reader.ctx.codec.loads(write.type, write.data) for write in writes]
        found = _last([message for update in updates for message in messages.members(update)], removed)
        if found is not None or _REMOVE_ALL in removed:
            return found
    return None


def _last(written: list[Any], removed: set[str | None]) -> str | None:
    """Adds to `removed` the ids of the removals that it passes."""
    for message in reversed(written):
        said = messages.said(message)
        if said.role == messages.REMOVAL:
            removed.add(said.id)
        elif said.id not in removed and _REMOVE_ALL not in removed:
            return headline.preview(message)
    return None


def next_nodes(reader: ObjectReader, checkpoint: CheckpointObjects) -> Op[tuple[str, ...]]:
    channels = list(filter(internals.may_have_work, reader.manifest(checkpoint).values))
    values = yield from values_in(reader, checkpoint, channels)
    calls = [reader.writes(part) for part in checkpoint.pending]
    finished = {
        call.task_path
        for call in calls
        if any(write.idx >= 0 for write in call.writes) and not any(write.channel in STATUSES for write in call.writes)
    }
    return internals.next_nodes(values, {call.task_path for call in calls}, finished)


def values_in(reader: ObjectReader, checkpoint: CheckpointObjects, channels: list[str]) -> Op[dict[str, Any]]:
    namespace, stored = checkpoint.namespace, reader.manifest(checkpoint).values
    yield from reader.fetch(needs(namespace, (stored[channel] for channel in channels)))
    loads = reader.ctx.codec.loads
    return {each: loads(stored[each].type, reader.decode(namespace, each, stored[each])) for each in channels}
