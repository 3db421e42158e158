"""Bringing one thread into a bucket whole.

1. Replay its checkpoints under a draft, and upload their objects a batch at a time.
2. Read every checkpoint back, and take out the runs that were deleted beside a fallback.
3. Look for an erasure, and for a turn that was saved meanwhile.
4. Put up the draft's fence. A crash before that changes nothing.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.record import read_record
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import ConflictError
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import keys, names, seqs, thread_record
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._index import status
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.pager import Pager, folders
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.waves import both, each
from langgraph_tigris._migrate.comparing import Diverged, History, last_saved_at, report_of
from langgraph_tigris._migrate.importers import receipts
from langgraph_tigris._migrate.importers.old_threads import OldThreads
from langgraph_tigris._migrate.importers.receipts import Outline, Receipt
from langgraph_tigris._migrate.importers.staging import Staging
from langgraph_tigris._migrate.readers.carried import CarriedCheckpoint
from langgraph_tigris._migrate.readers.export import Extras, OldestFirst, extras_of, relative_key
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._threads import dating, holds, update
from langgraph_tigris._threads.draft import Draft

T = TypeVar("T")


class _RemovedMeanwhile(Exception):
    """A run was deleted, or an erasure went by a new field, after the draft was begun."""


def twice_if_overtaken(attempt: Callable[[], Op[T]]) -> Op[T]:
    """An importer that stalled may land its last request, or a delete may begin, under ours. We then look afresh."""
    try:
        return (yield from attempt())
    except Diverged:
        raise
    except ConflictError:
        return (yield from attempt())


class _Removed(NamedTuple):
    """What the markers under moved/index/ say: the fields that they go by, and the digests of the deleted runs."""

    fields: frozenset[str]
    runs: frozenset[str]

    def runs_of(self, thread: ThreadListing) -> list[Tag]:
        return [tag for tag in thread.tags if tag.field == RUN_ID and tag.digest in self.runs]


def _read_removed(ctx: Context) -> Op[_Removed]:
    index = ctx.keys.moved + "index/"
    fields = frozenset(folder[len(index) : -1] for folder in (yield from folders(index)))
    runs = (yield from Pager(f"{index}{RUN_ID}/").rest()) if RUN_ID in fields else []
    return _Removed(fields, frozenset(meta.key.rpartition("/")[2] for meta in runs))


@dataclass
class ThreadImport:
    """Call it only under the lock of `exclusively`."""

    ctx: Context
    old: OldThreads
    outline: Outline
    there: ThreadListing
    mark: str = receipts.UNMARKED
    # The caller has compared the two histories, and means the target's to go.
    is_compared: bool = False
    # The target's checkpoints that stay, since the source has merely pruned them. With None, nothing of it stays.
    kept: Collection[tuple[str, str]] | None = None

    def run(self) -> Op[Receipt | None]:
        """None if there was nothing to bring, or if it belongs to a user who has been erased."""
        while True:
            removed, _ = yield from both(_read_removed(self.ctx), before_writing(self.ctx, THREADS))
            try:
                return (yield from _Attempt(self, removed).run())
            except _RemovedMeanwhile:
                continue


class _Attempt:
    def __init__(self, job: ThreadImport, removed: _Removed) -> None:
        self.job, self.removed, self.there, self.thread_id = job, removed, job.there, job.there.thread_id
        # An erasure may have gone by a field that this process does not index.
        fields = filter(None, map(names.parse_label, sorted(removed.fields)))
        self.ctx = replace(job.ctx, index_fields=tuple(dict.fromkeys([*job.ctx.index_fields, *fields])))
        self.draft = Draft(self.ctx, job.there)
        self.staging = Staging(self.draft)
        self._unread_kept = set(job.kept or ())
        self._next_of_the_target = OldestFirst(self.ctx, self.thread_id).next
        self._next_of_the_source = job.old.oldest_first(self.thread_id)
        self._is_all_staged = False

    def run(self) -> Op[Receipt | None]:
        # Most threads fit in one batch, so nothing of an erased user's is ever sent, not even the draft's marker.
        if not (yield from self._stage_a_batch()):
            return None
        receipt = yield from self.draft.writing(self._fill())
        if receipt:
            yield from self.draft.commit("imported")
        return receipt

    def _fill(self) -> Op[Receipt | None]:
        yield from self.staging.view.upload()
        while not self._is_all_staged:
            if not (yield from self._stage_a_batch()):
                yield from self.draft.erase()
                return None
            yield from self.staging.view.upload()

        # A removal leaves its marker and then looks in the index. We do the reverse, so one sees the other.
        now, lately = yield from both(self.draft.check(), _read_removed(self.ctx))
        staged = yield from self.staging.listing()
        if (yield from self._is_erased(staged, lately)):
            yield from self.draft.erase()
            return None
        if lately.fields != self.removed.fields or lately.runs_of(staged) != self.removed.runs_of(staged):
            yield from self.draft.erase()
            raise _RemovedMeanwhile
        has_lost_some = self.job.kept and now.contents != self.there.contents
        if has_lost_some or not now.contents <= self.there.contents:
            raise ConflictError(f"Thread {self.thread_id!r} was written to as it was being imported.")
        return (yield from self._leave_a_receipt(now))

    def _stage_a_batch(self) -> Op[bool]:
        """False if the thread turns out to be empty, or an erased user's."""
        while not (self._is_all_staged or self.staging.has_a_batch):
            if carried := (yield from self._next()):
                yield from self.staging.add(carried)
            else:
                yield from self._finish()
                self._is_all_staged = True
        staged = yield from self.staging.listing()
        if not staged.listed() or (yield from self._is_erased(staged, self.removed)):
            return False
        if self._is_all_staged:
            yield from self._check_it_has_not_diverged(staged)
        return True

    def _next(self) -> Op[CarriedCheckpoint | None]:
        while self._unread_kept and (carried := (yield from self._next_of_the_target())):
            if carried.key in self._unread_kept:
                self._unread_kept.remove(carried.key)
                return carried
        return (yield from self._next_of_the_source())

    def _finish(self) -> Op[None]:
        staging, run = self.staging, self.staging.view.run
        if not self._from_the_source():
            if staging.history:
                raise ConflictError(f"Thread {self.thread_id!r} was deleted in the source as it was read.")
            return
        yield from staging.verify()
        extras = yield from self.job.old.extras(self.thread_id)
        if self.job.kept is not None:
            extras = _joined(extras, self.there, self.job.kept)
        elif self.there.holds:
            extras = extras._replace(is_held=True)
        if self.job.kept is not None or not self.job.is_compared:
            own = yield from read_record(ObjectReader(self.ctx, self.there.thread), self.there.top)
            extras = extras._replace(record=thread_record.merged([extras.record or {}, own]))
        if tags := self.removed.runs_of((yield from staging.listing())):
            removal = yield from run(Removal(staging.ctx, grace=0).delete_tagged(tags))
            if removal.skipped:
                raise ConflictError(removal.skipped[self.thread_id])
        yield from run(complete(staging.ctx, self.thread_id, extras, last_saved_at(staging.history)))

    def _from_the_source(self) -> History:
        return {key: summary for key, summary in self.staging.history.items() if key not in (self.job.kept or ())}

    def _check_it_has_not_diverged(self, staged: ThreadListing) -> Op[None]:
        """The source must have the target's last step: its checkpoint, those of its subgraphs, and their writes."""
        latest = self.there.latest
        if self.job.is_compared or latest is None or not _may_have_gone_on(self.there):
            return
        brought = {relative_key(each): each for each in staged.checkpoints() if each.manifests}
        for own in self.there.checkpoints():
            if own.listed and own.checkpoint_id >= latest.checkpoint_id:
                theirs = brought.get(relative_key(own))
                has = (yield from self.staging.view.run(_writes_of(self.staging.ctx, theirs))) if theirs else None
                if has is None or not (yield from _writes_of(self.ctx, own)) <= has:
                    raise Diverged(
                        f"Thread {self.thread_id!r} has diverged, with turns in the target that the source lacks."
                    )

    def _is_erased(self, staged: ThreadListing, removed: _Removed) -> Op[bool]:
        markers = {self.ctx.keys.moved_value(tag) for tag in staged.tags if tag.field in removed.fields - {RUN_ID}}
        return any((yield from each(map(Head, sorted(markers)))))

    def _leave_a_receipt(self, now: ThreadListing) -> Op[Receipt]:
        ours = now.objects_of(self.draft.seq)
        target = receipts.outline_of(ThreadListing(self.ctx, self.thread_id, ours, now.now))
        counts = report_of(self._from_the_source())
        receipt = Receipt(self.job.outline.digest, target.digest, counts.checkpoints, counts.writes, self.job.mark)
        yield from self.draft.store([Put(self.draft.thread + receipt.name(self.draft.seq))])
        return receipt


def _writes_of(ctx: Context, checkpoint: CheckpointObjects) -> Op[set[tuple[str, str]]]:
    reader = ObjectReader(ctx, checkpoint.namespace.thread)
    yield from reader.fetch(checkpoint.pending)
    return {(call.task_id, write.channel) for call in map(reader.writes, checkpoint.pending) for write in call.writes}


def _joined(source: Extras, there: ThreadListing, kept: Collection[tuple[str, str]]) -> Extras:
    """A checkpoint stays in the thread's history if either end lists it."""
    target = extras_of(there)
    listed = {relative_key(checkpoint) for checkpoint in there.checkpoints() if checkpoint.listed}
    only_there = {keys.checkpoint(keys.namespace("", checkpoint_ns), at) for checkpoint_ns, at in kept}
    unlisted = (source.unlisted | only_there) - listed
    return Extras(source.tags + target.tags, unlisted, source.is_held or target.is_held, source.record)


def complete(ctx: Context, thread_id: str, extras: Extras, saved_at: float | None) -> Op[None]:
    """Give a thread what its checkpoints cannot say: the source's markers, its idle time, and its place in searches."""
    listing = yield from list_thread(ctx, thread_id)
    if not listing.listed():
        return
    # One for each value, as it would be after a prune.
    known = {tag[:2] for tag in listing.tags}
    lacking = {tag[:2]: tag for tag in extras.tags if tag[:2] not in known}
    tags = [tag._replace(seq=seqs.stamped(tag.seq, listing.fences.fence)) for tag in lacking.values()]
    yield from each(Put(key) for tag in tags for key in (keys.tag(listing.thread, tag), ctx.keys.entry(thread_id, tag)))
    yield from each(
        Put(checkpoint.marker(keys.UNLISTED))
        for checkpoint in listing.checkpoints()
        if checkpoint.listed and relative_key(checkpoint) in extras.unlisted
    )
    if extras.record:
        yield from update.bring(ctx, thread_id, extras.record)
    if extras.is_held:
        yield from holds.hold(ctx, thread_id)
    if saved_at is not None:
        yield from dating.backdate(ctx, thread_id, saved_at)
    yield from status.enter(ctx, (yield from list_thread(ctx, thread_id)))


def _may_have_gone_on(there: ThreadListing) -> bool:
    """Whether the thread has been written to since an import. If not, what the old side lacks was removed there."""
    return all(meta.modified < there.last_activity for meta in there.receipts)


def is_due(outline: Outline, there: ThreadListing) -> bool:
    """Whether the old side has something that the bucket lacks, and the bucket nothing newer."""
    receipt, newest = receipts.receipt_in(there), receipts.outline_of(there).newest
    if outline.newest is None or (receipt and receipt.source == outline.digest):
        return False
    return newest is None or newest <= outline.newest
