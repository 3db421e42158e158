"""Storing a checkpoint.

A put may build only on its parent and on what its parent needs. Removal leaves all that in place for a
grace period after it hides the parent, so a parent that was seen lately is safe to build on without
looking again. Only `delete_thread` is quicker, and a HEAD in the wave of the PUT looks out for it.
What that HEAD misses, readers tell from the delete's tombstone.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    get_checkpoint_metadata,
)

from langgraph_tigris._checkpoints import delta_channel, lives, pieces, sightings
from langgraph_tigris._checkpoints.config import config_of, locate, values_for
from langgraph_tigris._checkpoints.cursor import Finder, list_top
from langgraph_tigris._checkpoints.listing import NamespaceListing
from langgraph_tigris._checkpoints.reader import (
    ObjectReader,
    OpenedObject,
    link_key,
    remember,
    remember_decoded,
    values_of,
)
from langgraph_tigris._checkpoints.tombstones import once
from langgraph_tigris._errors import (
    ConflictError,
    FencedError,
    MissingObjectError,
    UnsupportedError,
)
from langgraph_tigris._first_use.check import before_writing
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import beta, keys, limits
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.opaque import Extension
from langgraph_tigris._format.records import Manifest, Typed, Value
from langgraph_tigris._index import owners, recent
from langgraph_tigris._index.owners import Act
from langgraph_tigris._io.context import RUN_ID, Context
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.waves import both, each
from langgraph_tigris._runs.credentials import without_credentials

# How long a sighting of the parent spares a put from looking first.
FRESH_SECONDS = 60
# The channel that a run's input goes to.
START = "__start__"


def _refuse_a_transcript(channel: str, value: object) -> None:
    # A migration carries the pointer to a transcript undecoded, and would leave its messages behind.
    is_pointer = isinstance(value, Extension) and value.code == beta.TRANSCRIPT_POINTER
    if is_pointer or beta.is_transcript(value):
        raise UnsupportedError(
            f"Channel {channel!r} is a TranscriptChannel, which this saver does not store. Use add_messages: "
            "each turn's messages are stored only once with it too."
        )


class _Parent(NamedTuple):
    manifest: Manifest
    seen: sightings.Sighting
    # False after a change of encryption key: building on it would keep the old key needed.
    current: bool


class CheckpointPut:
    def __init__(
        self,
        ctx: Context,
        config: Any,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> None:
        self.ctx, self.config, self.checkpoint, self.new_versions = ctx, config, checkpoint, new_versions
        self.namespace, self.checkpoint_ns, self.parent_id = locate(ctx, config)
        self.checkpoint_id = str(checkpoint["id"])
        self.metadata: dict[str, Any] = dict(get_checkpoint_metadata(without_credentials(config), metadata))
        self.indexed = [(field, value) for field in ctx.index_fields for value in values_for(field, config, metadata)]
        self.reader, self.finder = ObjectReader(ctx, self.namespace.thread), Finder(ctx, self.namespace)
        # The keys of the PUTs that went with the manifest's.
        self.sent: list[str] = []
        self.activity = sightings.activity(ctx, self.namespace)
        # The seq of the fence under which the run began. None until we know.
        run = lives.of_run(self.namespace, config)
        self.fence = run.fence if run and self.parent_id is None else None
        self.delta_channels = set(self.metadata.get("counters_since_delta_snapshot") or ())
        self.empty = tuple(c for c in checkpoint["channel_versions"] if c not in checkpoint["channel_values"])
        # Refuses an id past the limit before anything is sent.
        keys.checkpoint(self.namespace.folder, self.checkpoint_id)
        self.before_parent = self.parent_id is not None and self.checkpoint_id < self.parent_id
        if self.before_parent and not ctx.importing:
            raise ConflictError(
                f"Checkpoint {self.checkpoint_id!r} sorts before its parent {self.parent_id!r}, so it would "
                "never be read as the latest. Ids come from the clock, and this host's clock is behind that "
                "of the host that saved the parent. Synchronize the clocks."
            )

    def run(self) -> Op[RunnableConfig]:
        yield from self.ctx.moving(self.namespace.thread_id)
        try:
            parent = yield from self._find_parent()
            seq, sound = yield from self._commit(parent)
        except MissingObjectError:
            seq, sound = None, False
        if not sound:
            # The parent went while we built on it. The new manifest has a higher seq, and so takes over.
            self._mind_fence((yield from list_top(self.namespace)))
            self.ctx.cache.drop_under(self.namespace.thread)
            try:
                yield from self._commit(None)
            except ConflictError as error:
                if seq is not None and not isinstance(error, FencedError):
                    yield [Put(keys.part(self.namespace.folder, self.checkpoint_id, keys.RETIRED, seq))]
                raise
        return config_of(self.namespace.thread_id, self.checkpoint_ns, self.checkpoint_id)

    def _find_parent(self) -> Op[_Parent | None]:
        ctx, namespace, parent_id = self.ctx, self.namespace, self.parent_id
        if parent_id is None or self.before_parent:
            return None
        seen = sightings.last(ctx, namespace, parent_id)
        self.fence = seen.fence if seen else None
        if seen is None or not 0 <= ctx.clock() - seen.at < FRESH_SECONDS:
            at = ctx.clock()
            checkpoint, listing = (yield from self.finder.parent(parent_id)), self.finder.listing
            self.fence = listing.lives.fence if checkpoint and not seen else self.fence
            self._mind_fence(listing)
            if checkpoint is None:
                return None
            self.activity = sightings.listed_activity(ctx, listing, checkpoint)
            sightings.note_writes(ctx, namespace, parent_id, *(part.seq for part in checkpoint.pending))
            seq = checkpoint.manifest.seq
            seen = sightings.Sighting(seq, at, seen is not None and seen.own and seen.seq == seq, self.fence or "")
        key = keys.part(namespace.folder, parent_id, keys.MANIFEST, seen.seq)
        yield from self.reader.fetch([key])
        opened = self.reader[key]
        # LangGraph names the DeltaChannels in the metadata, except in a checkpoint that update_state copies.
        # So a child also takes them from its parent.
        self.delta_channels |= set(opened.content.delta_channels) & set(self.empty)
        return _Parent(opened.content, seen, opened.current)

    def _mind_fence(self, listing: NamespaceListing, seq: str = "") -> None:
        """Raise if a fence has ended our run. A put outside any run, with no parent, starts afresh under the fence."""
        is_new = self.parent_id is None and seq > listing.lives.fence
        if self.fence is None and (is_new or self.ctx.importing):
            self.fence = listing.lives.fence
            self.ctx.sequencer.observe(self.fence or "0")
        listing.lives.check(self.fence or "", self.namespace.thread_id)

    def _commit(self, parent: _Parent | None) -> Op[tuple[str, bool]]:
        """Store a manifest. Gives its seq, and whether what it builds on was still there."""
        ctx, namespace, fence = self.ctx, self.namespace, self.fence or ""
        seq = lives.stamped(ctx.sequencer.next(), fence)
        key = keys.part(namespace.folder, self.checkpoint_id, keys.MANIFEST, seq)
        builder = pieces.Pieces(ctx, namespace, self.checkpoint_id, seq, fence)
        tags, new_tags = self._tags(parent, seq)
        manifest = yield from self._manifest(parent, builder, tags)
        body, size = ctx.codec.pack(namespace.thread, key, manifest)
        yield from before_writing(ctx, THREADS)
        entering = yield from self._enter(parent, seq, tags)

        # Erasure relies on the index, so no checkpoint may land without its entries. Run ids change at
        # every turn and only serve delete_for_runs, so theirs share the manifest's wave.
        before = [once(ctx, namespace, name, data) for name, data in builder.large.items()]
        beside = [once(ctx, namespace, name) for name in entering.keys_to_put()] if entering else []
        for tag in new_tags:
            pair = keys.tag(namespace.thread, tag), ctx.keys.entry(namespace.thread_id, tag)
            (beside if tag.field == RUN_ID else before).extend(once(ctx, namespace, name) for name in pair)
        self.sent += [put.key for put in before + beside]
        ctx.leases.check(namespace.thread)
        etags = yield from each(before)
        ctx.leases.check(namespace.thread)
        started = ctx.clock()
        looking = self._look(parent, manifest, seq, {key, *builder.large})
        (etag, *_), sound = yield from both(each([once(ctx, namespace, key, body), *beside]), looking)
        if not sound:
            return seq, False
        late = parent is not None and ctx.clock() - parent.seen.at > limits.DEADLINE_SECONDS
        if parent and late and (yield from self.finder.parent(parent.manifest.checkpoint_id)) is None:
            return seq, False

        remember(ctx, key, OpenedObject(manifest, etag, True), size)
        for (name, data), large_etag in zip(builder.large.items(), etags, strict=False):
            if len(data) < ctx.cache.limit // 2:
                content = ctx.codec.open(namespace.thread, name, data)[0]
                remember(ctx, name, OpenedObject(content, large_etag, True), len(data))
        rests_on = (parent.manifest.checkpoint_id, parent.seen.seq) if parent else ()
        sightings.note(ctx, namespace, self.checkpoint_id, sightings.Sighting(seq, started, True, fence, rests_on))
        if entering:
            yield from entering.finish()
        return seq, True

    def _enter(self, parent: _Parent | None, seq: str, tags: list[Tag]) -> Op[recent.Entering | None]:
        """A migration enters its threads at the end, under their own times."""
        if not self.namespace.is_root or self.ctx.importing:
            return None
        known = self.activity or {}
        if parent is None:
            # What we know of may be a deleted thread's, so it is neither used again nor inherited from.
            entering = recent.Entering(self.ctx, self.namespace, {}, superseded=[*known])
            entering.enter(seq, recent.values_of(tags))
            return entering
        if self.activity is None:
            known = dict.fromkeys((yield from list_top(self.namespace)).activity, False)
        entering = recent.Entering(self.ctx, self.namespace, known)
        entering.enter(seq, recent.values_of(tags, *recent.earlier_values(known)))
        if self.parent_id != self.checkpoint_id:
            entering.leave_status(parent.manifest.checkpoint_id)
        return entering

    def _look(self, parent: _Parent | None, manifest: Manifest, seq: str, own: set[str]) -> Op[bool]:
        """Beside the PUT, look for signs of a delete. Gives whether there was none."""
        witnesses = self._witnesses(parent, manifest, own) if parent else []
        # The first two checkpoints have no witness that is sure to be older than a delete, so they ask for the fence.
        if parent and not (parent.seen.unconfirmed == () and self.namespace.is_root and not self.ctx.importing):
            return all((yield from each(map(Head, witnesses))))
        present, top = yield from both(each(map(Head, witnesses)), list_top(self.namespace))
        self._mind_fence(top, seq)
        return all(present) and top.lives.counts(seq, keys.MANIFEST)

    def _witnesses(self, parent: _Parent, manifest: Manifest, own: set[str]) -> list[str]:
        """The objects to HEAD beside the PUT. If a delete_thread has finished, one of them is gone.

        It takes all that it listed, the large values first, so the oldest value and the oldest manifest will do.
        The exception is the large values that the parent stored. They were uploaded side by side, so a delete that
        listed meanwhile may have seen, and taken, a later one and not an earlier one. Each of those is checked.
        """
        if self.ctx.importing:
            return []
        links = [link for v in values_of(manifest) for link in v.chain if link_key(self.namespace, link) not in own]
        manifests = [(link.checkpoint_id, link.seq) for link in links if link.checkpoint_id is not None]
        manifests += [anchor for anchor in manifest.anchors.values() if anchor != delta_channel.UNKNOWN]
        # Say that we sent the parent's PUT before a delete, and it landed afterwards. Only the one before it can tell.
        manifests += [parent.seen.unconfirmed] if parent.seen.unconfirmed else []
        checkpoint_id, seq = min([*manifests, (parent.manifest.checkpoint_id, parent.seen.seq)])
        seqs = sorted({link.seq for link in links if link.checkpoint_id is None})
        large = seqs[:1] + [each for each in seqs[1:] if each > parent.seen.seq]
        witnesses = [keys.value(self.namespace.thread, each) for each in large]
        # This value was there before any of the manifests. A delete that takes one of them takes it first.
        if large and large[0] < seq:
            return witnesses
        return [keys.part(self.namespace.folder, checkpoint_id, keys.MANIFEST, seq), *witnesses]

    def _tags(self, parent: _Parent | None, seq: str) -> tuple[list[Tag], list[Tag]]:
        """The checkpoint's tags, and those of them that are not in the bucket yet."""
        known: dict[tuple[str, str], Tag] = {}
        for tag in map(Tag.parse, parent.manifest.tags if parent else ()):
            # A run's entry is sent beside the manifest. If another process saved the parent and crashed, the
            # entry may be missing, so we write our own.
            if tag and parent and (parent.seen.own or tag.field != RUN_ID):
                known[tag[:2]] = tag
        given = [Tag.of(field, value, seq) for field, value in self.indexed]
        current = recent.values_of(known.values(), *recent.earlier_values(self.activity or {}))
        wanted = owners.tags_for(self._act(parent), given, current)
        tags = list(dict.fromkeys(known.get(tag[:2], tag) for tag in wanted))
        return tags, [tag for tag in tags if tag.seq == seq]

    def _act(self, parent: _Parent | None) -> Act:
        run = lives.current_run(self.namespace, self.config)
        if self.ctx.importing and not self.namespace.is_root:
            # The root's checkpoints say whose the thread is.
            return Act.RESUME
        if parent is None and self.namespace.is_root:
            return Act.INPUT
        if run:
            return Act.INPUT if run.has_input else Act.RESUME
        if self.metadata.get("source") in ("update", "fork"):
            return Act.UPDATE
        if self.ctx.importing and parent:
            before = self.ctx.codec.loads(*parent.manifest.checkpoint)["channel_versions"].get(START)
            if before is not None and before == self.checkpoint["channel_versions"].get(START):
                return Act.RESUME
        return Act.INPUT

    def _manifest(self, parent: _Parent | None, builder: pieces.Pieces, tags: list[Tag]) -> Op[Manifest]:
        ctx, checkpoint = self.ctx, self.checkpoint
        replayed = [channel for channel in self.empty if channel in self.delta_channels]
        if replayed and parent is None and self.parent_id is not None and not ctx.importing:
            raise ConflictError(
                f"Checkpoint {self.parent_id!r} of thread {self.namespace.thread_id!r} was removed while this run "
                f"was building on it, and the DeltaChannel {replayed[0]!r} cannot be rebuilt without it. "
                "Nothing of this step was saved. Start the run again."
            )
        anchors = delta_channel.anchors_of(
            replayed, parent.manifest if parent else None, parent.seen.seq if parent else ""
        )
        earlier = parent.manifest if parent and parent.current else None

        values: dict[str | None, Value] = {}
        changed: dict[str | None, Typed] = {}
        versions: Mapping[Any, Any] = checkpoint["channel_versions"]
        total = 0
        for channel, value in checkpoint["channel_values"].items():
            _refuse_a_transcript(channel, value)
            old, version = earlier.value(channel) if earlier else None, versions.get(channel)
            if old and version is not None and old.version == version and channel not in self.new_versions:
                values[channel] = pieces.unchanged(old, version)
                total += old.chain[-1].size if old.chain else 0
            else:
                changed[channel] = ctx.codec.dumps(value, f"The value of {channel!r}")
                total += len(changed[channel][1])
            limits.check_value("The checkpoint so far", total, limits.CHECKPOINT_BYTES)
            if beta.is_delta_snapshot(value):
                self.delta_channels.add(channel)
        if anchors and parent:
            log = yield from delta_channel.next_log(
                self.reader, self.namespace, parent.manifest, parent.seen.seq, anchors
            )
            changed[None] = ("", log)
        values |= yield from self._store(changed, earlier, builder)

        names_thread = self.metadata.get("thread_id") == self.namespace.thread_id
        parents = self.metadata.get("parents")
        return Manifest(
            checkpoint_ns=self.checkpoint_ns,
            checkpoint_id=self.checkpoint_id,
            parent_id=self.parent_id,
            checkpoint=ctx.codec.dumps({**checkpoint, "channel_values": None}, "The checkpoint"),
            metadata=ctx.codec.dumps(self.metadata | ({"thread_id": None} if names_thread else {}), "The metadata"),
            names_thread=names_thread,
            values={channel: values[channel] for channel in checkpoint["channel_values"]},
            empty=self.empty,
            parents={str(ns): str(at) for ns, at in parents.items()} if isinstance(parents, Mapping) else {},
            tags=tuple(map(str, tags)),
            delta_channels=tuple(sorted(self.delta_channels)),
            anchors=anchors,
            log=values.get(None),
        )

    def _store(
        self, changed: dict[str | None, Typed], earlier: Manifest | None, builder: pieces.Pieces
    ) -> Op[dict[str | None, Value]]:
        olds = {channel: earlier.value(channel) if earlier else None for channel in changed}
        chains = {channel: pieces.base_chain(olds[channel], data) for channel, (_, data) in changed.items()}
        yield from self.reader.fetch(link_key(self.namespace, link) for chain in chains.values() for link in chain)
        values: dict[str | None, Value] = {}
        versions: Mapping[Any, Any] = self.checkpoint["channel_versions"]
        for channel, typed in changed.items():
            base = self.reader.rebuild(self.namespace, channel, chains[channel]) if chains[channel] else None
            value = values[channel] = builder.store(versions.get(channel), typed, olds[channel], base)
            if value.chain:
                remember_decoded(self.ctx, self.namespace, channel, value.chain[-1], typed[1])
        return values
