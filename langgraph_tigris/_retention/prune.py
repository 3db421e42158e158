"""Pruning and deleting runs: choose what to keep, hide the rest with markers, and free what has waited."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from langgraph_tigris._checkpoints import sightings, tombstones
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._errors import InvalidArgumentError, MissingObjectError
from langgraph_tigris._format import keys, names
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.records import Manifest
from langgraph_tigris._io.context import RUN_ID, Context, many
from langgraph_tigris._io.requests import ObjectMeta, Op, Put
from langgraph_tigris._io.skips import Skips, log_skipped
from langgraph_tigris._io.waves import each, gather
from langgraph_tigris._reports import SweepReport
from langgraph_tigris._retention import collect
from langgraph_tigris._threads.delete import delete_thread
from langgraph_tigris._threads.lineage import Lineage
from langgraph_tigris._threads.listing import ThreadListing, list_thread
from langgraph_tigris._threads.search import indexed_threads

Choice = Callable[[Lineage, ThreadListing], Op[set[CheckpointObjects]]]
_ATTEMPTS = 8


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
                yield from self._retain(thread_id, lambda lineage, listing: self._newest(lineage, listing, keep_last))
            else:
                yield from self.delete((yield from list_thread(self.ctx, thread_id)))

        yield from gather(self.skips.attempt(each, prune_thread(each)) for each in many("thread_ids", thread_ids))
        return self.finish()

    def delete_for_runs(self, run_ids: Iterable[str]) -> Op[SweepReport]:
        runs = [Tag.of(RUN_ID, run_id) for run_id in many("run_ids", run_ids, names.indexed)]
        threads = yield from gather(indexed_threads(self.ctx, run) for run in runs)
        doomed = {run[:2] for run in runs}
        yield from gather(
            self.skips.attempt(thread_id, self._retain(thread_id, partial(_other_runs, runs=doomed)))
            for thread_id in sorted(set().union(*threads))
        )
        return self.finish()

    def delete(self, listing: ThreadListing) -> Op[None]:
        if not self.dry_run:
            yield from delete_thread(self.ctx, listing.thread_id)
            if self.grace <= 0:
                yield from tombstones.lift(self.ctx, listing.thread_id)
        self.count_thread(listing)
        self._count(listing.objects)

    def count_thread(self, listing: ThreadListing) -> None:
        if listed := listing.listed():
            self.report.threads.append(listing.thread_id)
            self.report.checkpoints += sum(map(len, listed.values()))

    def _count(self, deleted: list[ObjectMeta]) -> None:
        self.report.objects += len(deleted)
        self.report.bytes += sum(meta.size for meta in deleted)

    def _retain(self, thread_id: str, choose: Choice) -> Op[None]:
        for attempt in range(_ATTEMPTS):
            listing = yield from list_thread(self.ctx, thread_id)
            lineage = Lineage(ObjectReader(self.ctx, listing.thread), listing)
            try:
                wanted = yield from choose(lineage, listing)
                ancestors = yield from lineage.ancestors(wanted)
                break
            except MissingObjectError:
                # Another removal got there first.
                if attempt == _ATTEMPTS - 1:
                    raise
        yield from self._hide(listing, wanted, ancestors)
        yield from self.free(listing, lineage)

    def _hide(
        self, listing: ThreadListing, wanted: set[CheckpointObjects], ancestors: set[CheckpointObjects]
    ) -> Op[None]:
        listed = listing.listed()
        newest = {checkpoints[0] for checkpoints in listed.values()}
        # A namespace's newest goes last, so that a crash never shows the middle of a removed run as the latest.
        waves: tuple[list[Put], list[Put], list[Put]] = ([], [], [])
        for checkpoint in listing.checkpoints():
            if checkpoint in wanted or not checkpoint.readable or (checkpoint in ancestors and not checkpoint.listed):
                continue
            # This namespace shows only unlisted ancestors. The listing may have missed a checkpoint that was saved
            # a moment ago and replays them, so they stay until their markers are old.
            if checkpoint.namespace.folder not in listed and not listing.older(checkpoint.covers[-1].meta, self.grace):
                continue
            self.report.checkpoints += checkpoint.listed
            kind = keys.UNLISTED if checkpoint in ancestors else keys.RETIRED
            marker = checkpoint.mark(kind, max(part.seq for part in checkpoint.parts), listing.now)
            listing.objects.append(marker)
            is_root = checkpoint.namespace.folder == listing.root
            waves[0 if checkpoint not in newest else 1 if is_root else 2].append(Put(marker.key))
            sightings.forget(self.ctx, checkpoint.namespace, checkpoint.checkpoint_id)
        if listed and not wanted:
            self.report.threads.append(listing.thread_id)
        for wave in () if self.dry_run else waves:
            yield from each(wave)

    def free(self, listing: ThreadListing, lineage: Lineage | None = None) -> Op[None]:
        lineage = lineage or Lineage(ObjectReader(self.ctx, listing.thread), listing)
        try:
            stages = yield from collect.garbage(lineage, listing, self.grace)
        except MissingObjectError:
            # Another removal is at work here, and the next call frees what it leaves.
            return
        if not self.dry_run:
            yield from collect.free(self.ctx, listing, stages)
        self._count([meta for stage in stages for meta in stage])
        self.report.waiting += sum(
            len(c.parts) for c in listing.checkpoints() if collect.in_grace(listing, c, self.grace)
        )

    def _newest(self, lineage: Lineage, listing: ThreadListing, count: int) -> Op[set[CheckpointObjects]]:
        """The newest of each namespace, less the subgraph calls of checkpoints that go."""
        listed = listing.listed()
        wanted = {checkpoint for checkpoints in listed.values() for checkpoint in checkpoints[:count]}
        manifests = yield from lineage.manifests(wanted)

        def outlived(checkpoint: CheckpointObjects, folder: str, parent_id: str) -> bool:
            if parent := lineage.checkpoint(folder, parent_id):
                return parent not in wanted
            # The calling checkpoint is absent: it was freed, or its PUT is still under way, since a subgraph can
            # save first. Only when a later one exists, and the call is old, is it surely the former.
            overtaken = folder in listed and listed[folder][0].checkpoint_id > parent_id
            return overtaken and listing.older(listed[checkpoint.namespace.folder][0].manifest.meta, self.grace)

        for checkpoint in _outermost_first(manifests):
            if any(outlived(checkpoint, *parent) for parent in _callers(listing, manifests[checkpoint])):
                wanted.remove(checkpoint)
        return wanted


def _other_runs(lineage: Lineage, listing: ThreadListing, runs: set[tuple[str, str]]) -> Op[set[CheckpointObjects]]:
    """The checkpoints of all other runs, and those that a subgraph which they paused in still hangs on."""
    listed = listing.listed()
    manifests = yield from lineage.manifests(
        checkpoint for checkpoints in listed.values() for checkpoint in checkpoints
    )
    doomed = {
        checkpoint
        for checkpoint, manifest in manifests.items()
        if any(tag and tag[:2] in runs for tag in map(Tag.parse, manifest.tags))
    }

    def callers(checkpoint: CheckpointObjects) -> set[CheckpointObjects]:
        return {parent for at in _callers(listing, manifests[checkpoint]) if (parent := lineage.checkpoint(*at))}

    newest = {checkpoints[0] for checkpoints in listed.values()}
    # Say that run 1 paused in a subgraph, and run 2 resumed it and paused again. The root's checkpoint is run 1's,
    # but run 2 cannot go on without it. Such a checkpoint stays, with the other subgraphs that it is paused in.
    open_steps = {
        parent for checkpoint in newest - doomed if callers(checkpoint) <= newest for parent in callers(checkpoint)
    }
    paused = {checkpoint for checkpoint in newest if callers(checkpoint) & open_steps & doomed}
    doomed -= open_steps | paused
    for checkpoint in _outermost_first(manifests):
        if callers(checkpoint) & doomed:
            doomed.add(checkpoint)
    return manifests.keys() - doomed


def _callers(listing: ThreadListing, manifest: Manifest) -> list[tuple[str, str]]:
    """The folder and id of each checkpoint that a subgraph call runs under."""
    parents = manifest.parents.items() if manifest.is_call else ()
    return [(keys.namespace(listing.thread, ns), at) for ns, at in parents if ns != manifest.checkpoint_ns]


def _outermost_first(manifests: dict[CheckpointObjects, Manifest]) -> list[CheckpointObjects]:
    return sorted(manifests, key=lambda checkpoint: manifests[checkpoint].checkpoint_ns.count("|"))
