"""Making, opening and dropping forks and snapshots, of whichever kind the bucket allows."""

import warnings
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from langgraph_tigris._errors import DamagedObjectError, InvalidArgumentError, UnsupportedError
from langgraph_tigris._forks import copies, overlays, tigris, tigris_snapshots
from langgraph_tigris._forks.copies import Progress
from langgraph_tigris._forks.records import (
    OVERLAYS,
    SNAPSHOTS,
    Fork,
    ForkRecords,
    check_name,
    has_forks,
    pin_of,
    refuse_beside_a_fallback,
    taken,
)
from langgraph_tigris._forks.snapshots import Snapshots
from langgraph_tigris._format import names, overlay_keys
from langgraph_tigris._format.records import ForkRecord
from langgraph_tigris._io.pager import Pager, exists
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.versions import delete_for_good
from langgraph_tigris._io.waves import both, gather
from langgraph_tigris._reports import Snapshot

Mode = Literal["auto", "native", "copy", "overlay"]


class _Found(NamedTuple):
    records: ForkRecords
    record: ForkRecord


@dataclass(frozen=True)
class Forks:
    records: ForkRecords
    is_folder: bool = False

    @property
    def overlays(self) -> ForkRecords:
        return replace(self.records, area=OVERLAYS)

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(replace(self.records, area=SNAPSHOTS))

    def create(self, name: str, mode: Mode, snapshot: Snapshot | str | None, progress: Progress | None) -> Op[Fork]:
        records = self.records
        check_name("fork", name)
        if mode not in get_args(Mode) or (mode == "copy" and snapshot is not None):
            raise InvalidArgumentError(f"mode must be one of {get_args(Mode)}, and a snapshot cannot be copied.")
        refuse_beside_a_fallback(records.ctx)
        found = yield from self.find(name)
        if found and (yield from found.records.stands(found.record)):
            raise taken(name)
        if mode == "native" and self.is_folder:
            # The nearest thing that a folder has.
            mode = "overlay"
        if snapshot is not None:
            return (yield from self._create_at(snapshot, name, mode))
        if mode == "copy":
            return (yield from copies.create(records, name, progress))
        if mode == "overlay" or (mode == "auto" and overlay_keys.source_of(records.ctx.keys.prefix)):
            return (yield from overlays.create(self.overlays, name))
        if (yield from self._can_be_native(mode)):
            return (yield from tigris.create(records, name, None))
        if mode == "native":
            raise UnsupportedError(f"A native fork is not possible here. {tigris_snapshots.NOT_A_SNAPSHOT_BUCKET}")
        try:
            return (yield from overlays.create(self.overlays, name))
        except overlays.NoCreateOnlyPutError:
            return (yield from copies.create(records, name, progress))

    def _create_at(self, snapshot: Snapshot | str, name: str, mode: Mode) -> Op[Fork]:
        moment, pin = yield from self.snapshots.find(snapshot)
        if mode == ("native" if pin else "overlay"):
            raise UnsupportedError(f"Snapshot {moment.name!r} cannot be forked with mode={mode!r}. Leave it out.")
        if pin:
            return (yield from overlays.create(self.overlays, name, pin))
        return (yield from tigris.create(self.records, name, moment.version))

    def scan(self) -> Op[tuple[dict[str, Fork], dict[str, str]]]:
        """The forks by name, and for each record that cannot be read, the reason."""
        (forks, unreadable), (overlaid, more) = yield from both(self.records.scan(), self.overlays.scan())
        return dict(sorted((overlaid | forks).items())), unreadable | more

    def names(self) -> Op[list[str]]:
        forks, unreadable = yield from self.scan()
        for name, why in unreadable.items():
            warnings.warn(f"Fork {name!r} is left out. {why}", stacklevel=1)
        return list(forks)

    def find(self, name: str) -> Op[_Found | None]:
        areas = (self.records, self.overlays)
        found = zip(areas, (yield from gather(records.get(name) for records in areas)), strict=True)
        return next((_Found(records, record) for records, record in found if record), None)

    def open(self, name: str) -> Op[Fork]:
        found = yield from self.find(name)
        if found is None:
            raise _no_fork(name)
        fork = found.records.fork(found.record)
        if fork.kind == "native" and (yield from tigris.headers_of(self.records.bucket, fork.bucket)) is None:
            raise _no_fork(name)
        if fork.kind == "overlay" and not (yield from self.overlays.stands(found.record)):
            raise _no_fork(name)
        return fork

    def drop(self, name: str) -> Op[None]:
        try:
            records, record = (yield from self.find(name)) or (self.records, None)
        except DamagedObjectError as error:
            if error.object_key == self.overlays.key(name):
                return (yield from overlays.drop(self.overlays, name, None))
            return (yield from self._drop_damaged(name, error.object_key))
        prefix = self._copies_of(name)
        if record and record.kind == "native":
            yield from tigris.drop(records.bucket, records.fork(record).bucket, name)
        elif record:
            prefix = records.fork(record).prefix
            yield from self._check_childless(name, prefix)
        elif not (yield from exists(prefix)):
            raise _no_fork(name)
        if record and record.kind == "overlay":
            return (yield from overlays.drop(records, name, pin_of(record)))
        # The record goes first, so that no one opens half a fork. A second call finds the rest by its name.
        if record:
            yield from records.delete(name)
        yield from delete_for_good(prefix)

    def _drop_damaged(self, name: str, key: str) -> Op[None]:
        """A copy is found by the fork's name alone. Only the record knew a native fork's bucket."""
        start = self._copies_of(name)
        first = yield from Pager(start, limit=1).next()
        if first:
            yield from self._check_childless(name, f"{start}{first[0].key[len(start) :].partition('/')[0]}/")
        yield from self.records.delete(name)
        if not (yield from delete_for_good(start)) and (yield from self._can_be_native("auto")):
            raise DamagedObjectError(
                f"The damaged record of fork {name!r} is deleted, but its bucket may remain. In the Tigris dashboard, "
                f"delete the fork whose name starts with {self.records.bucket_name(name).rpartition('-')[0]!r}.",
                key,
            )

    def _copies_of(self, name: str) -> str:
        return f"{self.records.copies}{names.label(name)}."

    def _check_childless(self, name: str, prefix: str) -> Op[None]:
        inner = Forks(ForkRecords(self.records.ctx.at(prefix), self.records.bucket))
        forks, unreadable = yield from inner.scan()
        areas = (overlay_keys.FORKED, overlay_keys.OVERLAID)
        if forks or (unreadable and any((yield from gather(exists(prefix + area) for area in areas)))):
            raise has_forks(name)

    def _can_be_native(self, mode: Mode) -> Op[bool]:
        return (tigris_snapshots.enabled if mode == "native" else tigris_snapshots.usable)(self.records.bucket)


def _no_fork(name: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{name!r} is not a fork of this bucket and prefix. forks() lists them.")
