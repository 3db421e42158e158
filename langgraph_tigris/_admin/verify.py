"""Reading everything afresh, to find what is missing, damaged or orphaned. No stored type is imported."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from langgraph_tigris._checkpoints.delta_channel import Walk
from langgraph_tigris._checkpoints.get import fetch_whole, reading
from langgraph_tigris._checkpoints.listing import Cursor, Group
from langgraph_tigris._checkpoints.reader import Objects
from langgraph_tigris._errors import DamagedObjectError, MissingObjectError
from langgraph_tigris._format import items, keys
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.waves import Listing, batches, each, gather
from langgraph_tigris._reports import Problem, VerifyReport
from langgraph_tigris._retention import collect as freeing
from langgraph_tigris._store.table import Shelf
from langgraph_tigris._threads.lineage import Lineage
from langgraph_tigris._threads.listing import Survey, Surveys, survey


@dataclass
class Verification:
    ctx: Context
    repair: bool = False
    report: VerifyReport = field(default_factory=VerifyReport)

    def __post_init__(self) -> None:
        # What we remember says nothing of what the bucket holds.
        self.ctx = self.ctx.cold()

    def threads(self, thread_id: str | None) -> Op[None]:
        if thread_id is not None:
            yield from self._thread((yield from survey(self.ctx, thread_id)))
            return
        surveys = Surveys(self.ctx)
        while batch := (yield from surveys.batch(4)):
            yield from gather(map(self._thread, batch))

    def items(self) -> Op[None]:
        for shelf in (Shelf(self.ctx), Shelf(self.ctx, items.CACHE)):
            listing = Listing(shelf.root)
            while page := (yield from listing.next()):
                yield from gather((self._item(shelf, name) for stored in page if (name := shelf.name(stored.key))), 64)

    def _item(self, shelf: Shelf, name: str) -> Op[None]:
        self.report.items += 1
        try:
            yield from shelf.read(name)
        except DamagedObjectError:
            detail = "The item cannot be read. Restore it, put it again or delete it."
            self.report.problems.append(Problem("damaged", shelf.key(name), None, detail))

    def _thread(self, found: Survey) -> Op[None]:
        listed = [group for groups in found.listed().values() for group in groups]
        self.report.threads += bool(listed)
        self.report.checkpoints += len(listed)
        broken: dict[Group, DamagedObjectError] = {}
        tags: set[str] = set()
        for batch in batches(reversed([group for group in found.groups() if group.readable]), 32):
            objects = Objects(self.ctx, found.thread)
            yield from objects.fetch(part for group in batch for part in (group.manifest, *group.pending))
            for group in batch:
                try:
                    check = partial(_read, objects, found)
                    read = yield from reading(self.ctx, group.place, group.checkpoint_id, check, group)
                    tags.update(read or ())
                except DamagedObjectError as error:
                    broken[group] = error
        yield from self._note_broken(found, broken)
        yield from self._check_index(found, tags)
        with suppress(DamagedObjectError):
            lineage = Lineage(Objects(self.ctx, found.thread), found)
            stages = yield from freeing.garbage(lineage, found, freeing.GRACE_SECONDS)
            self.report.problems += [
                Problem("orphaned", stored.key, found.thread_id, "Nothing needs it. A sweep deletes it.")
                for stage in stages
                for stored in stage
            ]

    def _note_broken(self, found: Survey, broken: dict[Group, DamagedObjectError]) -> Op[None]:
        if self.repair:
            yield from each(Put(group.marker(keys.RETIRED)) for group in broken)
        by_object: dict[str, list[DamagedObjectError]] = {}
        for error in broken.values():
            by_object.setdefault(error.object_key, []).append(error)
        for key, errors in by_object.items():
            detail = f"{len(errors)} checkpoint(s) cannot be read without it."
            problem = Problem(
                "missing" if isinstance(errors[0], MissingObjectError) else "damaged",
                key,
                found.thread_id,
                detail + (" They were removed." if self.repair else " Restore it, or repair to remove them."),
                self.repair,
            )
            self.report.problems.append(problem)

    def _check_index(self, found: Survey, held: set[str]) -> Op[None]:
        tags = [tag for tag in map(Tag.parse, sorted(held)) if tag and tag.field != RUN_ID]
        wanted = [key for t in tags for key in (keys.tag(found.thread, t), self.ctx.keys.entry(found.thread_id, t))]
        absent = [key for key, there in zip(wanted, (yield from each(map(Head, wanted))), strict=True) if not there]
        if absent and not self._removed_meanwhile(found, (yield from survey(self.ctx, found.thread_id))):
            yield from each(map(Put, absent if self.repair else ()))
            detail = "Erasure finds the thread through it."
            self.report.problems += [Problem("missing", key, found.thread_id, detail, self.repair) for key in absent]

    @staticmethod
    def _removed_meanwhile(before: Survey, after: Survey) -> bool:
        return not after.listed() or not before.tags.keys() <= after.tags.keys()


def _read(objects: Objects, found: Survey, group: Group) -> Op[tuple[str, ...]]:
    objects = objects.scratch()
    manifest = yield from fetch_whole(objects, group)
    for channel, value in manifest.values.items():
        objects.decode(group.place, channel, value)
    for part in group.pending:
        objects[part.key]
    if manifest.anchors and group.listed:
        cursor = Cursor(group.place)
        cursor.listing.done = True
        cursor.groups.extend(found.cursors[group.place.folder].groups)
        yield from Walk(objects, cursor).raw(group, list(manifest.anchors))
    return manifest.tags
