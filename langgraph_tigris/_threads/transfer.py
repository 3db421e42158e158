"""Filling a draft with the objects of another thread. Their seqs get its stamp, so their bodies are rewritten."""

from dataclasses import dataclass

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.reader import needs, values_of
from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._errors import missing
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.records import Manifest, Value
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._index import status
from langgraph_tigris._io.context import Place
from langgraph_tigris._io.requests import Get, Op, Put
from langgraph_tigris._io.waves import each, in_sizes
from langgraph_tigris._threads.draft import Draft


@dataclass
class Plan:
    """What to take, as keys of the source thread."""

    source: ThreadListing
    # The checkpoints that the new thread lists. The root's latest comes first.
    listed: list[CheckpointObjects]
    copies: set[str]
    markers: list[str]
    tags: list[Tag]


def whole(listing: ThreadListing) -> Plan:
    """Every namespace that has a checkpoint, with the hidden objects that may be its bases."""
    by_folder = listing.listed()
    namespaces = [listing.namespaces[folder] for folder in by_folder]
    checkpoints = [checkpoint for namespace in namespaces for checkpoint in namespace.checkpoints]
    copies = {part.key for checkpoint in checkpoints for part in checkpoint.manifests + checkpoint.writes}
    copies.update(meta.key for meta in listing.values)
    markers = [part.key for namespace in namespaces for part in namespace.hidden]
    markers += [part.key for checkpoint in checkpoints for part in checkpoint.markers]
    listed = [checkpoint for checkpoints in by_folder.values() for checkpoint in checkpoints]
    return Plan(listing, listed, copies, markers, [*listing.tags])


@dataclass
class Transfer:
    source: Place
    plan: Plan
    draft: Draft

    def run(self, is_held: bool, is_new: bool = False) -> Op[None]:
        """A thread that `is_new` comes first in `search_threads`. Any other keeps its place."""
        plan, thread = self.plan, self.plan.source.thread
        # Every plan takes the thread's record, which may be all that says whose the thread is.
        record = {part.key for part in plan.source.record}
        markers = plan.markers + [part.key for part in plan.source.top.record_parts if part.key not in record]
        empties = [self._moved(key) for key in (*markers, *(keys.tag(thread, tag) for tag in plan.tags))]
        if is_held:
            empties.append(self.draft.thread + keys.HELD + self.draft.seq)
        empties += yield from self._activity(is_new)
        yield from self.draft.store(map(Put, empties))

        readable = {each.manifest.key: each.namespace for each in plan.source.checkpoints() if each.readable}
        for batch in in_sizes([meta for meta in plan.source.objects if meta.key in plan.copies or meta.key in record]):
            bodies = yield from self.source.do(each(Get(meta.key, size=meta.size) for meta in batch))
            puts = []
            for meta, body in zip(batch, bodies, strict=True):
                if body is None:
                    raise missing(meta.key)
                rewritten = self._body(meta.key, body.data, readable.get(meta.key))
                # Never sent twice. A late copy could outlast an abandoned draft, and would then count.
                puts.append(Put(self._moved(meta.key), rewritten))
            yield from self.draft.store(puts)

    def _activity(self, is_new: bool) -> Op[list[str]]:
        ctx, latest = self.draft.ctx, self.plan.listed[0]
        if not latest.namespace.is_root:
            return []
        pending = [part for part in latest.pending if part.key in self.plan.copies]
        state = yield from self.source.do(status.state_of(self.source.ctx, self.plan.source, latest, pending))
        if is_new:
            state = state._replace(time=seqs.seconds(ctx.sequencer.next()))
        empty = ThreadListing(ctx, self.draft.thread_id, [], 0)
        entering = status.entering_for(ctx, empty, latest, state, self.draft.seq)
        return [activity.key(self.draft.thread) for activity in entering.needed]

    def _stamped(self, text: str) -> Seq:
        """For a seq, or what ends in one."""
        return seqs.stamped(Seq(text), self.draft.seq)

    def _moved(self, key: str) -> str:
        return self.draft.thread + self._stamped(key[len(self.plan.source.thread) :])

    def _body(self, key: str, body: bytes, namespace: NamespaceRef | None) -> bytes:
        """`namespace` is given for a checkpoint that can be read. A damaged one must not replace a whole one."""
        theirs, ours, thread = self.source.ctx.codec, self.draft.ctx.codec, self.plan.source.thread
        if keys.MANIFEST not in key.rpartition("/")[2] or self._stamped(key) == key:
            return ours.seal(self.draft.thread, self._moved(key), bytes(theirs.open(thread, key, body)[0]))
        manifest = theirs.unpack(thread, key, body, Manifest)[0]
        for base in needs(namespace, values_of(manifest)) if namespace else ():
            if base not in self.plan.copies:
                raise missing(base)
        # The replay log keeps the old seqs. A reader then takes it to be stale, and fetches what it describes.
        manifest = manifest._replace(
            values={channel: self._value(value) for channel, value in manifest.values.items()},
            tags=tuple(map(self._stamped, manifest.tags)),
            anchors={channel: (at, self._stamped(seq)) for channel, (at, seq) in manifest.anchors.items()},
            log=manifest.log and self._value(manifest.log),
        )
        return ours.pack(self.draft.thread, self._moved(key), manifest)[0]

    def _value(self, value: Value) -> Value:
        return value._replace(chain=tuple(link._replace(seq=self._stamped(link.seq)) for link in value.chain))
