"""Putting threads and namespaces back as a snapshot had them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._errors import TigrisError
from langgraph_tigris._forks import comparing
from langgraph_tigris._forks.comparing import Namespace, Selection, note, note_items
from langgraph_tigris._forks.forks import Forks
from langgraph_tigris._forks.records import Fork, refuse_beside_a_fallback
from langgraph_tigris._io.context import Context, Place
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._locks import tickets
from langgraph_tigris._reports import Changes, Snapshot
from langgraph_tigris._store import compare
from langgraph_tigris._store.listing import ItemListing
from langgraph_tigris._threads import fencing
from langgraph_tigris._threads.replace import replace


def restore(
    forks: Forks, place_of: Callable[[Fork], Place], name: Snapshot | str, selection: Selection, dry_run: bool
) -> Op[Changes]:
    refuse_beside_a_fallback(forks.records.ctx)
    ctx, (snapshot, pin) = forks.records.ctx, (yield from forks.snapshots.find(name))

    def restore_from(place: Place) -> Op[Changes]:
        return _Restore(ctx, place, snapshot.created_at.timestamp(), selection, dry_run).run()

    if pin:
        return (yield from restore_from(Place(ctx.at(pin.prefix(ctx.keys.prefix, bare=True)))))
    # One of Tigris's own is read through a fork of it.
    own = f"restoring-{ctx.sequencer.next()[-8:]}"
    fork = yield from forks.create(own, "native", snapshot, None)
    try:
        report = yield from restore_from(place_of(fork))
    except TigrisError:
        yield from forks.drop(own)
        raise
    yield from forks.drop(own)
    return report


@dataclass
class _Restore:
    ctx: Context
    snapshot: Place
    taken_at: float
    selection: Selection
    dry_run: bool
    report: Changes = field(default_factory=Changes)
    maybe_busy: dict[str, tickets.Tickets] = field(default_factory=dict)

    def run(self) -> Op[Changes]:
        places, skips = (Place(self.ctx), self.snapshot), Skips(self.report.skipped)
        # Listed before the threads, so that a run is either seen here, or shows in what it has stored.
        by_thread = {} if self.dry_run else (yield from tickets.by_thread(self.ctx))
        self.maybe_busy = {thread_id: found for thread_id, found in by_thread.items() if found.is_busy(None)}
        yield from comparing.each_thread(places, self.selection.thread_ids, skips, self._thread, self.maybe_busy)
        yield from comparing.each_namespace(places, self.selection.namespaces, skips, self._namespace)
        return comparing.finish(self.report, skips)

    def _thread(self, there: ThreadListing, wanted: ThreadListing) -> Op[None]:
        found = self.maybe_busy.get(there.thread_id)
        if there.contents != wanted.contents:
            if not self.dry_run:
                yield from replace(self.snapshot, wanted, self.ctx, there, reason="restored")
            note(self.report.threads, there.thread_id, there.contents, wanted.contents)
        elif found and found.is_busy(tickets.top_of(there)):
            # Its run has stored nothing yet. Only a fence keeps it from doing so after we have returned.
            yield from replace(self.snapshot, wanted, self.ctx, there, reason="restored")
        elif self.selection.thread_ids and not wanted.contents:
            self.report.skipped[there.thread_id] = "Neither the snapshot nor the bucket has that thread."
        elif there.fences.fence and not self.dry_run:
            yield from fencing.clear_thread(self.ctx, there.thread_id)

    def _namespace(self, there: ItemListing, wanted: ItemListing) -> Op[Op[None] | None]:
        current = compare.PlacedNamespace(Place(self.ctx), there, self.ctx.clock())
        snapshotted = compare.PlacedNamespace(self.snapshot, wanted, self.taken_at)
        namespace, items = yield from compare.difference(current, snapshotted)
        if self.dry_run or not items:
            note_items(self.report, namespace, items)
            return None
        return self._finish(namespace, (yield from compare.take_over(current, snapshotted, namespace, items)))

    def _finish(self, namespace: Namespace, taking: compare.TakeOver) -> Op[None]:
        """An item that was put while we ran stays, as it would if the put had come just after us."""
        overtaken = yield from taking.overtaken()
        yield from taking.finish(leave_out=overtaken)
        note_items(self.report, namespace, {key: pair for key, pair in taking.items.items() if key not in overtaken})
