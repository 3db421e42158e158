"""Taking, finding and dropping snapshots, of whichever kind the bucket allows."""

import warnings
from dataclasses import dataclass
from datetime import UTC, datetime

from langgraph_tigris._errors import DamagedObjectError, InvalidArgumentError
from langgraph_tigris._forks import overlays, tigris_snapshots
from langgraph_tigris._forks.records import Fork, ForkRecords, check_name, pin_of, refuse_beside_a_fallback, taken
from langgraph_tigris._format import overlay_keys
from langgraph_tigris._format.overlay_keys import Pin
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import both
from langgraph_tigris._reports import Snapshot


@dataclass(frozen=True)
class Snapshots:
    """Tigris's own where the bucket has them. Otherwise ours, each of which has a pin."""

    records: ForkRecords

    def take(self, name: str) -> Op[Snapshot]:
        check_name("snapshot", name)
        refuse_beside_a_fallback(self.records.ctx)
        if not (yield from self._are_native()):
            return _snapshot(name, (yield from overlays.create(self.records, name)))[0]
        if any(each.name == name for each, _ in (yield from self.scan())):
            raise taken(name, "snapshot")
        return (yield from tigris_snapshots.snapshot(self.records.bucket, name))

    def scan(self) -> Op[list[tuple[Snapshot, Pin | None]]]:
        """Newest first."""
        (ours, unreadable), are_native = yield from both(self.records.scan(), self._are_native())
        for name, why in unreadable.items():
            warnings.warn(f"Snapshot {name!r} is left out. {why}", stacklevel=1)
        native = (yield from tigris_snapshots.snapshots(self.records.bucket)) if are_native else []
        every = [*(_snapshot(*pair) for pair in ours.items()), *((each, None) for each in native)]
        return sorted(every, key=lambda pair: int(pair[0].version), reverse=True)

    def find(self, wanted: Snapshot | str) -> Op[tuple[Snapshot, Pin | None]]:
        text = wanted.version if isinstance(wanted, Snapshot) else str(wanted)
        # On Tigris a retried request can take one name twice. The first is the state that the caller saw.
        for snapshot, pin in reversed((yield from self.scan())):
            if text in (snapshot.version, snapshot.name):
                return snapshot, pin
        raise InvalidArgumentError(f"There is no snapshot {text!r} here. snapshots() lists them.")

    def drop(self, wanted: Snapshot | str) -> Op[None]:
        # By its record first, which is all that is left of one whose drop was cut short.
        try:
            record = (yield from self.records.get(wanted)) if isinstance(wanted, str) else None
        except DamagedObjectError:
            return (yield from overlays.drop(self.records, str(wanted), None))
        if record:
            return (yield from overlays.drop(self.records, str(wanted), pin_of(record)))
        snapshot, pin = yield from self.find(wanted)
        if pin:
            return (yield from overlays.drop(self.records, str(snapshot.name), pin))
        yield from tigris_snapshots.drop(self.records.bucket, snapshot.version)

    def _are_native(self) -> Op[bool]:
        if overlay_keys.source_of(self.records.ctx.keys.prefix):
            return False
        return (yield from tigris_snapshots.usable(self.records.bucket))


def _snapshot(name: str, view: Fork) -> tuple[Snapshot, Pin | None]:
    _, pin = overlay_keys.source_of(view.prefix) or ("", Pin("", 0))
    # In nanoseconds, as Tigris's versions are.
    return Snapshot(f"{pin.cut}000", name, datetime.fromtimestamp(pin.cut / 1e6, UTC)), pin
