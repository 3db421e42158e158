"""`update_thread`: store a new version of the thread's record, and delete the versions that it includes."""

from contextlib import suppress

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.listing import NamespaceListing
from langgraph_tigris._checkpoints.reader import ObjectReader, OpenedObject, remember
from langgraph_tigris._checkpoints.record import read_record, read_versions
from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._errors import ConflictError, InvalidArgumentError, TigrisError
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import activity, keys, limits, seqs, thread_record
from langgraph_tigris._format.records import RecordVersion
from langgraph_tigris._format.thread_record import Change, Record
from langgraph_tigris._index import status
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Get, Op, Put
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import both, delete, each, gather, one, raw
from langgraph_tigris._threads import draft

# Updates at the same moment agree in three. What a busier thread leaves is still read, and the next update merges it.
_ROUNDS = 6


def update_thread(ctx: Context, thread_id: str, changes: object) -> Op[None]:
    wanted = thread_record.checked(changes)
    if RUN_ID in wanted:
        raise InvalidArgumentError("run_id belongs to a run, so update_thread cannot set it.")
    _check_size(wanted)
    yield from ctx.moving(thread_id)
    update = _Update(ctx, thread_id)
    record, _ = yield from both(update.read(), before_writing(ctx, THREADS))
    seq = ctx.sequencer.next()
    changed = {
        key: Change(seq, value, key in ctx.index_fields or (key in record and record[key].is_indexed))
        for key, value in wanted.items()
        if value is not None or key in record
    }
    if changed:
        after = thread_record.merged([record, changed])
        if any(change.value is not None for change in changed.values()):
            _check_size(thread_record.visible(after))
        yield from update.write(after, changed)


def bring(ctx: Context, thread_id: str, brought: Record) -> Op[None]:
    """Merge a record from another bucket into the thread's."""
    update = _Update(ctx, thread_id)
    record = yield from update.read()
    after = thread_record.merged([record, brought])
    if after != record:
        yield from update.write(after, brought)


def _check_size(metadata: object) -> None:
    limits.check_value("The thread's metadata", len(thread_record.to_json(metadata)), limits.THREAD_METADATA_BYTES)


class _Update:
    def __init__(self, ctx: Context, thread_id: str) -> None:
        self.ctx, self.root = ctx, NamespaceRef.of(ctx, thread_id, "")
        self.reader = ObjectReader(ctx, self.root.thread)
        self.first = NamespaceListing(self.root)
        self.sent: list[str] = []
        self.is_late = ctx.is_past(ctx.clock() + limits.SEND_SECONDS)

    def read(self) -> Op[Record]:
        self.first = yield from self._list()
        return (yield from read_record(self.reader, self.first))

    def write(self, record: Record, changed: Record) -> Op[None]:
        is_indexed = any(change.is_indexed for change in changed.values())
        if self.first.latest is None:
            yield from self._refuse_if_erased()
        if is_indexed:
            yield from self._tag(changed)
        yield from self._store(record)
        yield from self._settle()
        if is_indexed:
            yield from self._enter()
        if self.first.latest is None:
            # No run may ever come.
            yield from notes.leave(self.ctx, notes.THREADS, self.root.thread, limits.FIRST_RUN_SECONDS)

    def _refuse_if_erased(self) -> Op[None]:
        """1. A model is asked for a title. 2. The user is erased. 3. The title comes, and no erasure would find it."""
        fence = self.first.fences.fence
        reason = (yield from one(Get(keys.fence(self.root.thread, fence)))) if fence else None
        if reason and reason.data == b"erased":
            raise ConflictError(f"Thread {self.root.thread_id!r} was erased. It can be updated once it has a new run.")

    def _list(self) -> Op[NamespaceListing]:
        finder = Finder(self.ctx, self.root)
        yield from finder.find(None)
        return finder.listing

    def _next_seq(self) -> seqs.Seq:
        return seqs.stamped(self.ctx.sequencer.next(), self.first.fences.fence)

    def _put_empty(self, empty: list[str]) -> Op[None]:
        self.sent += empty
        yield from each(Put(key, is_late=self.is_late) for key in empty)

    def _tag(self, changed: Record) -> Op[None]:
        """An erasure finds the thread through these, so they land before the record."""
        thread, seq, folder = self.root.thread, self._next_seq(), self.root.thread + keys.TAGS
        indexed = {field: change.value for field, change in changed.items() if change.is_indexed}
        tags = {tag._replace(seq=seq) for pair in indexed.items() for tag in thread_record.tags_of(*pair)}
        listed = yield from gather(Pager(f"{folder}{tag.field}.{tag.digest}.").rest() for tag in sorted(tags))
        for tag, found in zip(sorted(tags), listed, strict=True):
            # The same tag again would only pile up. Its entry is sent anew, since a crash may have parted the two.
            known = [seqs.of_key(meta.key) for meta in found]
            known = [each for each in known if each > self.first.expired and self.first.fences.counts(each)]
            if known:
                yield [Put(self.ctx.keys.entry(self.root.thread_id, tag._replace(seq=known[0])), is_late=self.is_late)]
                tags.remove(tag)
        entries = [self.ctx.keys.entry(self.root.thread_id, tag) for tag in tags]
        yield from self._put_empty([*(keys.tag(thread, tag) for tag in tags), *entries])

    def _store(self, record: Record) -> Op[None]:
        ctx, thread = self.ctx, self.root.thread
        ctx.sequencer.observe(max(change.seq for change in record.values()))
        seq = self._next_seq()
        key = thread_record.version_key(thread, seq)
        version = RecordVersion(ctx.codec.dumps(thread_record.to_json(record), "The thread's metadata"))
        body, size = ctx.codec.pack(thread, key, version)
        yield from self._put_empty(thread_record.indexed_keys(thread, seq, record))
        self.sent.append(key)
        etag = yield from one(Put(key, body, is_late=self.is_late))
        remember(ctx, key, OpenedObject(version, etag, True), size)

    def _settle(self) -> Op[None]:
        """Leave one version, so that a run's first page still reaches the latest checkpoint."""
        for _ in range(_ROUNDS):
            now = yield from self._list()
            yield from self._check(now)
            now, versions = yield from read_versions(self.reader, now)
            record = thread_record.merged(versions)
            if not versions or versions[-1] == record:
                included = {part.seq for part in now.record[:-1]}
                # The update is stored, even if this key may not delete.
                with suppress(TigrisError):
                    yield from delete(part.key for part in now.record_parts if part.seq in included)
                return
            yield from self._store(record)
        yield from self._check((yield from self._list()))

    def _enter(self) -> Op[None]:
        """Look again after each write, since another update may have entered the thread with older values."""
        for _ in range(_ROUNDS):
            listing = yield from list_thread(self.ctx, self.root.thread_id)
            yield from self._check(listing.top)
            entering = yield from status.entering_for_the_record(self.ctx, listing)
            if set(entering.needed) <= set(listing.activity):
                return
            new = [each.key(listing.thread) for each in entering.needed if each not in listing.activity]
            yield from self._put_empty([*activity.entries_of(self.ctx.keys, listing.thread_id, new), *new])
            with suppress(TigrisError):
                yield from entering.delete_superseded()

    def _check(self, now: NamespaceListing) -> Op[None]:
        """1. We read the title. 2. The thread is deleted, or expires. 3. Our version lands, with the title in it."""
        first = self.first
        fence = (yield from draft.after_its_commit(self.root, now)).fence
        is_gone = first.latest is not None and now.latest is None
        if fence in (seqs.NONE, first.fences.fence) and now.expired <= first.expired and not is_gone:
            return
        yield from raw(delete(self.sent))
        # It may have been an erasure.
        yield from gather(purge_keys(key, [key]) for key in self.sent)
        raise ConflictError(f"Thread {self.root.thread_id!r} was deleted or replaced meanwhile, and is not updated.")
