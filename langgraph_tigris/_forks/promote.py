"""What a fork has changed, and taking those changes into its source.

An overlay is compared with its source as of the cut. Other forks keep no such view. They are compared with the source
as it is now, and the times of the objects tell which of the two made each difference.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._conversations import replay
from langgraph_tigris._errors import ConflictError, ThreadBusyError
from langgraph_tigris._forks import comparing, late
from langgraph_tigris._forks.comparing import Namespace, Selection, note, note_items
from langgraph_tigris._forks.forks import Forks
from langgraph_tigris._forks.records import STARTED, Fork, ForkRecords, refuse_beside_a_fallback
from langgraph_tigris._format import limits, overlay_keys, seqs
from langgraph_tigris._format.packs import Record
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context, Place
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._locks import tickets
from langgraph_tigris._reports import Changes
from langgraph_tigris._runs import running
from langgraph_tigris._store import compare
from langgraph_tigris._store.listing import ItemListing
from langgraph_tigris._threads import fencing
from langgraph_tigris._threads.replace import replace

_CHANGED = "The source has changed it since the fork was made."
_BUSY = "A run or a lock holds it in the source."


class Birth(NamedTuple):
    """When a fork that is no overlay was made: its record's seq, and by the server's clock its start and end."""

    seq: Seq
    started: float
    ended: float


def _birth_of(records: ForkRecords, name: str) -> Op[Birth]:
    record = yield from records.get(name)
    if record is None:
        raise ConflictError(f"Fork {name!r} has been dropped.")
    times = []
    for key in (records.key(name), records.fork(record).prefix + STARTED):
        times += [meta.modified for meta in (yield from Pager(key, limit=1).next()) if meta.key == key]
    times = times[: 1 if record.kind == "native" else 2] or [seqs.seconds(record.seq)]
    return Birth(record.seq, times[-1], times[0])


def promote(
    forks: Forks,
    place_of: Callable[[Fork], Place],
    name: str,
    selection: Selection,
    looks_only: bool = False,
    dry_run: bool = False,
) -> Op[Changes]:
    refuse_beside_a_fallback(forks.records.ctx)
    fork, ctx = (yield from forks.open(name)), forks.records.ctx
    origin: Place | Birth
    unseen: set[str] = set()
    source = overlay_keys.source_of(fork.prefix)
    if source and fork.kind == "overlay":
        origin = Place(ctx.at(source[1].prefix(source[0], bare=True)))
        if not looks_only:
            unseen = yield from late.unseen_by(*source)
    else:
        origin = yield from _birth_of(forks.records, name)
    promotion = _Promotion(
        ctx, place_of(fork), origin, selection, looks_only, dry_run, unseen, running.tickets_here(ctx)
    )
    return (yield from promotion.run())


def unless_refused(report: Changes) -> Changes:
    if report.refused:
        raise ConflictError(
            f"{len(report.refused):,} of the threads and namespaces were not promoted, since the source has changed "
            f"them after the fork was made, or they are busy: {sorted(report.refused)[:20]}. The others were. "
            "dry_run=True lists all."
        )
    return report


@dataclass
class _Promotion:
    """With `looks_only`, it lists the fork's changes, whatever the source has done since."""

    ctx: Context
    fork: Place
    # For an overlay, the source as of its cut.
    origin: Place | Birth
    selection: Selection
    looks_only: bool
    dry_run: bool
    # The slow writes that the cut includes, and that the overlay may not have seen.
    unseen: set[str]
    # Those of the `lock()` blocks that our caller is inside. They make no thread busy.
    own_tickets: Collection[str]
    report: Changes = field(default_factory=Changes)

    def run(self) -> Op[Changes]:
        places, skips = [self.fork], Skips(self.report.skipped)
        places += [] if isinstance(self.origin, Place) and self.looks_only else [Place(self.ctx)]
        thread_ids, folders = self.selection.thread_ids, None
        if isinstance(self.origin, Place):
            written, folders = yield from comparing.written_in(self.fork)
            places, thread_ids = [*places, self.origin], written if thread_ids is None else thread_ids
        yield from comparing.each_thread(places, thread_ids, skips, self._thread)
        yield from comparing.each_namespace(places, self.selection.namespaces, skips, self._namespace, folders)
        return comparing.finish(self.report, skips)

    def _thread(self, forked: ThreadListing, there: ThreadListing, base: ThreadListing | None = None) -> Op[None]:
        """If we only look at an overlay, `there` is the thread as of the cut."""
        thread_id, ours, theirs = forked.thread_id, there.contents, forked.contents
        if replay.NAME.fullmatch(thread_id) and not self.selection.thread_ids:
            # It has its original's user_id, and would show among that user's conversations.
            return
        if isinstance(self.origin, Birth):
            we_changed = _is_touched(there, self.origin.seq, self.origin.started)
            is_touched = _is_touched(forked, self.origin.seq, self.origin.ended)
            existed = _has_old(there, self.origin.seq, self.origin.started)
            existed |= _has_old(forked, self.origin.seq, self.origin.ended)
            they_changed = ours != theirs and (
                is_touched or (existed and not theirs) or not (we_changed or ours <= theirs)
            )
            we_changed |= _may_have_missed_it(forked, there, self.origin.started)
            we_changed |= existed and not ours
            we_changed |= bool(ours & theirs) and _missed_the_latest(forked, there, self.origin.started)
        else:
            was = (base or there).contents
            existed, they_changed = bool(was), theirs != was
            # An earlier promotion of the same thread is no change of the source's own.
            we_changed = ours != was and not was <= ours <= theirs
            we_changed |= self._landed_late(meta.key for meta in (base or there).objects)
        if self.selection.thread_ids and not (ours or theirs or existed):
            self.report.skipped[thread_id] = "Neither the fork nor its source has that thread."
        elif self.looks_only:
            if they_changed and (existed or theirs):
                note(self.report.threads, thread_id, existed, theirs)
        elif ours == theirs and there.fences.fence and not self.dry_run:
            yield from fencing.clear_thread(self.ctx, thread_id)
        elif they_changed and ours != theirs and we_changed:
            self.report.refused[thread_id] = _CHANGED
        elif they_changed and ours != theirs:
            try:
                yield from self._check_that_it_is_free(there)
                if not self.dry_run:
                    # A run may also begin while we copy.
                    yield from replace(
                        self.fork, forked, self.ctx, there, "promoted", self._check_that_it_is_free(there)
                    )
            except ThreadBusyError:
                self.report.refused[thread_id] = _BUSY
            else:
                note(self.report.threads, thread_id, ours, theirs)

    def _check_that_it_is_free(self, there: ThreadListing) -> Op[None]:
        if (yield from tickets.of_thread(self.ctx, there.thread_id)).is_busy(tickets.top_of(there), self.own_tickets):
            raise ThreadBusyError(_BUSY)

    def _namespace(
        self, forked: ItemListing, there: ItemListing, base: ItemListing | None = None
    ) -> Op[Op[None] | None]:
        now, origin = self.ctx.clock(), self.origin
        fork = compare.PlacedNamespace(self.fork, forked, now)
        source = compare.PlacedNamespace(Place(self.ctx), there, now)
        if isinstance(origin, Birth):
            namespace, differing = yield from compare.difference(source, fork)
            theirs = {key: pair for key, pair in differing.items() if _made_by(pair[1], pair[0], origin.seq)}
            we_changed = any(_made_by(ours, other, origin.seq) for ours, other in differing.values())
            # A put that was under way as the fork was made, or from a slow clock, looks like one that it deleted.
            lacking = {key: ours.entry.seq for key, (ours, other) in theirs.items() if ours and not other}
            for key in (yield from compare.never_had(fork, lacking)):
                del theirs[key]
                we_changed = True
        else:
            cut = compare.PlacedNamespace(origin, base or there, now)
            namespace, theirs = yield from compare.difference(cut, fork)
            we_changed = False
            if theirs and base:
                differing = (yield from compare.difference(source, fork)).items
                we_changed = bool(differing.keys() & (yield from compare.difference(cut, source)).items.keys())
                we_changed |= self._landed_late(pack.key for pack in base.listed)
                theirs = {key: differing[key] for key in theirs if key in differing}
        if namespace[:1] == (replay.ITEMS,) and not self.selection.namespaces:
            return None
        if theirs and we_changed and not self.looks_only:
            self.report.refused[".".join(namespace)] = _CHANGED
        elif self.looks_only or self.dry_run:
            note_items(self.report, namespace, theirs)
        elif theirs:
            return self._finish(namespace, (yield from compare.take_over(source, fork, namespace, theirs)))
        return None

    def _finish(self, namespace: Namespace, taking: compare.TakeOver) -> Op[None]:
        if (yield from taking.overtaken()):
            yield from taking.withdraw()
            self.report.refused[".".join(namespace)] = _CHANGED
        else:
            yield from taking.finish()
            note_items(self.report, namespace, taking.items)

    def _landed_late(self, at_the_cut: Iterable[str]) -> bool:
        if not (self.unseen and isinstance(self.origin, Place)):
            return False
        return any(late.name_of(self.origin.ctx.keys.prefix, key) in self.unseen for key in at_the_cut)


def _missed_the_latest(forked: ThreadListing, there: ThreadListing, started: float) -> bool:
    """Its PUT may have been under way while the fork was made, on a server that stamps a PUT when it begins."""
    latest = there.latest
    if latest is None or there.written_at(latest.manifest.meta) < started - limits.DEADLINE_SECONDS:
        return False
    return all(checkpoint.checkpoint_id != latest.checkpoint_id for checkpoint in forked.checkpoints())


def _may_have_missed_it(forked: ThreadListing, there: ThreadListing, started: float) -> bool:
    """A new thread whose first PUT was under way looks like one that the fork has deleted and swept."""
    is_new = len(there.listed().get(there.root, ())) == 1
    return is_new and not (forked.objects or forked.fences.fence) and _missed_the_latest(forked, there, started)


def _is_touched(listing: ThreadListing, seq: Seq, since: float) -> bool:
    parts = [part for namespace in listing.namespaces.values() for part in namespace.parts + namespace.hidden]
    if any(part.seq > seq for part in listing.record):
        return True
    return listing.fences.fence > seq or any(part.seq > seq or listing.written_at(part.meta) > since for part in parts)


def _has_old(listing: ThreadListing, seq: Seq, since: float) -> bool:
    """Whether the thread has a checkpoint from before the fork, which has that seq and was made at that time.

    A thread that has an import mark is judged by its seqs alone, since the times of its objects mislead:

    1. The source has a thread, and the fork is made.
    2. The fork deletes the thread.
    3. `rekey` rewrites the source's objects, which gives them a new time, and leaves a mark.
    4. By those times the source made the thread after the fork, so a promotion would pass over the delete in silence.

    A slow clock can make a new thread look old in this way. The promotion is then refused, which loses nothing.
    """
    listed = (checkpoint.manifest for checkpoint in listing.checkpoints() if checkpoint.manifests)
    return any(part.seq <= seq and (part.meta.modified <= since or listing.imports) for part in listed)


def _made_by(own: Record | None, other: Record | None, seq: Seq) -> bool:
    """Whether the side that has `own` has put or deleted the item since the fork was made."""
    return own.entry.seq > seq if own else other is not None and other.entry.seq <= seq
