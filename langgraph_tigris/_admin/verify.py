"""Reading everything afresh, to find what is missing, damaged or orphaned. No stored type is imported."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from langgraph_tigris._admin.verify_items import ItemVerification
from langgraph_tigris._checkpoints.cursor import Cursor, Finder
from langgraph_tigris._checkpoints.delta_channel import Walk
from langgraph_tigris._checkpoints.lineage import Lineage
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import fetch_whole, reading
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, ThreadScan, list_thread
from langgraph_tigris._errors import DamagedObjectError, MissingObjectError
from langgraph_tigris._format import keys, limits
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._index import status
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.waves import batches, delete, each, gather
from langgraph_tigris._reports import Problem, VerifyReport
from langgraph_tigris._retention import collect


@dataclass
class Verification:
    ctx: Context
    repair: bool = False
    report: VerifyReport = field(default_factory=VerifyReport)

    def __post_init__(self) -> None:
        # What we remember says nothing of what the bucket holds.
        self.ctx = self.ctx.cold()
        self._skips = Skips()

    def threads(self, thread_id: str | None) -> Op[None]:
        self._is_indexed = yield from self.ctx.view.has_entries(self.ctx)
        if thread_id is not None:
            yield from self._attempt((yield from list_thread(self.ctx, thread_id)))
            return
        scan = ThreadScan(self.ctx)
        while batch := (yield from scan.batch(4)):
            yield from gather(map(self._attempt, batch))

    def items(self) -> Op[None]:
        return ItemVerification(self.ctx, self.repair, self.report, self._skips).run()

    def finish(self) -> VerifyReport:
        self._skips.finish()
        # Another key or a later release may open these, so a repair leaves them alone.
        for key, why in self._skips.reasons.items():
            thread_id = self.ctx.keys.thread_id(key) if key.startswith(self.ctx.keys.threads) else None
            self.report.problems.append(Problem("unreadable", key, thread_id, why))
        return self.report

    def _attempt(self, listing: ThreadListing) -> Op[None]:
        return self._skips.attempt(listing.thread, self._thread(listing))

    def _thread(self, listing: ThreadListing) -> Op[None]:
        listed = [checkpoint for checkpoints in listing.listed().values() for checkpoint in checkpoints]
        self.report.threads += bool(listed)
        self.report.checkpoints += len(listed)
        broken: dict[CheckpointObjects, DamagedObjectError] = {}
        tags: set[str] = set()
        for batch in batches(reversed([checkpoint for checkpoint in listing.checkpoints() if checkpoint.readable]), 32):
            reader = ObjectReader(self.ctx, listing.thread)
            yield from reader.fetch(part for checkpoint in batch for part in (checkpoint.manifest, *checkpoint.pending))
            for checkpoint in batch:
                try:
                    check = partial(_read, reader, listing)
                    read = yield from reading(
                        Finder(self.ctx, checkpoint.namespace), checkpoint.checkpoint_id, check, checkpoint
                    )
                    tags.update(read or ())
                except DamagedObjectError as error:
                    broken[checkpoint] = error
        yield from self._note_broken(listing, broken)
        yield from self._check_record(listing)
        yield from self._check_index(listing, tags)
        if not broken:
            yield from self._check_entries(listing)
        with suppress(DamagedObjectError):
            lineage = Lineage(ObjectReader(self.ctx, listing.thread), listing)
            stages = yield from collect.garbage(lineage, listing, limits.GRACE_SECONDS)
            self.report.problems += [
                Problem("orphaned", meta.key, listing.thread_id, "Nothing needs it. A sweep deletes it.")
                for stage in stages
                for meta in stage
            ]

    def _note_broken(self, listing: ThreadListing, broken: dict[CheckpointObjects, DamagedObjectError]) -> Op[None]:
        if self.repair:
            left = next((c for c in listing.listed().get(listing.root, ()) if c not in broken), None)
            if left and left is not listing.latest:
                yield from status.enter(self.ctx, listing, left)
            yield from each(Put(checkpoint.marker(keys.RETIRED)) for checkpoint in broken)
        by_object: dict[str, list[DamagedObjectError]] = {}
        for error in broken.values():
            by_object.setdefault(error.object_key, []).append(error)
        for key, errors in by_object.items():
            detail = f"{len(errors)} checkpoint(s) cannot be read without it."
            problem = Problem(
                "missing" if isinstance(errors[0], MissingObjectError) else "damaged",
                key,
                listing.thread_id,
                detail + (" They were removed." if self.repair else " Restore it, or repair to remove them."),
                self.repair,
            )
            self.report.problems.append(problem)

    def _check_record(self, listing: ThreadListing) -> Op[None]:
        reader = ObjectReader(self.ctx, listing.thread)
        yield from reader.fetch(listing.record)
        for part in listing.record:
            try:
                reader[part.key]
            except MissingObjectError:
                # An update has replaced it.
                continue
            except DamagedObjectError:
                yield from delete(each.key for each in listing.top.record_parts if self.repair and each.seq == part.seq)
                detail = "It holds what update_thread has set."
                detail += " It was removed." if self.repair else " Restore it, or repair to remove it."
                self.report.problems.append(Problem("damaged", part.key, listing.thread_id, detail, self.repair))

    def _check_index(self, listing: ThreadListing, held: set[str]) -> Op[None]:
        tags = [tag for tag in map(Tag.parse, sorted(held)) if tag and tag.field != RUN_ID]
        wanted = [key for t in tags for key in (keys.tag(listing.thread, t), self.ctx.keys.entry(listing.thread_id, t))]
        absent = [key for key, there in zip(wanted, (yield from each(map(Head, wanted))), strict=True) if not there]
        if absent and not self._removed_meanwhile(listing, (yield from list_thread(self.ctx, listing.thread_id))):
            yield from each(map(Put, absent if self.repair else ()))
            detail = "Erasure finds the thread through it."
            self.report.problems += [Problem("missing", key, listing.thread_id, detail, self.repair) for key in absent]

    def _check_entries(self, listing: ThreadListing) -> Op[None]:
        if not self._is_indexed or not (absent := (yield from status.lacking(self.ctx, listing))):
            return
        # A run's entries land beside its writes, so we look twice.
        listing = yield from list_thread(self.ctx, listing.thread_id)
        if absent := sorted(set(absent).intersection((yield from status.lacking(self.ctx, listing)))):
            if self.repair:
                yield from status.enter(self.ctx, listing)
            detail = "search_threads finds the thread through it."
            self.report.problems += [Problem("missing", key, listing.thread_id, detail, self.repair) for key in absent]

    @staticmethod
    def _removed_meanwhile(before: ThreadListing, after: ThreadListing) -> bool:
        return not after.listed() or not before.tags.keys() <= after.tags.keys()


def _read(reader: ObjectReader, listing: ThreadListing, checkpoint: CheckpointObjects) -> Op[tuple[str, ...]]:
    reader = reader.scratch()
    manifest = yield from fetch_whole(reader, checkpoint)
    for channel, value in manifest.values.items():
        reader.decode(checkpoint.namespace, channel, value)
    for part in checkpoint.pending:
        reader.writes(part)
    if manifest.anchors and checkpoint.listed:
        cursor = Cursor(listing.namespaces[checkpoint.namespace.folder])
        yield from Walk(reader, cursor).raw(checkpoint, list(manifest.anchors))
    return manifest.tags
