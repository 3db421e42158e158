"""Making, opening and dropping a fork, of whichever kind the bucket allows."""

from dataclasses import dataclass, replace
from typing import Literal

from langgraph_tigris._errors import (
    ConfigurationError,
    InvalidArgumentError,
    UnsupportedError,
)
from langgraph_tigris._forks import copies, snapshots, tigris
from langgraph_tigris._forks.copies import Progress
from langgraph_tigris._forks.records import Fork, ForkRecords, has_forks, taken
from langgraph_tigris._format import names
from langgraph_tigris._format.keys import Keys
from langgraph_tigris._io.pager import delete_under, exists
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

    def open(self, name: str) -> Op[Fork]:
        record = yield from self.records.get(name)
        if record is None or (record.kind == "native" and (yield from tigris.headers_of(self.records, name)) is None):
            raise _no_fork(name)
        return self.records.fork(record)

    def drop(self, name: str) -> Op[None]:
        records = self.records
        record = yield from records.get(name)
        prefix = f"{records.copies}{names.label(name)}."
        if record and record.kind == "native":
            yield from tigris.drop(records, name)
        elif record:
            prefix = records.fork(record).prefix
            if (yield from ForkRecords(replace(records.ctx, keys=Keys(prefix)), records.bucket).names()):
                raise has_forks(name)
        elif not (yield from exists(prefix)):
            raise _no_fork(name)
        # The record goes first, so that no one opens half a fork. A second call finds the rest by its name.
        if record:
            yield from records.delete(name)
        yield from delete_under(prefix)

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
