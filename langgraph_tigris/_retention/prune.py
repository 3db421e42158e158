"""Pruning and deleting runs: hide what is not kept with markers, and free what has waited."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from langgraph_tigris._checkpoints.lineage import Lineage, may_need
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import ConflictError, InvalidArgumentError, MissingObjectError, TigrisError
from langgraph_tigris._format import keys, names
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._index import status, stragglers
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import RUN_ID, Context, many
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import ObjectMeta, Op, Put
from langgraph_tigris._io.skips import Skips, log_skipped
from langgraph_tigris._io.waves import batches, each, gather, narrowed
from langgraph_tigris._reports import SweepReport
from langgraph_tigris._retention import collect
from langgraph_tigris._retention.choose import newest, other_runs
from langgraph_tigris._threads import fencing
from langgraph_tigris._threads.delete import delete_thread

Choice = Callable[[Lineage, ThreadListing], Op[set[CheckpointObjects]]]
_ATTEMPTS = 8
# So many threads share their DELETE calls. With more, a thread's listing would be old by the time of its deletes.
_THREADS = 100
# The requests that a prune which deletes has under way. A client of boto3 has ten connections by default.
_DELETING = 8


@dataclass
class Removal:
    ctx: Context
    grace: float
    dry_run: bool = False
    report: SweepReport = field(default_factory=SweepReport)

    def __post_init__(self) -> None:
        if not (isinstance(self.grace, int | float) and self.grace >= 0):
            raise InvalidArgumentError("grace_seconds must be a number, 0 or more.")
        self.skips = Skips(self.report.skipped)
        self._garbage: list[collect.Garbage] = []

    def finish(self) -> SweepReport:
        # LangGraph's own callers of prune expect no report, and never look at it.
        log_skipped(self.report.skipped)
        self.skips.finish()
        return self.report

    def prune(self, thread_ids: Iterable[str], strategy: str, keep_last: int) -> Op[SweepReport]:
        if strategy not in ("keep_latest", "delete", "delete_all"):
            raise InvalidArgumentError(f"Unknown strategy {strategy!r}. Use 'keep_latest', 'delete' or 'delete_all'.")
        if not isinstance(keep_last, int) or keep_last < 1 or (keep_last > 1 and strategy != "keep_latest"):
            raise InvalidArgumentError("keep_last must be 1 or more, and goes with the strategy 'keep_latest'.")

        def prune_thread(thread_id: str) -> Op[None]:
            if strategy == "keep_latest":
                yield from self._retain(thread_id, partial(newest, count=keep_last, grace=self.grace))
            else:
                yield from self.delete((yield from list_thread(self.ctx, thread_id)))

        for batch in batches(many("thread_ids", thread_ids), _THREADS):
            pruning = self.in_threads((thread_id, prune_thread(thread_id)) for thread_id in batch)
            yield from pruning if strategy == "keep_latest" else narrowed(pruning, _DELETING)
        return self.finish()

    def delete_for_runs(self, run_ids: Iterable[str]) -> Op[SweepReport]:
        runs = [Tag.of(RUN_ID, run_id) for run_id in many("run_ids", run_ids, names.indexed)]
        yield from each(Put(self.ctx.keys.moved_value(run)) for run in runs if self.ctx.fallback)
        return (yield from self.delete_tagged(runs))

    def delete_tagged(self, runs: list[Tag]) -> Op[SweepReport]:
        entries = yield from gather(Pager(self.ctx.keys.entries(run)).rest() for run in runs)
        tags: dict[str, list[Tag]] = {}
        for meta in chain.from_iterable(entries):
            if entry := self.ctx.keys.parse_entry(meta.key):
                tags.setdefault(entry[0], []).append(entry[1])
        doomed = {run[:2] for run in runs}
        for batch in batches(sorted(tags), _THREADS):
            yield from self.in_threads(
                (thread_id, self._retain(thread_id, partial(other_runs, runs=doomed, indexed=tags[thread_id])))
                for thread_id in batch
            )
        return self.finish()

    def in_threads(self, work: Iterable[tuple[str, Op[None]]]) -> Op[None]:
        """Do each thread's work, and then free the garbage that it found."""
        yield from gather(self.skips.attempt(thread_id, op) for thread_id, op in work)
        garbage, self._garbage = self._garbage, []
        if len(garbage) > 1:
            with suppress(TigrisError):
                return (yield from self._free(garbage))
        # One key that is refused fails a whole call. Thread by thread, only its own thread is skipped.
        yield from gather(self.skips.attempt(thread.thread_id, self._free([thread])) for thread in garbage)

    def _free(self, garbage: list[collect.Garbage]) -> Op[None]:
        if not self.dry_run:
            yield from collect.free(self.ctx, garbage)
        self.count([meta for thread in garbage for meta in thread.objects])

    def delete(self, listing: ThreadListing) -> Op[None]:
        if not self.dry_run:
            yield from delete_thread(self.ctx, listing.thread_id)
            if self.grace <= 0:
                yield from fencing.lift((yield from list_thread(self.ctx, listing.thread_id)))
        self.count_thread(listing)
        self.count(listing.objects)

    def count_thread(self, listing: ThreadListing) -> None:
        if listed := listing.listed():
            self.report.threads.append(listing.thread_id)
            self.report.checkpoints += sum(map(len, listed.values()))

    def count(self, deleted: list[ObjectMeta]) -> None:
        self.report.objects += len(deleted)
        self.report.bytes += sum(meta.size for meta in deleted)

    def _retain(self, thread_id: str, choose: Choice) -> Op[None]:
        yield from self.ctx.moving(thread_id, for_good=not self.dry_run)
        for attempt in range(_ATTEMPTS):
            listing = yield from list_thread(self.ctx, thread_id)
            # Kept as the newest, a straggler would take the place of an acknowledged turn for good.
            if (retired := (yield from stragglers.leave_out(self.ctx, listing.top))) and not self.dry_run:
                yield from each(map(Put, retired))
                continue
            lineage = Lineage(ObjectReader(self.ctx, listing.thread), listing)
            try:
                wanted = yield from choose(lineage, listing)
                going = (c for c in listing.checkpoints() if c.readable and c not in wanted)
                ancestors = yield from lineage.ancestors(may_need(wanted, going))
            except MissingObjectError:
                # Another removal got there first.
                if attempt == _ATTEMPTS - 1:
                    raise
                continue
            markers = self._markers(listing, wanted, ancestors)
            # Beside a restore, we would keep the newest checkpoint, which it ends, and hide those that it brings back.
            if not markers or self.dry_run or (yield from list_thread(self.ctx, thread_id)).confirms(listing, wanted):
                break
        else:
            raise ConflictError(f"Thread {thread_id!r} kept being replaced, and is left as it is.")
        # Taking the last run away brings back an earlier checkpoint's status.
        listed = listing.listed()
        left = next((c for c in listed.get(listing.root, ()) if c in wanted), None)
        if left and left is not listing.latest and not self.dry_run:
            yield from status.enter(self.ctx, listing, left)
        yield from self._hide(listing, markers)
        if listed and not wanted:
            self.report.threads.append(thread_id)
        yield from self.find_garbage(listing, lineage)

    def _markers(
        self, listing: ThreadListing, wanted: set[CheckpointObjects], ancestors: set[CheckpointObjects]
    ) -> dict[CheckpointObjects, str]:
        """The kind of marker for each checkpoint that is to get one."""
        listed, markers = listing.listed(), {}
        for checkpoint in listing.checkpoints():
            if checkpoint in wanted or not checkpoint.readable or (checkpoint in ancestors and not checkpoint.listed):
                continue
            # This namespace shows only unlisted ancestors. The listing may have missed a checkpoint that was saved
            # a moment ago and replays them, so they stay until their markers are old.
            if checkpoint.namespace.folder not in listed and not listing.older(checkpoint.covers[-1].meta, self.grace):
                continue
            markers[checkpoint] = keys.UNLISTED if checkpoint in ancestors else keys.RETIRED
        return markers

    def _hide(self, listing: ThreadListing, markers: dict[CheckpointObjects, str]) -> Op[None]:
        latest = {checkpoints[0] for checkpoints in listing.listed().values()}
        # A namespace's newest goes last, so that a crash never shows the middle of a removed run as the latest.
        waves: tuple[list[Put], list[Put], list[Put]] = ([], [], [])
        for checkpoint, kind in markers.items():
            self.report.checkpoints += checkpoint.listed
            marker = checkpoint.mark(kind, max(part.seq for part in checkpoint.parts), listing.now)
            listing.objects.append(marker)
            is_root = checkpoint.namespace.folder == listing.root
            waves[0 if checkpoint not in latest else 1 if is_root else 2].append(Put(marker.key))
        if markers:
            yield from self.note(listing)
        for wave in () if self.dry_run else waves:
            yield from each(wave)
        if markers:
            yield from self.note(listing)

    def note(self, listing: ThreadListing) -> Op[None]:
        if self.grace > 0 and not self.dry_run:
            yield from notes.leave(self.ctx, notes.THREADS, listing.thread, max(self.grace, GRACE_SECONDS))

    def find_garbage(self, listing: ThreadListing, lineage: Lineage | None = None) -> Op[None]:
        lineage = lineage or Lineage(ObjectReader(self.ctx, listing.thread), listing)
        try:
            stages = yield from collect.garbage(lineage, listing, self.grace)
        except MissingObjectError:
            # Another removal is at work here, and the next call frees what it leaves.
            return
        if any(stages):
            self._garbage.append(collect.Garbage.of(self.ctx, listing, stages))
        self.report.waiting += sum(
            len(c.parts) for c in listing.checkpoints() if collect.in_grace(listing, c, self.grace)
        )
