"""Making, opening and dropping a fork, of whichever kind the bucket allows."""

import warnings
from dataclasses import dataclass, replace
from typing import Literal

from langgraph_tigris._errors import (
    ConfigurationError,
    DamagedObjectError,
    InvalidArgumentError,
    UnsupportedError,
)
from langgraph_tigris._forks import copies, snapshots, tigris
from langgraph_tigris._forks.copies import Progress
from langgraph_tigris._forks.records import Fork, ForkRecords, has_forks, taken
from langgraph_tigris._format import names
from langgraph_tigris._format.keys import Keys
from langgraph_tigris._io.pager import Pager, delete_under, exists
from langgraph_tigris._io.requests import Op
from langgraph_tigris._reports import Snapshot

Mode = Literal["auto", "native", "copy"]


@dataclass(frozen=True)
class Forks:
    records: ForkRecords
    is_folder: bool = False

    def create(self, name: str, mode: Mode, snapshot: Snapshot | str | None, progress: Progress | None) -> Op[Fork]:
        records = self.records
        snapshots.check_name("fork", name)
        if mode not in ("auto", "native", "copy") or (mode == "copy" and snapshot is not None):
            raise InvalidArgumentError("mode must be 'auto', 'native' or 'copy', and a snapshot cannot be copied.")
        record = yield from records.get(name)
        if record and (yield from records.stands(record)):
            raise taken(name)
        if snapshot is not None:
            version = yield from snapshots.version_of(records.bucket, snapshot)
            return (yield from tigris.create(records, name, version))
        if mode != "copy" and (yield from self._can_be_native(mode)):
            return (yield from tigris.create(records, name, None))
        if mode == "native" and not self.is_folder:
            raise UnsupportedError(f"A native fork is not possible here. {snapshots.NOT_A_SNAPSHOT_BUCKET}")
        link = self.is_folder and mode != "copy"
        return (yield from copies.create(records, name, link, mode == "copy", progress or (lambda done, total: None)))

    def names(self) -> Op[list[str]]:
        forks, unreadable = yield from self.records.scan()
        for name, why in unreadable.items():
            warnings.warn(f"Fork {name!r} is left out. {why}", stacklevel=1)
        return list(forks)

    def open(self, name: str) -> Op[Fork]:
        if (record := (yield from self.records.get(name))) is None:
            raise _no_fork(name)
        fork = self.records.fork(record)
        if fork.kind == "native" and (yield from tigris.headers_of(self.records.bucket, fork.bucket)) is None:
            raise _no_fork(name)
        return fork

    def drop(self, name: str) -> Op[None]:
        records = self.records
        try:
            record = yield from records.get(name)
        except DamagedObjectError as error:
            return (yield from self._drop_damaged(name, error.object_key))
        prefix = self._copies_of(name)
        if record and record.kind == "native":
            yield from tigris.drop(records.bucket, records.fork(record).bucket, name)
        elif record:
            yield from self._check_childless(name, prefix := records.fork(record).prefix)
        elif not (yield from exists(prefix)):
            raise _no_fork(name)
        # The record goes first, so that no one opens half a fork. A second call finds the rest by its name.
        if record:
            yield from records.delete(name)
        yield from delete_under(prefix)

    def _drop_damaged(self, name: str, key: str) -> Op[None]:
        """A copy is found by the fork's name alone. Only the record knew a native fork's bucket."""
        start = self._copies_of(name)
        if first := (yield from Pager(start, limit=1).next()):
            yield from self._check_childless(name, f"{start}{first[0].key[len(start) :].partition('/')[0]}/")
        yield from self.records.delete(name)
        if not (yield from delete_under(start)) and (yield from self._can_be_native("auto")):
            raise DamagedObjectError(
                f"The damaged record of fork {name!r} is deleted, but its bucket may remain. In the Tigris dashboard, "
                f"delete the fork whose name starts with {self.records.bucket_name(name).rpartition('-')[0]!r}.",
                key,
            )

    def _copies_of(self, name: str) -> str:
        return f"{self.records.copies}{names.label(name)}."

    def _check_childless(self, name: str, prefix: str) -> Op[None]:
        inner = ForkRecords(replace(self.records.ctx, keys=Keys(prefix)), self.records.bucket)
        forks, unreadable = yield from inner.scan()
        if forks or (unreadable and (yield from exists(inner.copies))):
            raise has_forks(name)

    def _can_be_native(self, mode: Mode) -> Op[bool]:
        try:
            return (yield from snapshots.enabled(self.records.bucket))
        except ConfigurationError:
            # A policy that is limited to the prefix denies HeadBucket, and still allows a copy.
            if mode == "native":
                raise
            return False


def _no_fork(name: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{name!r} is not a fork of this bucket and prefix. forks() lists them.")
