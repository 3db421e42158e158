"""Erasure: the one removal that also takes old versions, and says what it could not reach."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.load import metadata_of
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import ThreadScan, list_thread
from langgraph_tigris._checkpoints.top import list_top
from langgraph_tigris._conversations import replay
from langgraph_tigris._errors import UNREADABLE, ConfigurationError, ConflictError
from langgraph_tigris._first_use import legacy
from langgraph_tigris._forks import tigris, tigris_snapshots
from langgraph_tigris._forks.pins import list_pins
from langgraph_tigris._forks.records import ForkRecords
from langgraph_tigris._format import activity, items, names, overlay_keys, pack_keys, seqs
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.overlay_keys import FORKED, GONE, KEPT, OVERLAID
from langgraph_tigris._index import lookup
from langgraph_tigris._index.spent import spent_tickets
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, delete_under, exists, folders
from langgraph_tigris._io.requests import HeadBucket, ObjectMeta, Op, Put
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.versions import delete_for_good, list_versions, purge, purge_keys
from langgraph_tigris._io.waves import WAVE, delete, each, gather, narrowed, one, raw
from langgraph_tigris._locks import tickets
from langgraph_tigris._reports import EraseReport
from langgraph_tigris._retention import kept
from langgraph_tigris._retention.scan import Scan, Seen
from langgraph_tigris._store import erase as store_erase
from langgraph_tigris._store.listing import list_under
from langgraph_tigris._store.sweep import EMPTY_SECONDS
from langgraph_tigris._threads import fencing
from langgraph_tigris._threads.delete import delete_thread

_ROUNDS = 5
_SERVER = (
    "The copy that LangGraph's server keeps of each thread's last values, in its own table. Delete these threads "
    "through the server's API too."
)


class _Wanted(NamedTuple):
    name: str
    tag: Tag
    scan: bool
    skips: Skips


@dataclass
class Erasure:
    ctx: Context
    dry_run: bool = False
    report: EraseReport = field(default_factory=EraseReport)
    sees_versions: bool = True

    def threads(self, name: str, value: object, scan: bool) -> Op[None]:
        """Here, and in every overlay, copy and snapshot under the prefix."""
        tag, skips = lookup.tag_for(self.ctx, name, value, must_be_indexed=not scan), Skips()
        if self.ctx.fallback:
            yield from each([] if self.dry_run else [Put(self.ctx.keys.moved_value(tag))])
            self.report.unreached.append("The saver that is the fallback, which is only read. Erase there too.")
        found = yield from self._level(_Wanted(name, tag, scan, skips), set())
        yield from self._note_guest(tag, found)
        yield from self._note_blind_spots(name, value, is_empty=not (scan or found))
        skips.finish()
        self.report.threads = sorted(found.difference(skips.reasons).union(self.report.threads))
        self.report.unreached += [f"Thread {thread_id!r}. {why}" for thread_id, why in skips.reasons.items()]

    def _level(self, wanted: _Wanted, inherited: set[str]) -> Op[set[str]]:
        """`inherited` has the threads whose objects go from under this overlay. Gives the ids that it erased."""
        ctx, (_, tag, _, skips) = self.ctx, wanted
        entries = ctx.keys.entries(tag)
        live = lookup.threads_of(ctx, (yield from Pager(entries).rest()))
        # A thread that was deleted earlier is still in the old versions, and so is its entry.
        deleted = lookup.threads_of(ctx, (yield from self._versions(entries)))
        # For each thread, the last cut at which it was the user's. Its id may have gone to someone else since.
        until = yield from kept.threads_with(ctx, tag)
        if wanted.scan:
            read: Seen = {}
            live |= yield from self._scan(ctx, wanted, read)
            for pin in (yield from list_pins(ctx.keys.prefix)):
                snapshot = yield from self._scan(ctx.at(pin.prefix(ctx.keys.prefix, bare=True)), wanted, read)
                until |= dict.fromkeys(snapshot, kept.ALWAYS)
        live |= inherited
        until |= dict.fromkeys(live, kept.ALWAYS)
        erased = deleted.union(until)
        own = sorted(erased)
        # The forks go first: once a thread is gone from here, nothing would say that an overlay has built on it.
        for fork in (yield from self._forks()):
            source = overlay_keys.source_of(fork.ctx.keys.prefix)
            seen = (yield from kept.seen_at(ctx, source[1], until)) if source else set()
            erased |= yield from fork._level(wanted, seen)
        for thread_id in own:
            # Erasing a thread does not need to read it.
            skips.reasons.pop(thread_id, None)

        def erase(thread_id: str) -> Op[None]:
            is_on_a_source = overlay_keys.source_of(ctx.keys.prefix) and thread_id not in inherited
            if thread_id in live:
                yield from self._note_the_server(thread_id)
                yield from self._thread(thread_id, tag, wanted_below=bool(is_on_a_source))
            elif thread_id in deleted and not self.dry_run:
                yield from self._old_versions(thread_id, tag)
            if thread_id in until and not self.dry_run:
                count = yield from kept.erase_thread(ctx, thread_id, tag, until[thread_id], thread_id in inherited)
                self.report.objects += count

        yield from narrowed(gather(skips.attempt(thread_id, erase(thread_id)) for thread_id in own), WAVE)
        if own:
            folders_erased = {ctx.keys.thread(thread_id) for thread_id in own}
            yield from skips.attempt(notes.DUE, self._notes(notes.THREADS, folders_erased.__contains__))
        return erased

    def _notes(self, area: str, is_erased: Callable[[str], bool]) -> Op[None]:
        """Their keys spell out their subjects."""
        if self.dry_run:
            return
        folder, matches = notes.folder(self.ctx, area), notes.naming(self.ctx, area, is_erased)
        yield from delete(meta.key for meta in (yield from Pager(folder).rest()) if matches(meta.key))
        yield from purge([meta for meta in (yield from self._versions(folder)) if matches(meta.key)])
        self.ctx.cache.drop_under(folder)

    def _scan(self, ctx: Context, wanted: _Wanted, seen: Seen) -> Op[set[str]]:
        yield from (scanned := Scan(ctx, wanted.name, wanted.tag, wanted.skips, seen)).run()
        indexed = yield from lookup.indexed_threads(ctx, wanted.tag)
        if anonymous := sorted(set(scanned.anonymous) - indexed):
            note = f"{len(anonymous):,} thread(s) have no {wanted.name}, among them {anonymous[:5]}."
            note += " Any may be this user's."
            if note not in self.report.unreached:
                self.report.unreached.append(note)
        return scanned.matching

    def _forks(self) -> Op[list["Erasure"]]:
        """By their folders and not their records, so that one that is half made, or half dropped, counts too."""
        level, forks = self.ctx.keys.prefix, []
        copies, overlays = yield from gather(folders(level + area) for area in (FORKED, OVERLAID))
        pinned = {pin.prefix(level) for pin in ((yield from list_pins(level)) if overlays else ())}
        for prefix in [*copies, *overlays]:
            if prefix in copies or prefix in pinned:
                forks.append(replace(self, ctx=self.ctx.at(prefix)))
            elif not self.dry_run:
                # Nothing can be read from it, but the bytes are there.
                yield from delete_for_good(prefix)
        return forks

    def _note_guest(self, tag: Tag, erased: set[str]) -> Op[None]:
        for thread_id in sorted((yield from lookup.indexed_threads(self.ctx, tag.as_guest())) - erased):
            self.report.unreached.append(
                f"Thread {thread_id!r}, which is someone else's. This user only answered an interrupt in it, or edited "
                "its state. delete_thread removes it."
            )

    def _note_the_server(self, thread_id: str) -> Op[None]:
        """LangGraph's server names its graph in every checkpoint."""
        if _SERVER in self.report.unreached:
            return
        namespace = NamespaceRef.of(self.ctx, thread_id, "")
        # A thread that cannot be read is erased all the same.
        with suppress(*UNREADABLE):
            if checkpoint := (yield from Finder(self.ctx, namespace).find(None)):
                reader = ObjectReader(self.ctx, namespace.thread)
                yield from reader.fetch([checkpoint.manifest])
                metadata = metadata_of(self.ctx, namespace, reader.manifest(checkpoint))
                if metadata.keys() & {"graph_id", "assistant_id"} and _SERVER not in self.report.unreached:
                    self.report.unreached.append(_SERVER)

    def _note_blind_spots(self, name: str, value: object, is_empty: bool) -> Op[None]:
        """What the index cannot answer for."""
        layout = self.ctx.keys
        unindexed = is_empty and not (yield from exists(f"{layout.index}{names.label(name)}/"))
        if unindexed and (yield from self._has_a_thread()):
            self.report.unreached.append(f"Every thread, since none is indexed by {name}. Try scan.")
        self.report.unreached += yield from self.ctx.view.blind_spots(self.ctx, name, value)

    def _has_a_thread(self) -> Op[bool]:
        """A deleted one leaves its fence for a while."""
        scan = ThreadScan(self.ctx)
        while listing := (yield from scan.next()):
            if listing.objects:
                return True
        return False

    def _thread(self, thread_id: str, tag: Tag, wanted_below: bool) -> Op[None]:
        """If an overlay's source keeps the thread, its objects must be hidden here. Otherwise no layer is wanted."""
        if self.dry_run:
            listing = yield from list_thread(self.ctx, thread_id)
            self.report.objects += len(listing.objects)
            return
        deleting = self._delete_thread(thread_id, tag)
        yield from deleting if wanted_below else raw(deleting)

    def _old_versions(self, thread_id: str, tag: Tag) -> Op[None]:
        """Only of what is deleted, since the id may have gone to someone else. The user's own entries go last."""
        layout = self.ctx.keys
        versions = yield from self._versions(layout.thread(thread_id))
        deleted = {meta.key for meta in versions if meta.latest and not meta.etag}
        own = layout.entry(thread_id, tag._replace(seq=seqs.NONE))
        others = [key for key in activity.entries_of(layout, thread_id, deleted) if not key.startswith(own)]
        yield from gather((purge_keys(key, [key]) for key in others), 64)
        purged = yield from purge([meta for meta in versions if meta.key in deleted])
        self.report.versions += purged
        yield from self._tickets(thread_id)
        yield from purge((yield from self._versions(own)))

    def _tickets(self, thread_id: str) -> Op[None]:
        """Their keys spell out the thread's id."""
        ctx, folder = self.ctx, self.ctx.keys.tickets(thread_id)
        # Deleting one again later would leave a new delete marker.
        with ctx.leases.lock:
            for key in [key for key in ctx.leases.lingering if key.startswith(folder)]:
                del ctx.leases.lingering[key]
        found = yield from tickets.of_thread(ctx, thread_id)
        yield from delete((yield from spent_tickets(ctx, thread_id, found, at_once=True)))
        yield from purge((yield from self._versions(folder)))

    def _delete_thread(self, thread_id: str, tag: Tag) -> Op[None]:
        ctx, thread = self.ctx, self.ctx.keys.thread(thread_id)
        # If we crash once the thread is deleted, its old versions remain, and the next erase must find it again.
        # So we add an index entry without a tag, which delete_thread leaves alone, and delete it last.
        entries = ctx.keys.entry(thread_id, tag._replace(seq=seqs.NONE))
        yield [Put(entries + ctx.sequencer.next())]

        def entries_of(versions: list[ObjectMeta]) -> Op[None]:
            others = activity.entries_of(ctx.keys, thread_id, (meta.key for meta in versions))
            yield from gather((self.under(key, count=False) for key in sorted(others)), 64)

        deleted = yield from delete_thread(ctx, thread_id, "erased")
        self.report.objects += deleted
        # What a stopped run still writes is cleared in the later rounds.
        yield from self._purge(thread, lambda: fencing.clear_thread(ctx, thread_id), entries_of)
        yield from self._tickets(thread_id)
        yield from self._ended_entries(thread_id, entries)

    def _ended_entries(self, thread_id: str, entries: str) -> Op[None]:
        """A run that began after our fence keeps its entry, or the next erasure would miss its thread."""
        listed = yield from Pager(entries).rest()
        fence = (yield from list_top(NamespaceRef.of(self.ctx, thread_id, ""))).fences.fence
        yield from delete(meta.key for meta in listed if not (fence and seqs.is_stamped(meta.key, fence)))
        yield from purge((yield from self._versions(entries)))

    def items(self, namespaces: Sequence[tuple[str, ...]], note_unsearched: bool) -> Op[None]:
        """Erase the store items in and below these namespaces, none of which lies below another."""
        ctx, skips = self.ctx, Skips()
        # A replay keeps what it remembers apart from the rest.
        for namespace in (*namespaces, *((replay.ITEMS, *labels) for labels in namespaces)):
            count = yield from skips.attempt(".".join(namespace), self._namespace(namespace, source_goes=False))
            self.report.items += count or 0
        skips.finish()
        self.report.unreached += [f"Namespace {name!r}. {why}" for name, why in skips.reasons.items()]
        areas = (ctx.keys.prefix + area for area in (pack_keys.ITEMS, *ctx.view.item_folders) if note_unsearched)
        if any((yield from gather(map(exists, areas)))):
            self.report.unreached.append("The store, since no namespaces were named.")

    def _namespace(self, namespace: tuple[str, ...], source_goes: bool) -> Op[int]:
        """Gives the number of items, here or in the fork that had the most."""
        ctx, counts = self.ctx, []
        for fork in (yield from self._forks()):
            counts.append((yield from fork._namespace(namespace, source_goes=True)))
        # The snapshots go first too, or a restore could read one after we had passed here.
        if not self.dry_run:
            yield from self.under(ctx.keys.prefix + KEPT + pack_keys.under("", namespace)[0])
        listings = yield from list_under(ctx, namespace)
        counts.append((yield from store_erase.count_items(listings)))
        # These go before the floor is set, so a reader who finds one under the floor knows that it came later.
        for area in ctx.view.item_folders:
            yield from self.under(ctx.keys.prefix + area + items.under(namespace)[0])
        if self.dry_run:
            self.report.objects += sum(len(listing.listed) for listing in listings)
            return max(counts)
        start, erasing = pack_keys.under("", namespace)[0], store_erase.erase(ctx, namespace, listings)
        wanted_below = overlay_keys.source_of(ctx.keys.prefix) and not source_goes
        deleted = yield from erasing if wanted_below else raw(erasing)
        purged = yield from purge((yield from self._versions(ctx.keys.prefix + start)))
        self.report.objects += deleted
        self.report.versions += purged
        before = self.report.objects
        yield from self.under(ctx.keys.prefix + KEPT + start)
        if self.report.objects > before:
            # 1. We empty the snapshots. 2. A merge sets its inputs aside for them. 3. We set our floor. 4. A restore
            # reads those inputs, and goes above it.
            yield from self._namespace(namespace, source_goes)
        yield from self._notes(notes.ITEMS, lambda folder: folder.startswith(ctx.keys.prefix + start))
        if listings:
            yield from notes.leave_nameless(ctx, notes.ITEMS, EMPTY_SECONDS)
        if source_goes:
            yield from self.under(ctx.keys.prefix + GONE + start, count=False)
        return max(counts)

    def cache(self) -> Op[None]:
        """The node cache is not kept by user, so it goes whole. That costs only a recomputation."""
        for fork in (yield from self._forks()):
            yield from fork.cache()
        for area in ("", KEPT, notes.DUE):
            yield from self.under(self.ctx.keys.prefix + area + items.CACHE, count=False)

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
            # The fence stays until a sweep, and a newer run's objects are not ours to take.
            current = {meta.key for meta in versions if first and meta.latest and meta.etag}
            if not (versions := [meta for meta in versions if meta.key not in current]):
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
            if not any(note.startswith("Old versions") for note in self.report.unreached):
                self.report.unreached.append(f"Old versions, if the bucket keeps any. {error}")
        self.sees_versions = False
        return []

    def _native_forks(self, bucket: str) -> Op[list[str]]:
        """They are other buckets. A record that cannot be read may be that of one."""
        forks, unreadable = yield from ForkRecords(self.ctx, bucket).scan()
        inner = yield from gather(fork._native_forks(bucket) for fork in (yield from self._forks()))
        own = [*(name for name, fork in forks.items() if fork.kind == "native"), *unreadable]
        return [*sorted(own), *(name for names_inside in inner for name in names_inside)]

    def note_unreached(self, bucket: str, extra: Sequence[str] = ()) -> Op[None]:
        notes = [f"Fork {name!r}. Erase there too, or drop it." for name in (yield from self._native_forks(bucket))]
        headers: dict[str, str] = {}
        with suppress(ConfigurationError):
            headers = (yield from one(HeadBucket(bucket))) or {}
        if headers.get(tigris.IS_PARENT) == "true":
            notes.append("Any fork of this Tigris bucket that was made under another prefix or by another tool.")
        if source := headers.get(tigris.SOURCE):
            notes.append(f"Bucket {source!r}, which this one was forked from.")
        if tigris_snapshots.ENABLE_SNAPSHOT in headers:
            notes.append("Tigris's soft delete, if the bucket has it on, which keeps erased versions for 7 to 90 days.")
        if (yield from legacy.has_legacy_threads(self.ctx)):
            notes.append(f"What langgraph-checkpoint-tigris wrote under {legacy.legacy_prefix(self.ctx)!r}.")
        self.report.unreached += [note for note in (*notes, *extra) if note not in self.report.unreached]
