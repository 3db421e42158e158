"""Making a thread what it is in another place, in one step.

The other's objects are stored beside the thread's own under a draft, so that they do not count. One fence then ends the
old objects and makes the new ones count. A run in flight is stopped by it, as by an erasure.
"""

from contextlib import suppress

from langgraph_tigris._checkpoints import lives, tombstones
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.reader import needs, values_of
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._errors import ConflictError, TigrisError, missing
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import activity, keys
from langgraph_tigris._format.records import Manifest, Value
from langgraph_tigris._index import status
from langgraph_tigris._io.context import Context, Place
from langgraph_tigris._io.requests import Get, Op, Put
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import both, delete, each, gather, in_sizes
from langgraph_tigris._threads import copy, fences
from langgraph_tigris._threads.delete import delete_thread


def replace(source: Place, wanted: ThreadListing, ctx: Context, there: ThreadListing, overrule: bool) -> Op[None]:
    """Unless we may `overrule` it, a change of the thread since `there` was listed stops us."""
    if not wanted.listed():
        yield from delete_thread(ctx, there.thread_id, fence=True)
        return
    draft = Draft(source, wanted, ctx, fences.fresh_seq(ctx, there))
    try:
        yield from draft.write(is_held=bool(wanted.holds or there.holds))
        now = yield from draft.check()
        if now.lives.fence not in ("", there.lives.fence) or not (overrule or now.contents == there.contents):
            raise ConflictError(f"Thread {there.thread_id!r} was changed meanwhile, and is left as it is.")
    except TigrisError:
        # A sweep removes what this fails to.
        with suppress(TigrisError):
            yield from draft.abandon()
        raise
    yield from fences.put_up(ctx, now, draft.seq)
    yield from tidy(ctx, there.thread_id)


def tidy(ctx: Context, thread_id: str) -> Op[None]:
    """The steps after the fence. The new objects keep their times, so a tombstone would excuse the loss of one."""
    listing = yield from list_thread(ctx, thread_id)
    if fence := listing.lives.fence:
        taken_on = [meta.key for seq, meta in listing.lives.drafts.items() if lives.is_stamped(seq, fence)]
        yield from both(fences.clear(ctx, listing), tombstones.lift(ctx, thread_id) if taken_on else delete([]))
        yield from delete(taken_on)


class Draft:
    def __init__(self, source: Place, wanted: ThreadListing, ctx: Context, seq: str) -> None:
        self.source, self.wanted, self.ctx, self.seq = source, wanted, ctx, seq
        self.thread = ctx.keys.thread(wanted.thread_id)
        self.marker = keys.draft(self.thread, self.seq)
        self._written: list[str] = []

    def write(self, is_held: bool = False) -> Op[None]:
        ctx, wanted, plan = self.ctx, self.wanted, copy.whole_plan(self.wanted)
        yield from before_writing(ctx, THREADS)
        yield [Put(self.marker)]
        empties = [*plan.markers, *(meta.key for meta in wanted.tags.values())]
        pointers = [*map(self._moved, empties), *[self.thread + keys.HELD + self.seq] * is_held]
        if latest := wanted.latest:
            state = yield from self.source.do(status.state_of(self.source.ctx, wanted, latest, latest.pending))
            entering = status.entering_for(ctx, ThreadListing(ctx, wanted.thread_id, [], 0), latest, state, self.seq)
            pointers += [each.key(self.thread) for each in entering.needed]
        self._written += pointers
        yield from each(map(Put, pointers))
        yield from each(map(Put, activity.entries_of(ctx.keys, wanted.thread_id, pointers)))
        readable = {checkpoint.manifest.key: checkpoint for checkpoint in wanted.checkpoints() if checkpoint.readable}
        for batch in in_sizes([meta for meta in wanted.objects if meta.key in plan.copies]):
            bodies = yield from self.source.do(each(Get(meta.key, size=meta.size) for meta in batch))
            puts = []
            for (key, *_), body in zip(batch, bodies, strict=True):
                if body is None:
                    raise missing(key)
                namespace = readable[key].namespace if key in readable else None
                puts.append(Put(self._moved(key), self._body(key, body.data, namespace, plan.copies), immutable=True))
            self._written += [put.key for put in puts]
            yield from each(puts)

    def add(self, *names: str) -> Op[None]:
        """More of the thread's empty objects."""
        self._written += (added := [self.thread + name for name in names])
        yield from each(map(Put, added))

    def check(self) -> Op[ThreadListing]:
        """A delete, or after a long stall a sweep, may have taken some of it."""
        now = yield from list_thread(self.ctx, self.wanted.thread_id)
        if self.seq not in now.lives.drafts or not {meta.key for meta in now.objects}.issuperset(self._written):
            raise ConflictError(f"Thread {now.thread_id!r} was deleted meanwhile, and stays so.")
        return now

    def abandon(self) -> Op[None]:
        yield from delete(activity.entries_of(self.ctx.keys, self.wanted.thread_id, self._written))
        yield from delete(self._written)
        yield from delete([self.marker])

    def erase(self) -> Op[None]:
        """As `abandon`, with the old versions. The erasure that wants them gone may have passed already."""
        yield from self.abandon()
        yield from purge_keys(self.thread, [*self._written, self.marker])
        entries = activity.entries_of(self.ctx.keys, self.wanted.thread_id, self._written)
        yield from gather((purge_keys(key, [key]) for key in entries), 64)

    def _stamped(self, text: str) -> str:
        """For a seq, or what ends in one."""
        return text and lives.stamped(text, self.seq)

    def _moved(self, key: str) -> str:
        return self.thread + self._stamped(key[len(self.wanted.thread) :])

    def _body(self, key: str, body: bytes, namespace: NamespaceRef | None, present: set[str]) -> bytes:
        """`namespace` is given for a checkpoint that can be read. A damaged one must not replace a whole one."""
        theirs, ours, thread = self.source.ctx.codec, self.ctx.codec, self.wanted.thread
        if keys.MANIFEST not in key.rpartition("/")[2] or lives.is_stamped(key, self.seq):
            return ours.seal(self.thread, self._moved(key), bytes(theirs.open(thread, key, body)[0]))
        manifest = theirs.unpack(thread, key, body, Manifest)[0]
        for base in needs(namespace, values_of(manifest)) if namespace else ():
            if base not in present:
                raise missing(base)
        # The replay log keeps the old seqs. A reader then takes it to be stale, and fetches what it describes.
        manifest = manifest._replace(
            values={channel: self._value(value) for channel, value in manifest.values.items()},
            tags=tuple(map(self._stamped, manifest.tags)),
            anchors={channel: (at, self._stamped(seq)) for channel, (at, seq) in manifest.anchors.items()},
            log=manifest.log and self._value(manifest.log),
        )
        return ours.pack(self.thread, self._moved(key), manifest)[0]

    def _value(self, value: Value) -> Value:
        return value._replace(chain=tuple(link._replace(seq=self._stamped(link.seq)) for link in value.chain))
