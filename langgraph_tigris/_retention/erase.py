"""Erasure: the one removal that also takes old versions, and says what it could not reach."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from langgraph_tigris._errors import ConfigurationError, ConflictError
from langgraph_tigris._forks import snapshots, tigris
from langgraph_tigris._forks.records import ForkRecords
from langgraph_tigris._format import activity, items, keys, names, pack_keys
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, delete_under, exists
from langgraph_tigris._io.requests import HeadBucket, ObjectMeta, Op, Put
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.versions import list_versions, purge
from langgraph_tigris._io.waves import delete, gather, one
from langgraph_tigris._reports import EraseReport
from langgraph_tigris._retention.scan import Scan
from langgraph_tigris._store import erase as store_erase
from langgraph_tigris._store import layers
from langgraph_tigris._threads import fences, index, legacy, locks
from langgraph_tigris._threads.delete import delete_thread
from langgraph_tigris._threads.listing import list_thread

_ROUNDS = 5


@dataclass
class Erasure:
    ctx: Context
    dry_run: bool = False
    report: EraseReport = field(default_factory=EraseReport)
    sees_versions: bool = True

    def threads(self, name: str, value: object, scan: bool) -> Op[None]:
        ctx, skips = self.ctx, Skips()
        tag = index.tag_for(ctx, name, value, must_be_indexed=not scan)
        entries = ctx.keys.entries(tag)
        # A thread that was deleted earlier is still in the old versions, and so is its entry.
        thread_ids = index.threads_of(ctx, (yield from Pager(entries).rest()) + (yield from self._versions(entries)))
        if scan:
            yield from (scanned := Scan(ctx, name, tag, skips)).run()
            thread_ids |= scanned.matching
            if anonymous := sorted(set(scanned.anonymous) - thread_ids):
                self.report.unreached.append(
                    f"{len(anonymous):,} thread(s) have no {name}, among them {anonymous[:5]}. Any may be this user's."
                )
        yield from self._note_blind_spots(name, value, is_empty=not (scan or thread_ids))
        for thread_id in thread_ids:
            # Erasing a thread does not need to read it.
            skips.reasons.pop(thread_id, None)
        yield from gather(skips.attempt(thread_id, self._thread(thread_id, tag)) for thread_id in sorted(thread_ids))
        skips.finish()
        self.report.threads = sorted(thread_ids.difference(skips.reasons).union(self.report.threads))
        self.report.unreached += [f"Thread {thread_id!r}. {why}" for thread_id, why in skips.reasons.items()]

    def _note_blind_spots(self, name: str, value: object, is_empty: bool) -> Op[None]:
        """What the index cannot answer for."""
        layout, text = self.ctx.keys, names.indexed(value)
        unindexed = is_empty and not (yield from exists(f"{layout.index}{names.label(name)}/"))
        if unindexed and (yield from exists(layout.threads)):
            self.report.unreached.append(f"Every thread, since none is indexed by {name}. Try scan.")
        if (stripped := text.replace("\0", "")) != text and (yield from exists(layout.entries(Tag.of(name, stripped)))):
            self.report.unreached.append(
                f"Threads that version 0.1 indexed under this {name} without its NUL characters. Check whose they are."
            )

    def _thread(self, thread_id: str, tag: Tag) -> Op[None]:
        ctx, thread = self.ctx, self.ctx.keys.thread(thread_id)
        if self.dry_run:
            count = len((yield from list_thread(ctx, thread_id)).objects)
            self.report.objects += count
            return
        # If we crash once the thread is deleted, its old versions remain, and the next erase must find it again.
        # So we add an index entry without a tag, which delete_thread leaves alone, and delete it last.
        entries = ctx.keys.entry(thread_id, tag._replace(seq=""))
        yield [Put(entries + ctx.sequencer.next())]

        def entries_of(versions: list[ObjectMeta]) -> Op[None]:
            others = activity.entries_of(ctx.keys, thread_id, (meta.key for meta in versions))
            yield from gather((self.under(key, count=False) for key in sorted(others)), 64)

        yield from fences.put_up(ctx, thread_id)
        yield from self._purge(thread, lambda: delete_thread(ctx, thread_id), entries_of)
        yield from delete((yield from locks.abandoned(ctx.keys.tickets(thread_id))))
        yield from purge((yield from self._versions(ctx.keys.tickets(thread_id))))
        yield from self.under(entries, count=False)

    def items(self, namespaces: Sequence[tuple[str, ...]], note_unsearched: bool) -> Op[None]:
        """Erase the store items in and below these namespaces."""
        ctx, skips = self.ctx, Skips()
        for namespace in namespaces:
            # What lies under another of them is erased, and counted, with that one.
            if not any(namespace[: len(other)] == other != namespace for other in namespaces):
                yield from skips.attempt(".".join(namespace), self._namespace(namespace))
        skips.finish()
        self.report.unreached += [f"Namespace {name!r}. {why}" for name, why in skips.reasons.items()]
        areas = (ctx.keys.prefix + area for area in (pack_keys.ITEMS, items.STORE) if note_unsearched)
        if any((yield from gather(map(exists, areas)))):
            self.report.unreached.append("The store, since no namespaces were named.")

    def _namespace(self, namespace: tuple[str, ...]) -> Op[None]:
        listings, _ = yield from layers.list_under(self.ctx, namespace)
        count = yield from store_erase.count_items(listings)
        # The old items go before the floor is set. `upgrade` tells by that whether an item was erased under it.
        for area in (items.STORE, items.STAMPS):
            yield from self.under(self.ctx.keys.prefix + area + items.under(namespace)[0])
        if self.dry_run:
            self.report.objects += sum(len(listing.listed) for listing in listings)
        else:
            deleted = yield from store_erase.erase(self.ctx, namespace, listings)
            purged = yield from purge((yield from self._versions(pack_keys.under(self.ctx.keys.prefix, namespace)[0])))
            self.report.objects += deleted
            self.report.versions += purged
        self.report.items += count

    def under(self, prefix: str, count: bool = True) -> Op[None]:
        """Erase every object whose key starts so."""

        def remove() -> Op[int]:
            if count:
                self.ctx.cache.drop_under(prefix)
            deleted = len((yield from Pager(prefix).rest())) if self.dry_run else (yield from delete_under(prefix))
            return deleted * count

        yield from self._purge(prefix, remove)

    def _purge(
        self, prefix: str, remove: Callable[[], Op[int]], first: Callable[[list[ObjectMeta]], Op[None]] | None = None
    ) -> Op[None]:
        """Delete, then delete the old versions, until a listing shows that nothing is left."""
        for _ in range(_ROUNDS):
            deleted = yield from remove()
            self.report.objects += deleted
            versions = [] if self.dry_run else (yield from self._versions(prefix))
            # The fence stays, until a sweep.
            if not (
                versions := [meta for meta in versions if not (meta.latest and meta.etag and keys.is_fence(meta.key))]
            ):
                return
            if first:
                yield from first(versions)
            # A key without a delete marker was stored by a run just now. The next round takes it.
            purged = yield from purge(versions)
            self.report.versions += purged
        raise ConflictError(f"Objects under {prefix!r} keep coming back. Stop what writes them, and erase again.")

    def _versions(self, prefix: str) -> Op[list[ObjectMeta]]:
        try:
            if self.sees_versions and (versions := (yield from list_versions(prefix))) is not None:
                return versions
        except ConfigurationError as error:
            # The current objects can still go, and if the whole bucket is out of reach they will say so.
            if self.sees_versions:
                self.report.unreached.append(f"Old versions, if the bucket keeps any. {error}")
        self.sees_versions = False
        return []

    def note_unreached(self, bucket: str, extra: Sequence[str] = ()) -> Op[None]:
        forks = yield from ForkRecords(self.ctx, bucket).names()
        notes = [f"Fork {name!r}. Erase there too, or drop it." for name in forks]
        headers: dict[str, str] = {}
        with suppress(ConfigurationError):
            headers = (yield from one(HeadBucket(bucket))) or {}
        if headers.get(tigris.IS_PARENT) == "true":
            notes.append("Any fork of this Tigris bucket that was made under another prefix or by another tool.")
        if source := headers.get(tigris.SOURCE):
            notes.append(f"Bucket {source!r}, which this one was forked from.")
        if snapshots.ENABLE_SNAPSHOT in headers:
            notes.append("Tigris's soft delete, if the bucket has it on, which keeps erased versions for 7 to 90 days.")
        if (yield from legacy.has_legacy_threads(self.ctx)):
            notes.append(f"What langgraph-checkpoint-tigris wrote under {legacy.legacy_prefix(self.ctx)!r}.")
        self.report.unreached += [note for note in (*notes, *extra) if note not in self.report.unreached]
