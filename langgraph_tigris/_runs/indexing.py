"""The index entries that one put or one `put_writes` makes due."""

from collections.abc import Mapping
from typing import Any

from langgraph_tigris._checkpoints import internals
from langgraph_tigris._checkpoints.building import NewCheckpoint
from langgraph_tigris._format import activity, keys
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.records import Manifest
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._index import headline, owners, recent
from langgraph_tigris._index.owners import Act
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._runs.run import Run


def given_tags(ctx: Context, config: Any, metadata: Mapping[str, Any]) -> list[Tag]:
    return [
        Tag.of(field, value) for field in ctx.index_fields for value in internals.values_for(field, config, metadata)
    ]


def given_fields(ctx: Context, config: Any, metadata: Mapping[str, Any]) -> dict[str, object]:
    given = {field: internals.values_for(field, config, metadata) for field in ctx.index_fields if field != RUN_ID}
    return {field: headline.as_metadata(values) for field, values in given.items() if values}


class Indexing:
    """For one checkpoint."""

    def __init__(self, ctx: Context, run: Run, new: NewCheckpoint, parent: Manifest | None, is_own: bool) -> None:
        self.ctx, self.run, self.new, self.parent, self.parent_is_own = ctx, run, new, parent, is_own
        self.entering = recent.Entering(ctx, new.namespace, run.activity, run.record_values)
        # An erasure and `delete_for_runs` rely on the index, so these keys must land before the manifest.
        self.before: list[str] = []

    def enter(self, given: list[Tag], seq: Seq, is_paused: bool) -> list[Tag]:
        """Gives the checkpoint's tags."""
        namespace, known = self.new.namespace, self._parents_tags()
        earlier = recent.earlier_values(self.entering.known)
        wanted = owners.tags_for(self._act(), given, recent.values_of(known.values(), *earlier))
        tags = list(dict.fromkeys(known.get(tag[:2], tag._replace(seq=seq)) for tag in wanted))
        for tag in tags:
            if tag.seq == seq:
                self.before += keys.tag(namespace.thread, tag), self.ctx.keys.entry(namespace.thread_id, tag)
        # A migration enters its threads at the end, under their own times.
        if not namespace.is_root or self.ctx.importing:
            return tags
        if self.parent is None:
            # What the listing showed may be an expired thread's, so it is neither used again nor inherited from.
            self.entering.start_afresh(self.new.id)
            earlier = []
        elif self.new.parent_id != self.new.id:
            self.entering.leave_status(self.parent.checkpoint_id)
        self.entering.enter(seq, recent.values_of(tags, *earlier))
        if is_paused:
            self.entering.enter(seq, recent.values_of(tags, *earlier), activity.INTERRUPTED, self.new.id)
        if self.run.holder.tenure is None:
            self.entering.spare_those_of_rivals(seq)
        return tags

    def _parents_tags(self) -> dict[tuple[str, str], Tag]:
        """If release 0.2 stored the parent and crashed, the entry of its run id may be missing."""
        tags = filter(None, map(Tag.parse, self.parent.tags if self.parent else ()))
        return {tag[:2]: tag for tag in tags if self.parent_is_own or tag.field != RUN_ID}

    def _act(self) -> Act:
        is_root = self.new.namespace.is_root
        if self.ctx.importing and not is_root:
            # The root's checkpoints say whose the thread is.
            return Act.RESUME
        if self.parent is None and is_root:
            return Act.INPUT
        if self.run.runtime is not None:
            return Act.INPUT if self.run.has_input else Act.RESUME
        if self.new.metadata.get("source") in ("update", "fork"):
            return Act.UPDATE
        if self.ctx.importing and self.parent:
            before = self.ctx.codec.loads(*self.parent.checkpoint)
            return Act.INPUT if internals.has_new_input(self.new.checkpoint, before) else Act.RESUME
        return Act.INPUT


def enter_statuses(
    ctx: Context, run: Run, given: list[Tag], checkpoint_id: str, seq: Seq, statuses: set[str]
) -> recent.Entering:
    """For a checkpoint of the root at which the thread has paused or failed."""
    entering = recent.Entering(ctx, run.root, run.activity, run.record_values)
    earlier = recent.earlier_values(entering.known)
    tags = owners.tags_for(Act.INPUT if run.has_input else Act.RESUME, given, recent.values_of((), *earlier))
    for status in (activity.WRITTEN, *sorted(statuses)) if statuses else ():
        entering.enter(seq, recent.values_of(tags, *earlier), status, checkpoint_id)
    return entering
