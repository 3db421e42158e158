"""Fetching a thread's objects through the cache, and rebuilding values from their pieces."""

from collections.abc import Iterable
from itertools import starmap
from typing import Any, NamedTuple, cast

import xxhash

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.listing import CheckpointObjects, CheckpointPart
from langgraph_tigris._errors import DamagedObjectError, TigrisError, damaged, missing
from langgraph_tigris._format import deltas, keys, limits, names, thread_record
from langgraph_tigris._format.records import Link, Manifest, RecordVersion, Value, Writes
from langgraph_tigris._io import telemetry
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Body, Get, Op
from langgraph_tigris._io.waves import WAVE, gather, one


class OpenedObject(NamedTuple):
    content: Any
    etag: str | None
    # Under the encryption key that we write with.
    current: bool


def remember(ctx: Context, key: str, opened: OpenedObject, size: int) -> None:
    content = opened.content
    if isinstance(content, Manifest):
        size += 1500 + sum(500 + 350 * len(value.chain) for value in values_of(content))
    elif isinstance(content, Writes):
        size += 400 + 300 * len(content.writes)
    ctx.cache.set(key, opened, size)


def values_of(manifest: Manifest) -> list[Value]:
    return [*manifest.values.values(), *([manifest.log] if manifest.log else [])]


def link_key(namespace: NamespaceRef, link: Link) -> str:
    if link.checkpoint_id is None:
        return keys.value(namespace.thread, link.seq)
    return keys.part(namespace.folder, link.checkpoint_id, keys.MANIFEST, link.seq)


def needs(namespace: NamespaceRef, values: Iterable[Value]) -> list[str]:
    """The objects that hold these values. Chains are complete, so there is nothing further to follow."""
    return [link_key(namespace, link) for value in values for link in value.chain]


class ObjectReader:
    """The objects that one operation has at hand. A missing or damaged one raises when it is used."""

    def __init__(self, ctx: Context, thread: str) -> None:
        self.ctx = ctx
        self.thread = thread
        self._opened: dict[str, OpenedObject | TigrisError] = {}

    def fetch(self, wanted: Iterable[str | CheckpointPart]) -> Op[None]:
        lacking: dict[str, int] = {}
        had = len(self._opened)
        for item in wanted:
            key = item if isinstance(item, str) else item.key
            if key in self._opened:
                continue
            known = self.ctx.cache.get(key)
            if known and (isinstance(item, str) or item.meta.etag == known.etag):
                self._opened[key] = known
            else:
                # Only the pieces under values/ are large.
                unlisted_size = limits.OBJECT_BYTES if key.startswith(self.thread + keys.VALUES) else 0
                lacking[key] = unlisted_size if isinstance(item, str) else item.meta.size
        telemetry.note_lookups(len(self._opened) - had, len(lacking))
        bodies = yield from gather(starmap(_download, lacking.items()), WAVE)
        for key in reversed(lacking):
            # Popped, so that each body is freed as soon as it is opened.
            try:
                self._opened[key] = self._open(key, bodies.pop())
            except TigrisError as error:
                self._opened[key] = error

    def _open(self, key: str, body: Body | DamagedObjectError) -> OpenedObject:
        if isinstance(body, DamagedObjectError):
            raise body
        content: Any
        if key.startswith(self.thread + keys.VALUES):
            content, current = self.ctx.codec.open(self.thread, key, body.data)
            size = len(body.data)
        else:
            shape: Any = Manifest if f".{keys.MANIFEST}." in key[len(self.thread) :] else Writes
            if key.rpartition("/")[2].startswith(thread_record.VERSION):
                shape = RecordVersion
            content, size, current = self.ctx.codec.unpack(self.thread, key, body.data, shape)
            if isinstance(content, Manifest):
                _check(self.thread, key, content)
        opened = OpenedObject(content, body.etag, current)
        remember(self.ctx, key, opened, size)
        return opened

    def scratch(self) -> "ObjectReader":
        """The objects found so far, for work whose further downloads should not stay in memory."""
        other = ObjectReader(self.ctx, self.thread)
        other._opened = {key: opened for key, opened in self._opened.items() if isinstance(opened, OpenedObject)}
        return other

    def __contains__(self, key: str) -> bool:
        return key in self._opened

    def __getitem__(self, key: str) -> OpenedObject:
        opened = self._opened[key]
        if isinstance(opened, TigrisError):
            raise opened
        return opened

    def manifest(self, checkpoint: CheckpointObjects) -> Manifest:
        return cast(Manifest, self[checkpoint.manifest.key].content)

    def writes(self, part: CheckpointPart) -> Writes:
        return cast(Writes, self[part.key].content)

    def decode(self, namespace: NamespaceRef, channel: str | None, value: Value) -> bytes:
        """A value's serialized bytes, checked against its digest."""
        if not value.chain:
            return value.data
        data = self.rebuild(namespace, channel, value.chain)
        if xxhash.xxh3_128_digest(data) != value.digest:
            self.ctx.cache.drop(_decoded_key(namespace, channel))
            raise damaged(link_key(namespace, value.chain[-1]), "the value built from it has another digest")
        remember_decoded(self.ctx, namespace, channel, value.chain[-1], data)
        return data

    def rebuild(self, namespace: NamespaceRef, channel: str | None, chain: tuple[Link, ...]) -> bytes:
        last, data = self.ctx.cache.get(_decoded_key(namespace, channel)) or (None, b"")
        start = chain.index(last) + 1 if last in chain else 0
        for at, link in enumerate(chain):
            key = link_key(namespace, link)
            piece = self[key].content
            if at < start:
                continue
            try:
                if isinstance(piece, Manifest):
                    if (holder := piece.value(channel)) is None:
                        raise ValueError("it lacks a channel that a later checkpoint builds on")
                    piece = holder.data
                data = deltas.patch(data, piece, link.size) if at else deltas.decompress(piece, link.size)
            except ValueError as error:
                raise damaged(key, str(error)) from None
        return cast(bytes, data)


def _download(key: str, size: int) -> Op[Body | DamagedObjectError]:
    try:
        return (yield from one(Get(key, size=size))) or missing(key)
    except DamagedObjectError as error:
        return error


def remember_decoded(ctx: Context, namespace: NamespaceRef, channel: str | None, link: Link, data: bytes) -> None:
    # One for each channel. Keeping every step's value would push the pieces out of the cache.
    ctx.cache.set(_decoded_key(namespace, channel), (link, data), len(data))


def _decoded_key(namespace: NamespaceRef, channel: str | None) -> str:
    return f"{namespace.folder} {channel!r}"


def _check(thread: str, key: str, manifest: Manifest) -> None:
    named = [link.checkpoint_id for value in values_of(manifest) for link in value.chain]
    named += [
        manifest.checkpoint_id,
        manifest.parent_id,
        *(anchor for anchor, _ in manifest.anchors.values()),
    ]
    if any(len(names.to_bytes(each or "")) > limits.CHECKPOINT_ID_BYTES for each in named):
        raise damaged(key, "it names an impossible checkpoint")
    if manifest.decoded_size > limits.CHECKPOINT_BYTES:
        raise damaged(key, "its values are larger than they may be")
    start = keys.checkpoint(keys.namespace(thread, manifest.checkpoint_ns), manifest.checkpoint_id)
    if not key.startswith(start):
        raise damaged(key, "it holds another checkpoint")
