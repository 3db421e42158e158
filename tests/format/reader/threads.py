"""Threads: the "Values" and "What is visible" parts of the page, and the keys that lead to a thread."""

import json
from collections import defaultdict, namedtuple
from math import inf

import ormsgpack
import xxhash

from .bodies import Unreadable, apply_delta, decompress, load_typed, require
from .keys import SEQ, THREAD, checkpoint_id_of, hash_of, matching, reverse_seq, thread_id_of

Manifest = namedtuple(
    "Manifest",
    "checkpoint_ns checkpoint_id parent_id checkpoint metadata names_thread values empty parents tags "
    "delta_channels anchors log",
)
Value = namedtuple("Value", "version type data digest updates chain")
Ancestor = namedtuple("Ancestor", "checkpoint_id seq parent_id replayed writes")
# An object in a namespace. `checkpoint_id` is None for a marker that is about more than one checkpoint.
Member = namedtuple("Member", "key ns checkpoint_id kind seq")

MEMBER = rf"(root|sub\.[^/]+)/(?:!(draft|fence|hidden)|([0-9a-f]*z)\.\d-(retired|unlisted|writes|manifest))\.({SEQ})"


class Missing(Unreadable):
    pass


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
        self.members = [
            Member(match[0], match[1], match[3] and checkpoint_id_of(match[3]), match[2] or match[4], match[5])
            for match in matching(objects, MEMBER)
        ]
        self.fence = max((member.seq for member in self.members if member.kind == "fence"), default=None)
        self.drafts = [member.seq for member in self.members if member.kind == "draft"]
        self.counted = [member for member in self.members if self.counts(member.seq, member.kind)]

    def counts(self, seq, kind=None):
        if self.fence and seq[-5:] == self.fence[-5:]:
            return True
        if any(seq[-5:] == draft[-5:] for draft in self.drafts):
            return False
        if not self.fence:
            return True
        is_lenient = not self.objects[f"root/!fence.{self.fence}"].data
        return is_lenient and kind != "manifest" and seq > self.fence

    def uncovered(self):
        """The root's manifests that nothing covers, newest first."""
        newest = {(member.ns, member.checkpoint_id): member for member in self.counted if member.kind == "manifest"}
        return [
            member
            for member in newest.values()
            if member.ns == "root"
            and all(marker.seq < member.seq for marker in self.beside(member, "retired", "unlisted", "hidden"))
        ]

    def latest(self):
        """The root's latest manifest, which is never a straggler, or None."""

        def leased(member):
            return load_typed(self.manifest(member).metadata).get("__thread", {}).get("leased")

        top, *below = self.uncovered() or [None]
        passed = [each for each in below[:4] if each.checkpoint_id > (self.manifest(top).parent_id or "")]
        return next((each for each in passed if leased(top) and leased(each) and leased(each) > leased(top) + 2), top)

    def is_a_straggler(self, member):
        return member in self.uncovered()[:1] and member != self.latest()

    def state(self):
        """The channel values of the latest checkpoint."""
        latest = self.latest()
        return self.checkpoint(latest, self.manifest(latest))["checkpoint"]["channel_values"]

    def record(self):
        """What `update_thread` has set."""
        expired = max((each.seq for each in self.counted if (each.ns, each.kind) == ("root", "hidden")), default="")
        changes = []
        for match in matching(self.objects, rf"root/!meta\.({SEQ})"):
            if self.counts(match[1]) and match[1] > expired:
                (typed,) = self.bodies.fields(self.objects[match[0]].data, match[0])
                changes += json.loads(load_typed(typed)).items()
        latest = {key: value for key, (_, value, _) in sorted(changes, key=lambda change: change[1][0])}
        return {key: value for key, value in latest.items() if value is not None}

    def is_held(self):
        return any(self.counts(match[1]) for match in matching(self.objects, rf"held\.({SEQ})"))

    def last_written(self):
        markers = matching(self.objects, rf"imported\.({SEQ})\.([0-9a-f]+)")
        markers = [match for match in markers if self.counts(match[1])]
        up_to, imported_at = max(((match[1], int(match[2], 16) / 1e6) for match in markers), default=("", 0))
        written = [(member.key, member.seq) for member in self.counted if member.kind in ("writes", "manifest")]
        written += [
            (match[0], match[1]) for match in matching(self.objects, f"values/({SEQ})") if self.counts(match[1])
        ]
        return max(min(self.objects[key].listed_at, imported_at if seq <= up_to else inf) for key, seq in written)

    def checkpoints(self):
        """Each checkpoint that can be read by id. In each namespace, the newest comes first."""
        newest = {(member.ns, member.checkpoint_id): member for member in self.counted if member.kind == "manifest"}
        for member in newest.values():
            if any(marker.seq >= member.seq for marker in self.beside(member, "retired", "hidden")):
                continue
            manifest = self.manifest(member)
            try:
                yield self.checkpoint(member, manifest)
            except Missing:
                values = [*manifest.values.values(), *filter(None, [manifest.log])]
                links = [seq for value in values for _, seq, _, _ in Value(*value).chain]
                anchors = [seq for _, seq in manifest.anchors.values() if seq]
                if self.tombstone < min(links + anchors):
                    raise

    def beside(self, member, *kinds):
        """The objects of these kinds that belong to the same checkpoint, or to all of its namespace."""
        return [
            other
            for other in self.counted
            if other.kind in kinds and other.ns == member.ns and other.checkpoint_id in (None, member.checkpoint_id)
        ]

    def manifest(self, member):
        return Manifest(*self.bodies.fields(self.objects[member.key].data, member.key))

    def checkpoint(self, member, manifest):
        values = {
            channel: load_typed((Value(*value).type, self.serialized(member.ns, channel, Value(*value))))
            for channel, value in manifest.values.items()
        }
        metadata = load_typed(manifest.metadata)
        metadata.pop("__thread", None)
        if manifest.names_thread:
            metadata["thread_id"] = self.thread_id
        is_unlisted = any(marker.seq >= member.seq for marker in self.beside(member, "unlisted"))
        log = ormsgpack.unpackb(self.serialized(member.ns, None, Value(*manifest.log))) if manifest.log else []
        return {
            "checkpoint_ns": manifest.checkpoint_ns,
            "checkpoint_id": manifest.checkpoint_id,
            "parent_id": manifest.parent_id,
            "listed": not is_unlisted and not self.is_a_straggler(member),
            "checkpoint": {**load_typed(manifest.checkpoint), "channel_values": values},
            "metadata": metadata,
            "pending_writes": self.pending_writes(member),
            "replay_log": [Ancestor(*line) for line in log],
        }

    def serialized(self, ns, channel, value):
        """The channel None stands for the replay log."""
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
                holder = self.manifest(member)
                return Value(*(holder.log if channel is None else holder.values[channel])).data
        raise Missing(f"thread {self.thread_id!r} lacks the object with the seq {seq}")

    def writes_objects(self, manifest):
        """Each as (seq, task_id, task_path, writes)."""
        retired_up_to = max((marker.seq for marker in self.beside(manifest, "retired")), default="")
        return [
            (member.seq, *self.bodies.fields(self.objects[member.key].data, member.key))
            for member in self.beside(manifest, "writes")
            if member.seq > retired_up_to
        ]

    def pending_writes(self, manifest):
        merged = {}
        for _, task_id, task_path, writes in self.writes_objects(manifest):
            for idx, channel, *typed in writes:
                if idx < 0 or (task_id, idx) not in merged:
                    merged[task_id, idx] = (task_path, task_id, idx, channel, typed)
        return [(task_id, channel, load_typed(typed)) for _, task_id, _, channel, typed in sorted(merged.values())]


def index_entries(objects):
    """Each as (field, hash of the value, thread id, seq)."""
    pattern = rf"index/([^/]+)/([0-9a-f]{{32}})/({THREAD})\.({SEQ})"
    return [(match[1], match[2], thread_id_of(match[3]), match[4]) for match in matching(objects, pattern)]


def recent_entries(objects):
    """Each as (status, value, thread id, seq)."""
    pattern = rf"recent/([a-z]+)/([^/]+)/({SEQ})\.({THREAD})"
    return [(match[1], match[2], thread_id_of(match[4]), reverse_seq(match[3])) for match in matching(objects, pattern)]
