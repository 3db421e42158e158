"""Forks: a bucket of its own on Tigris, and elsewhere a copy under the prefix. A record gives each its name."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris._errors import (
    ConfigurationError,
    ConflictError,
    InvalidArgumentError,
    TigrisError,
    UnavailableError,
    UnsupportedError,
)
from langgraph_tigris._forks import snapshots
from langgraph_tigris._format import items, keys, limits, names
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._format.keys import Keys
from langgraph_tigris._format.records import ForkRecord
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, delete_under, exists
from langgraph_tigris._io.requests import Copy, CreateBucket, DeleteBucket, Get, Head, HeadBucket, List, Op, Put, Sleep
from langgraph_tigris._io.waves import delete, each, gather, one
from langgraph_tigris._reports import Snapshot
from langgraph_tigris._threads import copy
from langgraph_tigris._threads.listing import ThreadScan

Mode = Literal["auto", "native", "copy"]
Progress = Callable[[int, int], None]

SOURCE = "x-tigris-fork-source-bucket"
IS_PARENT = "x-tigris-is-fork-parent"
COPY_LIMIT = 10_000
_WAIT_SECONDS = 60
# Stamps come after items, since an item's newest stamp must not be older than the item.
_FLAT = (items.STORE, items.STAMPS, items.CACHE)
# Sorts first in a copied fork, so whoever clears the fork away deletes it first.
_STARTED = "!started"
# A record holds no state, and must open after the encryption keys have changed.
_PLAIN = Codec(JsonPlusSerializer())


class Fork(NamedTuple):
    kind: Literal["native", "link", "copy"]
    bucket: str
    prefix: str


@dataclass(frozen=True)
class Forks:
    ctx: Context
    bucket: str
    is_folder: bool = False

    def create(self, name: str, mode: Mode, snapshot: Snapshot | str | None, progress: Progress | None) -> Op[Fork]:
        snapshots.check_name("fork", name)
        if mode not in ("auto", "native", "copy") or (mode == "copy" and snapshot is not None):
            raise InvalidArgumentError("mode must be 'auto', 'native' or 'copy', and a snapshot cannot be copied.")
        record = yield from self._record(name)
        if record and (yield from self._exists(record)):
            raise _taken(name)
        if snapshot is not None:
            return (yield from self._native(name, (yield from snapshots.version_of(self.bucket, snapshot))))
        if mode != "copy" and (yield from self._can_be_native(mode)):
            return (yield from self._native(name, None))
        if mode == "native" and not self.is_folder:
            raise UnsupportedError(f"A native fork is not possible here. {snapshots.NOT_A_SNAPSHOT_BUCKET}")
        return (yield from self._copy(name, mode, progress or (lambda done, total: None)))

    def open(self, name: str) -> Op[Fork]:
        record = yield from self._record(name)
        if record is None or (record.kind == "native" and (yield from self._native_headers(name)) is None):
            raise _no_fork(name)
        return self._fork(record)

    def names(self) -> Op[list[str]]:
        objects = yield from Pager(_records(self.ctx)).rest()
        records = yield from gather(self._read(meta.key) for meta in objects if not keys.is_temporary(meta.key))
        return sorted(names.to_text(record.name) for record in records if record and self._is_ours(record))

    def drop(self, name: str) -> Op[None]:
        record = yield from self._record(name)
        copies = f"{_copies(self.ctx)}{names.label(name)}."
        if record and record.kind == "native":
            if (headers := (yield from self._native_headers(name))) is not None:
                if headers.get(IS_PARENT) == "true":
                    raise _has_forks(name)
                # Tigris's own tools spell the header both ways.
                force = {"tigris-force-delete": "true", "x-tigris-force-delete": "true"}
                yield [DeleteBucket(self._fork(record).bucket, force)]
        elif record:
            inner = replace(self, ctx=replace(self.ctx, keys=Keys(self._fork(record).prefix)))
            if (yield from inner.names()):
                raise _has_forks(name)
            copies = self._fork(record).prefix
        elif not (yield from exists(copies)):
            raise _no_fork(name)
        # The record goes first, so that no one opens half a fork. A second call finds the rest by its name.
        yield from delete([self._key(name)] if record else [])
        yield from delete_under(copies)

    def _can_be_native(self, mode: Mode) -> Op[bool]:
        try:
            return (yield from snapshots.enabled(self.bucket))
        except ConfigurationError:
            # A policy that is limited to the prefix denies HeadBucket, and still allows a copy.
            if mode == "native":
                raise
            return False

    def _native(self, name: str, version: str | None) -> Op[Fork]:
        record = ForkRecord("native", names.to_bytes(name), self.ctx.sequencer.next(), self.bucket)
        fork = self._fork(record)
        if (yield from one(HeadBucket(fork.bucket))) is not None:
            raise _taken(name)
        # First, so that erasure can report the fork even if we crash. The bucket's name decides a race.
        yield from self._claim(name, record)
        headers = {SOURCE: self.bucket} | ({f"{SOURCE}-snapshot": version} if version else {})
        try:
            created = yield from one(CreateBucket(fork.bucket, headers))
        except ConfigurationError:
            yield from delete([self._key(name)])
            raise
        if created is None:
            raise _taken(name)
        seen = None
        for attempt in range(_WAIT_SECONDS + 4):
            with suppress(ConfigurationError):
                if (seen := (yield from one(HeadBucket(fork.bucket)))) and seen.get(SOURCE) == self.bucket:
                    yield [List(fork.prefix, limit=1, name=fork.bucket)]
                    return fork
            yield [Sleep(min(0.05 * 2**attempt, 1))]
        if seen and SOURCE not in seen:
            yield [DeleteBucket(fork.bucket)]
            yield from delete([self._key(name)])
            raise UnsupportedError(f"The server made an empty bucket and not a fork. {snapshots.NOT_A_SNAPSHOT_BUCKET}")
        raise UnavailableError(
            f"Fork {name!r} was requested, but bucket {fork.bucket!r} is not usable after {_WAIT_SECONDS} seconds. "
            "Check that the credentials reach it, and try open_fork later."
        )

    def _native_headers(self, name: str) -> Op[dict[str, str] | None]:
        bucket = self._bucket_name(name)
        headers = yield from one(HeadBucket(bucket))
        if headers is not None and headers.get(SOURCE) != self.bucket:
            raise ConflictError(f"Bucket {bucket!r} is not a fork of {self.bucket!r}, so it is left alone.")
        return headers

    def _copy(self, name: str, mode: Mode, progress: Progress) -> Op[Fork]:
        link = self.is_folder and mode != "copy"
        record = ForkRecord("link" if link else "copy", names.to_bytes(name), self.ctx.sequencer.next(), "")
        fork = self._fork(record)
        limits.check("The fork's prefix", len(names.to_bytes(fork.prefix)), limits.PREFIX_BYTES, "Use shorter names.")
        total = yield from self._count(None if link or mode == "copy" else COPY_LIMIT)
        if not link and mode == "auto":
            message = f"This bucket cannot fork natively, so fork {name!r} copies {total:,} objects."
            warnings.warn(f"{message} Pass mode='copy' to accept that.", stacklevel=1)
        try:
            yield [Put(fork.prefix + _STARTED)]
            yield from self._copy_objects(fork, lambda done: progress(min(done, total), total))
            yield from self._claim(name, record)
        except TigrisError as error:
            # While the bucket does not answer, the record may have landed. A sweep settles that later.
            if not isinstance(error, UnavailableError):
                yield from delete_under(fork.prefix)
            raise
        if not (yield from one(Head(fork.prefix + _STARTED))):
            yield from delete([self._key(name)])
            raise ConflictError(f"Fork {name!r} was dropped or swept while it was being copied. Fork again.")
        progress(total, total)
        return fork

    def _count(self, limit: int | None) -> Op[int]:
        total = 0
        for area in ("threads/", *_FLAT):
            pager = Pager(self.ctx.keys.prefix + area)
            while page := (yield from pager.next()):
                total += len(page)
                if limit is not None and total > limit:
                    raise UnsupportedError(
                        f"This bucket cannot fork natively, and holds more than {limit:,} objects. Pass mode='copy' "
                        "to copy them all, or use branch() for a single thread."
                    )
        return total

    def _copy_objects(self, fork: Fork, advance: Callable[[int], None]) -> Op[None]:
        ctx, link, done = self.ctx, fork.kind == "link", 0
        target, scan = replace(ctx.cold(), keys=Keys(fork.prefix)), ThreadScan(ctx)
        while batch := (yield from scan.batch()):
            yield from gather(copy.copy(ctx, s.thread_id, target, s.thread_id, copy.whole, link) for s in batch)
            advance(done := done + sum(len(listing.objects) for listing in batch))
        for area in _FLAT:
            pager = Pager(ctx.keys.prefix + area)
            while page := (yield from pager.next()):
                sources = [meta.key for meta in page if not keys.is_temporary(meta.key)]
                yield from each(Copy(key, fork.prefix + key[len(ctx.keys.prefix) :], link) for key in sources)
                advance(done := done + len(page))

    def _claim(self, name: str, record: ForkRecord) -> Op[None]:
        key = self._key(name)
        body, _ = _PLAIN.pack(self.ctx.keys.prefix, key, record)
        if (yield from one(Put(key, body, if_absent=True))):
            return
        # A retry after a lost reply meets its own first attempt.
        if (holder := (yield from self._read(key))) == record:
            return
        if holder and self._is_ours(holder) and (yield from self._exists(holder)):
            raise _taken(name)
        yield [Put(key, body)]

    def _exists(self, record: ForkRecord) -> Op[bool]:
        """A native fork's record comes first, so a crash can leave one with no bucket."""
        return record.kind != "native" or (yield from one(HeadBucket(self._fork(record).bucket))) is not None

    def _record(self, name: str) -> Op[ForkRecord | None]:
        snapshots.check_name("fork", name)
        record = yield from self._read(self._key(name))
        return record if record and self._is_ours(record) and record.name == names.to_bytes(name) else None

    def _read(self, key: str) -> Op[ForkRecord | None]:
        body = yield from one(Get(key))
        return _PLAIN.unpack(self.ctx.keys.prefix, key, body.data, ForkRecord)[0] if body else None

    def _is_ours(self, record: ForkRecord) -> bool:
        """A native fork inherits the records of its source's native forks, its own among them."""
        return record.kind != "native" or record.source == self.bucket

    def _key(self, name: str) -> str:
        return _records(self.ctx) + names.label(name)

    def _fork(self, record: ForkRecord) -> Fork:
        name = names.to_text(record.name)
        if record.kind == "native":
            return Fork("native", self._bucket_name(name), self.ctx.keys.prefix)
        return Fork(record.kind, self.bucket, f"{_copies(self.ctx)}{names.label(name)}.{record.seq[-8:]}/")

    def _bucket_name(self, name: str) -> str:
        """Bucket names are global, so "exp" alone would be taken."""
        words = re.sub("[^a-z0-9]+", "-", f"{self.bucket[:30]}-{name}".lower())[:52].strip("-")
        return f"{words}-{names.digest(f'{self.bucket}/{self.ctx.keys.prefix}/{name}')[:10]}"


def sweep(ctx: Context, grace: float, dry_run: bool) -> Op[int]:
    """Delete the copies that no record names: forks that were cut short, or half dropped."""
    forks, count, after = Forks(ctx, ""), 0, ""
    while first := (yield from (pager := Pager(_copies(ctx), after, 1)).next()):
        segment = first[0].key[len(_copies(ctx)) :].partition("/")[0]
        prefix, (label, _, token) = f"{_copies(ctx)}{segment}/", segment.partition(".")
        after = prefix + keys.END
        if first[0].key == prefix + _STARTED and grace > 0 and pager.now - first[0].modified < grace:
            continue
        if not re.fullmatch("[0-9a-f]{8}", token):
            continue
        record = yield from forks._read(_records(ctx) + label)
        if record is None or record.seq[-8:] != token:
            count += len((yield from Pager(prefix).rest())) if dry_run else (yield from delete_under(prefix))
    return count


def _records(ctx: Context) -> str:
    return f"{ctx.keys.prefix}forks/"


def _copies(ctx: Context) -> str:
    return f"{ctx.keys.prefix}forked/"


def _taken(name: str) -> ConflictError:
    return ConflictError(f"There is already a fork named {name!r}. Use open_fork, drop_fork or another name.")


def _no_fork(name: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{name!r} is not a fork of this bucket and prefix. forks() lists them.")


def _has_forks(name: str) -> ConflictError:
    return ConflictError(f"Fork {name!r} has forks of its own. Drop those first.")
