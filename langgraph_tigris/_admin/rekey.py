"""Rewriting what is unencrypted, or under an older key, with the newest.

A thread's object gets new bytes under its own key, and never a new content. The risk is that a removal takes the
object between our GET and our PUT, which would bring it back.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, ThreadScan, list_thread
from langgraph_tigris._checkpoints.top import list_top
from langgraph_tigris._errors import (
    UNREADABLE,
    ConfigurationError,
    ConflictError,
    InvalidArgumentError,
    LateError,
    UnavailableError,
    UnsupportedError,
)
from langgraph_tigris._first_use import encryption
from langgraph_tigris._forks.forks import Forks
from langgraph_tigris._forks.pins import list_pins
from langgraph_tigris._format import items, limits, overlay_keys, pack_keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Get, ListVersions, ObjectMeta, Op, Put
from langgraph_tigris._io.skips import Skips, log_skipped
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import delete, each, gather, in_sizes, one
from langgraph_tigris._reports import RekeyReport
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._store import merge
from langgraph_tigris._store.listing import ItemListing, ItemScan, steadily
from langgraph_tigris._threads import dating, fencing

_PASSES = 4
# We free what a sweep could free this soon, so that none can take an object from under us.
_MARGIN_SECONDS = 2 * limits.DEADLINE_SECONDS


@dataclass
class Rekeying:
    forks: Forks
    progress: Callable[[RekeyReport], None] | None
    report: RekeyReport = field(default_factory=RekeyReport)

    def __post_init__(self) -> None:
        self.ctx: Context = self.forks.records.ctx.cold(0)
        self._skips, self._announced = Skips(self.report.skipped), -float("inf")
        # Each call has its own, since one that ends must not speak for another.
        self._marker = f"{self.ctx.keys.prefix}{overlay_keys.REKEYING}.{self.ctx.sequencer.next()}"
        if not self.ctx.codec.ciphers:
            raise InvalidArgumentError("rekey needs the keys: serde=EncryptedSerializer(KeyRing(new, old)).")
        if overlay_keys.source_of(self.ctx.keys.prefix):
            raise UnsupportedError("An overlay shares its source's objects, so it cannot have a key of its own.")

    def run(self, with_threads: bool, skipped: dict[str, str]) -> Op[RekeyReport]:
        """`skipped` is what the caller knows to be out of our reach."""
        since = -float("inf")
        try:
            yield from self._announce()
        except ConflictError:
            # Only now. When a later look finds a pin, rewrites of other threads may be under way, and need the marker.
            yield from delete([self._marker])
            raise
        self.report.skipped |= skipped
        # A copy, or a pod that has yet to get the new key, may put old bytes where we have passed.
        for _ in range(_PASSES):
            before, started = self.report.objects, (yield from self._now())
            yield from self._threads(since) if with_threads else ()
            yield from self._store()
            yield from self._node_cache(since)
            if self.report.objects == before:
                break
            since = started - 1
        else:
            self.report.unreached.append("What a pod still writes without the new key. Deploy it, and run this again.")
        if not (self.report.skipped or self.report.unreached):
            areas = encryption.AREAS if with_threads else (encryption.STORE, encryption.CACHE)
            yield from gather(encryption.mark_anew(self.ctx, area) for area in areas)
        yield from delete([self._marker])
        yield from self._note_unreached()
        log_skipped(self.report.skipped)
        self._skips.finish()
        return self.report

    def _now(self) -> Op[float]:
        yield from (pager := Pager(self.ctx.keys.prefix + overlay_keys.PINS, limit=1)).next()
        return pager.now

    def _announce(self) -> Op[None]:
        """We say that we are at work, and then look for pins. A new overlay does the reverse.

        One of the two then gives up, since a rewrite moves an object's time past any cut.
        """
        if (started := self.ctx.clock()) - self._announced < limits.DEADLINE_SECONDS / 4:
            return
        yield [Put(self._marker, b"\n")]
        if (yield from list_pins(self.ctx.keys.prefix)):
            scans = yield from gather(records.scan() for records in (self.forks.overlays, self.forks.snapshots.records))
            raise ConflictError(
                f"The overlays and snapshots {[name for named, _ in scans for name in named]} rest on the objects as "
                "they are, and need the old key. Drop them first. A sweep drops any that has no name."
            )
        self._announced = started

    def _advance(self, objects: int) -> None:
        self.report.objects += objects
        if self.progress:
            self.progress(self.report)

    def _threads(self, since: float) -> Op[None]:
        scan = ThreadScan(self.ctx)
        while batch := (yield from scan.batch()):
            yield from self._announce()
            due = (each for each in batch if any(meta.size and meta.modified >= since for meta in each.objects))
            yield from gather(
                (self._skips.attempt(each.thread_id, self._thread(each.thread_id, since)) for each in due), 8
            )

    def _thread(self, thread_id: str, since: float) -> Op[None]:
        ctx, done, stalls = self.ctx, set[str](), 0
        while stalls < _PASSES:
            yield from self._announce()
            listed_at = ctx.clock()
            listing = yield from self._without_garbage(thread_id)
            objects = [
                *(part.meta for checkpoint in listing.checkpoints() for part in checkpoint.parts),
                *listing.values,
                *(part.meta for part in listing.record + listing.top.expired_record),
            ]
            due = [meta for meta in objects if meta.size and meta.modified >= since]
            for batch in in_sizes([meta for meta in due if meta.key not in done]):
                if not (yield from self._rewrite(listing, batch, listed_at)):
                    stalls += 1
                    break
                done.update(meta.key for meta in batch)
                stalls = 0
            else:
                return
        raise UnavailableError(f"Reading thread {thread_id!r} keeps taking over {limits.DEADLINE_SECONDS} seconds.")

    def _without_garbage(self, thread_id: str) -> Op[ThreadListing]:
        removal, listing = (
            Removal(self.ctx, limits.GRACE_SECONDS - _MARGIN_SECONDS),
            (yield from list_thread(self.ctx, thread_id)),
        )
        cleared = yield from fencing.clear(self.ctx, listing)
        yield from removal.in_threads([(thread_id, removal.find_garbage(listing))])
        removal.skips.finish()
        return (yield from list_thread(self.ctx, thread_id)) if cleared or removal.report.objects else listing

    def _rewrite(self, listing: ThreadListing, batch: list[ObjectMeta], listed_at: float) -> Op[bool]:
        """False if the listing has grown too old to rely on."""
        ctx, puts = self.ctx, []

        def is_stale() -> bool:
            # After a stall, a sweep may have freed what we hold, or a snapshot may rest on it.
            return ctx.clock() - listed_at > limits.DEADLINE_SECONDS

        for meta, body in zip(batch, (yield from each(Get(meta.key, size=meta.size) for meta in batch)), strict=True):
            try:
                content, is_current = ctx.codec.open(listing.thread, meta.key, body.data) if body else (b"", True)
            except UNREADABLE as error:
                self.report.skipped[meta.key] = str(error)
                continue
            if not is_current:
                puts.append(Put(meta.key, ctx.codec.seal(listing.thread, meta.key, bytes(content)), is_late=is_stale))
        if not puts:
            return True
        yield from self._announce()
        if is_stale():
            return False
        # Or the thread's idle time would start again.
        yield from dating.date(listing, listing.last_activity)
        try:
            yield from each(puts)
        except Exception as error:
            yield from self._undo(listing)
            if isinstance(error, LateError):
                return False
            raise
        yield from self._undo(listing)
        self._advance(len(puts))
        return True

    def _undo(self, listing: ThreadListing) -> Op[None]:
        """1. We read an object. 2. A delete takes it. 3. We write it back. The fence keeps anyone from reading it."""
        top = yield from list_top(NamespaceRef.of(self.ctx, listing.thread_id, ""))
        if top.fences.fence != listing.fences.fence:
            yield from fencing.clear_thread(self.ctx, listing.thread_id)
            written_back = [meta.key for meta in listing.objects if meta.size]
            yield from purge_keys(listing.thread, written_back)

    def _store(self) -> Op[None]:
        scan = ItemScan(self.ctx, self.ctx.keys.prefix + pack_keys.ITEMS)
        while batch := (yield from scan.batch()):
            yield from self._announce()
            yield from gather((self._skips.attempt(each.folder, steadily(each, self._namespace)) for each in batch), 8)

    def _namespace(self, listing: ItemListing) -> Op[None]:
        """A merge writes with the newest key, and knows how to live beside an erasure."""
        yield from merge.remove(listing.covered)
        verdicts = yield from gather(pack.is_under_the_newest_key() for pack in listing.active)
        for old in in_sizes(
            [pack for pack, is_current in zip(listing.active, verdicts, strict=True) if not is_current]
        ):
            unread = (yield from merge.merge(listing, old)).unread
            self.report.skipped.update((key, str(error)) for key, error in unread.items())
            self._advance(len(old) - len(unread))

    def _node_cache(self, since: float) -> Op[None]:
        """An entry is only deleted, since its node can run again."""

        def is_old(meta: ObjectMeta) -> Op[bool]:
            body = yield from one(Get(meta.key, size=meta.size))
            with suppress(*UNREADABLE):
                return body is not None and not self.ctx.codec.open(self.ctx.keys.prefix, meta.key, body.data)[1]
            return True

        pager = Pager(self.ctx.keys.prefix + items.CACHE)
        while page := (yield from pager.next()):
            due = [meta for meta in page if meta.key.endswith(items.SUFFIX) and meta.modified >= since]
            yield from delete(old := [meta.key for meta in compress(due, (yield from gather(map(is_old, due))))])
            self._advance(len(old))

    def _note_unreached(self) -> Op[None]:
        forks, unreadable = yield from self.forks.scan()
        notes = [f"Fork {name!r}. Call rekey on it too, or drop it." for name in (*forks, *unreadable)]
        notes += [f"Snapshot {each.name or each.version!r}." for each, _ in (yield from self.forks.snapshots.scan())]
        try:
            page = yield from one(ListVersions(self.ctx.keys.prefix))
            if page and any(meta.version not in (None, "null") for meta in page.objects):
                notes.append(
                    "Old versions of objects, which this bucket keeps. They hold what was rewritten, as it was."
                )
        except ConfigurationError:
            notes.append("Old versions of objects, if this bucket keeps any. This key may not list them.")
        self.report.unreached += notes
