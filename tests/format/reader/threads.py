"""Threads: the "Values" and "What is visible" parts of the page, and the keys that lead to a thread."""

from collections import defaultdict, namedtuple

import xxhash

from .bodies import Unreadable, apply_delta, decompress, load_typed, require
from .keys import SEQ, THREAD, checkpoint_id_of, hash_of, matching, reverse_seq, thread_id_of

Manifest = namedtuple(
    "Manifest",
    "checkpoint_ns checkpoint_id parent_id checkpoint metadata names_thread values empty parents tags "
    "delta_channels anchors log",
)
Value = namedtuple("Value", "version type data digest updates chain")
# An object in a namespace. `checkpoint_id` is None for a marker that is about more than one checkpoint.
Member = namedtuple("Member", "key ns checkpoint_id kind seq")

MEMBER = rf"(root|sub\.[^/]+)/(?:!(draft|fence|hidden)|([0-9a-f]*z)\.\d-(retired|unlisted|writes|manifest))\.({SEQ})"


class Missing(Unreadable):
    def __init__(self, seq):
        super().__init__(f"the object with the seq {seq} is missing")
        self.seq = seq


def read_threads(objects, bodies):
    grouped = defaultdict(dict)
    for match in matching(objects, rf"threads/({THREAD})/(.+)"):
        grouped[thread_id_of(match[1])][match[2]] = objects[match[0]]
    threads = {}
    for thread_id, own in grouped.items():
        tombstones = [match[1] for match in matching(objects, rf"deleted/{hash_of(thread_id)}\.({SEQ})")]
        threads[thread_id] = Thread(thread_id, own, max(tombstones, default=""), bodies)
    return threads


class Thread:
    def __init__(self, thread_id, objects, tombstone, bodies):
        self.thread_id, self.objects, self.tombstone, self.bodies = thread_id, objects, tombstone, bodies
        self.members = counted(
            [
                Member(match[0], match[1], match[3] and checkpoint_id_of(match[3]), match[2] or match[4], match[5])
                for match in matching(objects, MEMBER)
            ]
        )

    @property
    def held(self):
        return bool(matching(self.objects, rf"held\.{SEQ}"))

    @property
    def imported_at(self):
        markers = matching(self.objects, rf"imported\.{SEQ}\.([0-9a-f]+)")
        return int(markers[-1][1], 16) / 1e6 if markers else None

    def checkpoints(self):
        """Each checkpoint that can be read by id."""
        newest = {(member.ns, member.checkpoint_id): member for member in self.members if member.kind == "manifest"}
        for member in newest.values():
            if self.covered(member, "retired", "hidden"):
                continue
            manifest = self.manifest(member)
            try:
                yield self.checkpoint(member, manifest)
            except Missing as missing:
                links = [link[1] for value in manifest.values.values() for link in Value(*value).chain]
                anchors = [seq for _, seq in manifest.anchors.values() if seq]
                if self.tombstone < min(missing.seq, *links, *anchors):
                    raise

    def covered(self, member, *kinds):
        return any(
            marker.kind in kinds
            and marker.ns == member.ns
            and marker.checkpoint_id in (None, member.checkpoint_id)
            and marker.seq >= member.seq
            for marker in self.members
        )

    def manifest(self, member):
        return Manifest(*self.bodies.fields(self.objects[member.key].data, member.key))

    def checkpoint(self, member, manifest):
        values = {
            channel: load_typed((Value(*value).type, self.serialized(member.ns, channel, Value(*value))))
            for channel, value in manifest.values.items()
        }
        metadata = load_typed(manifest.metadata)
        if manifest.names_thread:
            metadata["thread_id"] = self.thread_id
        return {
            "checkpoint_ns": manifest.checkpoint_ns,
            "checkpoint_id": manifest.checkpoint_id,
            "parent_id": manifest.parent_id,
            "listed": not self.covered(member, "unlisted"),
            "checkpoint": {**load_typed(manifest.checkpoint), "channel_values": values},
            "metadata": metadata,
            "pending_writes": self.pending_writes(member),
        }

    def serialized(self, ns, channel, value):
        if not value.chain:
            return value.data
        first, *deltas = (self.piece(ns, channel, checkpoint_id, seq) for checkpoint_id, seq, _, _ in value.chain)
        data = decompress(first)
        for delta in deltas:
            data = apply_delta(data, delta)
        require(xxhash.xxh3_128_digest(data) == value.digest, f"{channel} fails its digest")
        return data

    def piece(self, ns, channel, checkpoint_id, seq):
        if checkpoint_id is None and (key := f"values/{seq}") in self.objects:
            return self.bodies.content(self.objects[key].data, key)
        for member in self.members:
            if member[1:] == (ns, checkpoint_id, "manifest", seq):
                return Value(*self.manifest(member).values[channel]).data
        raise Missing(seq)

    def pending_writes(self, manifest):
        merged = {}
        for member in self.members:
            if member[1:4] != (manifest.ns, manifest.checkpoint_id, "writes"):
                continue
            if self.covered(member, "retired", "hidden"):
                continue
            task_id, _, writes = self.bodies.fields(self.objects[member.key].data, member.key)
            for idx, channel, *typed in writes:
                if idx < 0 or (task_id, idx) not in merged:
                    merged[task_id, idx] = (task_id, channel, load_typed(typed))
        return list(merged.values())


def counted(members):
    """What the thread's fence and drafts leave of its objects."""
    fence = max((member.seq for member in members if member.kind == "fence"), default=None)
    drafts = {member.seq[-5:] for member in members if member.kind == "draft"}

    def counts(member):
        if fence and member.seq[-5:] == fence[-5:]:
            return True
        if fence and (member.kind == "manifest" or member.seq <= fence):
            return False
        return member.seq[-5:] not in drafts

    return list(filter(counts, members))


def index_entries(objects):
    """Each as (field, hash of the value, thread id, seq)."""
    pattern = rf"index/([^/]+)/([0-9a-f]{{32}})/({THREAD})\.({SEQ})"
    return [(match[1], match[2], thread_id_of(match[3]), match[4]) for match in matching(objects, pattern)]


def recent_entries(objects):
    """Each as (status, value, thread id, seq)."""
    pattern = rf"recent/([a-z]+)/([^/]+)/({SEQ})\.({THREAD})"
    return [(match[1], match[2], thread_id_of(match[4]), reverse_seq(match[3])) for match in matching(objects, pattern)]
