"""Bringing one thread into a bucket whole: it is built in memory, uploaded as a draft, and shown in one step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, TypeVar

from langgraph.checkpoint.serde.base import SerializerProtocol

from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import ConflictError
from langgraph_tigris._format import names, seqs
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.pager import Pager, folders
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.waves import both, each, one
from langgraph_tigris._migrate.importers import receipts
from langgraph_tigris._migrate.importers.exclusive import blocking, exclusively
from langgraph_tigris._migrate.importers.old_threads import OldThreads
from langgraph_tigris._migrate.importers.receipts import Outline, Receipt
from langgraph_tigris._migrate.importers.staging import Staging
from langgraph_tigris._migrate.readers import export
from langgraph_tigris._migrate.readers.checks import check_fallback
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._threads import dating, fencing
from langgraph_tigris._threads.draft import Draft
from langgraph_tigris._threads.transfer import Transfer, whole

T = TypeVar("T")
# So many checkpoints are read between two chances to renew the lease.
_STEP = 32
# The body of a deleted thread's marker. A moved one's has the digest of what the old side held.
DELETED = b"-"


class TooLarge(Exception):
    """The thread does not fit in the memory that the caller allows."""


class Diverged(ConflictError):
    """The bucket has turns that the old side lacks."""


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


@dataclass
class ThreadImport:
    """Call it only under the lock of `exclusively`."""

    ctx: Context
    old: OldThreads
    thread_id: str
    most_bytes: float = float("inf")
    mark: str = receipts.UNMARKED

    def run(self, outline: Outline, there: ThreadListing) -> Op[Receipt | None]:
        """None if there was nothing to bring, or if it belongs to a user who has been erased."""
        removed = yield from self._removed()
        # An erasure may have gone by a field that this process does not index.
        fields = filter(None, map(names.parse_label, sorted(removed.fields)))
        ctx = replace(self.ctx, index_fields=tuple(dict.fromkeys([*self.ctx.index_fields, *fields])))
        draft = Draft(ctx, there)
        staging = Staging(ctx, self.thread_id, seq := draft.seq)
        staged = yield from self._stage(staging, removed)
        if not staged.listed() or (yield from self._is_erased(staged, removed)):
            return None
        if there.latest and _may_have_gone_on(there) and ("", there.latest.checkpoint_id) not in staging.digests:
            raise Diverged(f"Thread {self.thread_id!r} has diverged, with turns in the target that the source lacks.")

        def fill() -> Op[Receipt | None]:
            yield from Transfer(staging.place, whole(staged), draft).run(is_held=bool(staged.holds or there.holds))
            # A removal leaves its marker and then looks in the index. We do the reverse, so one sees the other.
            now, lately = yield from both(draft.check(), self._removed())
            if (
                lately.fields != removed.fields
                or lately.runs_of(staged) != removed.runs_of(staged)
                or (yield from self._is_erased(staged, lately))
            ):
                yield from draft.erase()
                return None
            if not now.contents <= there.contents:
                raise ConflictError(f"Thread {self.thread_id!r} was written to as it was being imported.")
            ours = [meta for meta in now.objects if seqs.is_stamped(meta.key, seq)]
            target = receipts.outline_of(ThreadListing(ctx, self.thread_id, ours, now.now))
            receipt = Receipt(outline.digest, target.digest, len(staging.digests), staging.writes, self.mark)
            marks = [receipt.name(seq), *(meta.key[len(staged.thread) :] for meta in staged.imports.values())]
            yield from draft.store(Put(draft.thread + name) for name in marks)
            return receipt

        if (receipt := (yield from draft.writing(fill()))) is None:
            return (yield from self.run(outline, there))
        yield from draft.commit("imported")
        return receipt

    def _stage(self, staging: Staging, removed: _Removed) -> Op[ThreadListing]:
        ctx, thread_id, entries = staging.ctx, self.thread_id, self.old.entries(self.thread_id)
        while (yield from blocking(lambda: staging.add(islice(entries, _STEP)))):
            if staging.size > self.most_bytes:
                raise TooLarge
        yield from blocking(staging.verify)
        if staging.digests and (extras := (yield from blocking(lambda: self.old.extras(thread_id)))):
            staging.run(export.put_extras(ctx, thread_id, extras))
        if staging.saved_at is not None:
            staging.run(dating.backdate(ctx, thread_id, staging.saved_at))
        if removed.runs and (tags := removed.runs_of(staging.run(list_thread(ctx, thread_id)))):
            staging.run(Removal(ctx, grace=0).delete_tagged(tags))
        return staging.run(list_thread(ctx, thread_id))

    def _removed(self) -> Op[_Removed]:
        index = self.ctx.keys.moved + "index/"
        fields = frozenset(folder[len(index) : -1] for folder in (yield from folders(index)))
        runs = (yield from Pager(f"{index}{RUN_ID}/").rest()) if RUN_ID in fields else []
        return _Removed(fields, frozenset(meta.key.rpartition("/")[2] for meta in runs))

    def _is_erased(self, staged: ThreadListing, removed: _Removed) -> Op[bool]:
        markers = {self.ctx.keys.moved_value(tag) for tag in staged.tags if tag.field in removed.fields - {RUN_ID}}
        return any((yield from each(map(Head, sorted(markers)))))


def _may_have_gone_on(there: ThreadListing) -> bool:
    """Whether the thread has been written to since an import. If not, what the old side lacks was removed there."""
    return all(meta.modified < there.last_activity for meta in there.receipts)


def is_due(outline: Outline, there: ThreadListing) -> bool:
    """Whether the old side has something that the bucket lacks, and the bucket nothing newer."""
    receipt, newest = receipts.receipt_in(there), receipts.outline_of(there).newest
    if outline.newest is None or (receipt and receipt.source == outline.digest):
        return False
    return newest is None or newest <= outline.newest


@dataclass
class ThreadFallback:
    """Once a thread has its marker under moved/, the bucket alone has the say over it."""

    old: OldThreads
    # It carries values as bytes where it can, as the old side's does.
    serde: Callable[[SerializerProtocol], SerializerProtocol]
    _is_checked: bool = field(default=False, init=False)

    def move(self, ctx: Context, thread_id: str, for_good: bool) -> Op[None]:
        marker = ctx.keys.moved_thread(thread_id)
        if ctx.cache.get(marker):
            return
        if not (yield from one(Head(marker))):
            outline = yield from blocking(lambda: self._outline(ctx, thread_id))
            if outline.newest is not None:
                yield from twice_if_overtaken(lambda: exclusively(ctx, marker, self._move(ctx, thread_id, outline)))
            elif for_good:
                yield [Put(marker)]
            else:
                return
        ctx.cache.set(marker, True)

    def _outline(self, ctx: Context, thread_id: str) -> Outline:
        if not self._is_checked:
            with self.old.guard():
                check_fallback(self.old.open().saver, "checkpoints", ctx.codec)
            self._is_checked = True
        return self.old.outline(thread_id)

    def _move(self, ctx: Context, thread_id: str, outline: Outline) -> Op[None]:
        marker, carrying = ctx.keys.moved_thread(thread_id), ctx.with_serde(self.serde(ctx.codec.serde))
        has_moved, there = yield from both(one(Head(marker)), list_thread(ctx, thread_id))
        if has_moved:
            return
        # With the digest of what came over, a later migration can tell if the old side has more.
        digest = outline.digest
        if is_due(outline, there):
            try:
                yield from ThreadImport(carrying, self.old, thread_id).run(outline, there)
            except Diverged:
                digest = ""
        else:
            digest = receipt.source if (receipt := receipts.receipt_in(there)) else digest
            yield from fencing.clear_thread(ctx, thread_id) if there.fences.drafts else ()
        yield [Put(marker, digest.encode(), immutable=True)]

    def close(self, ctx: Context, thread_id: str) -> Op[None]:
        marker = ctx.keys.moved_thread(thread_id)
        closing = one(Put(marker, DELETED))
        yield from closing if (yield from one(Head(marker))) else exclusively(ctx, marker, closing)
