"""Pruning and deleting runs: choose what to keep, hide the rest with markers, and free what has waited."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from langgraph_tigris._checkpoints import sightings
from langgraph_tigris._checkpoints.listing import Group, Part
from langgraph_tigris._checkpoints.reader import Objects
from langgraph_tigris._errors import DamagedObjectError, EncryptionError, InvalidArgumentError, MissingObjectError
from langgraph_tigris._format import keys
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.records import Manifest
from langgraph_tigris._io.context import RUN_ID, Context, many
from langgraph_tigris._io.requests import Op, Put, Stored
from langgraph_tigris._io.waves import each, gather
from langgraph_tigris._reports import SweepReport
from langgraph_tigris._retention import collect as freeing
from langgraph_tigris._threads.delete import delete_thread
from langgraph_tigris._threads.lineage import Lineage
from langgraph_tigris._threads.listing import Survey, survey
from langgraph_tigris._threads.search import indexed_threads

Choice = Callable[[Lineage, Survey], Op[set[Group]]]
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

    def prune(self, thread_ids: Iterable[str], strategy: str, keep_last: int) -> Op[SweepReport]:
        if strategy not in ("keep_latest", "delete", "delete_all"):
            raise InvalidArgumentError(f"Unknown strategy {strategy!r}. Use 'keep_latest', 'delete' or 'delete_all'.")
        if not isinstance(keep_last, int) or keep_last < 1 or (keep_last > 1 and strategy != "keep_latest"):
            raise InvalidArgumentError("keep_last must be 1 or more, and goes with the strategy 'keep_latest'.")

        def prune_thread(thread_id: str) -> Op[None]:
            if strategy == "keep_latest":
                yield from self._retain(thread_id, lambda lineage, found: self._newest(lineage, found, keep_last))
            else:
                yield from self.delete((yield from survey(self.ctx, thread_id)))

        yield from gather(map(prune_thread, many("thread_ids", thread_ids)))
        return self.report

    def delete_for_runs(self, run_ids: Iterable[str]) -> Op[SweepReport]:
        runs = [Tag.of(RUN_ID, run_id) for run_id in many("run_ids", run_ids)]
        found = yield from gather(indexed_threads(self.ctx, run) for run in runs)
        doomed = {run[:2] for run in runs}
        yield from gather(
            self._retain(thread_id, lambda lineage, found: _other_runs(lineage, found, doomed))
            for thread_id in sorted(set().union(*found))
        )
        return self.report

    def delete(self, found: Survey) -> Op[None]:
        if not self.dry_run:
            yield from delete_thread(self.ctx, found.thread_id)
        self.count_thread(found)
        self._count(found.objects)

    def count_thread(self, found: Survey) -> None:
        if listed := found.listed():
            self.report.threads.append(found.thread_id)
            self.report.checkpoints += sum(map(len, listed.values()))

    def _count(self, deleted: list[Stored]) -> None:
        self.report.objects += len(deleted)
        self.report.bytes += sum(stored.size for stored in deleted)

    def _retain(self, thread_id: str, choose: Choice) -> Op[None]:
        for attempt in range(_ATTEMPTS):
            found = yield from survey(self.ctx, thread_id)
            lineage = Lineage(Objects(self.ctx, found.thread), found)
            try:
                wanted = yield from choose(lineage, found)
                ancestors = yield from lineage.ancestors(wanted)
                break
            except MissingObjectError:
                # Another removal got there first.
                if attempt == _ATTEMPTS - 1:
                    raise
        yield from self._hide(found, wanted, ancestors)
        yield from self.free(found, lineage)

    def _hide(self, found: Survey, wanted: set[Group], ancestors: set[Group]) -> Op[None]:
        listed = found.listed()
        newest = {groups[0] for groups in listed.values()}
        # A namespace's newest goes last, so that a crash never shows the middle of a removed run as the latest.
        waves: tuple[list[Put], list[Put], list[Put]] = ([], [], [])
        for group in found.groups():
            if group in wanted or not group.readable or (group in ancestors and not group.listed):
                continue
            # With nothing listed, the listing may have just missed the checkpoint that replays this one.
            if group.place.folder not in listed and not found.older(group.covers[-1].stored, self.grace):
                continue
            self.report.checkpoints += group.listed
            kind = keys.UNLISTED if group in ancestors else keys.RETIRED
            key = group.marker(kind)
            waves[0 if group not in newest else 1 if group.place.folder == found.root else 2].append(Put(key))
            group.markers.append(Part(kind, key.rpartition(".")[2], Stored(key, 0, "", found.now)))
            found.objects.append(group.markers[-1].stored)
            sightings.forget(self.ctx, group.place, group.checkpoint_id)
        if listed and not wanted:
            self.report.threads.append(found.thread_id)
        for wave in () if self.dry_run else waves:
            yield from each(wave)

    def free(self, found: Survey, lineage: Lineage | None = None) -> Op[None]:
        lineage = lineage or Lineage(Objects(self.ctx, found.thread), found)
        try:
            stages = yield from freeing.garbage(lineage, found, self.grace)
        except MissingObjectError:
            # Another removal is at work here, and the next call frees what it leaves.
            return
        except (DamagedObjectError, EncryptionError) as error:
            # No one can tell what an unreadable manifest needs.
            self.report.skipped[found.thread_id] = str(error)
            return
        if not self.dry_run:
            yield from freeing.free(self.ctx, found, stages)
        self._count([stored for stage in stages for stored in stage])
        self.report.waiting += sum(len(g.parts) for g in found.groups() if freeing.in_grace(found, g, self.grace))

    def _newest(self, lineage: Lineage, found: Survey, count: int) -> Op[set[Group]]:
        """The newest of each namespace, less the subgraph calls of checkpoints that go."""
        listed = found.listed()
        wanted = {group for groups in listed.values() for group in groups[:count]}
        manifests = yield from lineage.manifests(wanted)

        def outlived(group: Group, folder: str, parent_id: str) -> bool:
            if parent := lineage.group(folder, parent_id):
                return parent not in wanted
            # A subgraph may save before its parent does, so a parent that is not there must be long overtaken.
            overtaken = folder in listed and listed[folder][0].checkpoint_id > parent_id
            return overtaken and found.older(listed[group.place.folder][0].manifest.stored, self.grace)

        for group in _outermost_first(manifests):
            if any(outlived(group, *parent) for parent in _callers(found, manifests[group])):
                wanted.remove(group)
        return wanted


def _other_runs(lineage: Lineage, found: Survey, runs: set[tuple[str, str]]) -> Op[set[Group]]:
    """The checkpoints of all other runs, and those that a subgraph which they paused in still hangs on."""
    listed = found.listed()
    manifests = yield from lineage.manifests(group for groups in listed.values() for group in groups)
    doomed = {
        group
        for group, manifest in manifests.items()
        if any(tag and tag[:2] in runs for tag in map(Tag.parse, manifest.tags))
    }

    def callers(group: Group) -> set[Group]:
        return {parent for at in _callers(found, manifests[group]) if (parent := lineage.group(*at))}

    newest = {groups[0] for groups in listed.values()}
    # A later run resumed one of its subgraphs, and the step is still open.
    open_steps = {parent for group in newest - doomed if callers(group) <= newest for parent in callers(group)}
    paused = {group for group in newest if callers(group) & open_steps & doomed}
    doomed -= open_steps | paused
    for group in _outermost_first(manifests):
        if callers(group) & doomed:
            doomed.add(group)
    return manifests.keys() - doomed


def _callers(found: Survey, manifest: Manifest) -> list[tuple[str, str]]:
    """The folder and id of each checkpoint that a subgraph call runs under."""
    parents = manifest.parents.items() if manifest.is_call else ()
    return [(keys.namespace(found.thread, ns), at) for ns, at in parents if ns != manifest.checkpoint_ns]


def _outermost_first(manifests: dict[Group, Manifest]) -> list[Group]:
    return sorted(manifests, key=lambda group: manifests[group].checkpoint_ns.count("|"))
