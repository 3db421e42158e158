"""The records that give each fork and snapshot its name, and say where it is."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris._errors import ConflictError, DamagedObjectError, InvalidArgumentError, UnsupportedError
from langgraph_tigris._forks.pins import list_pins
from langgraph_tigris._format import limits, names, overlay_keys
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._format.overlay_keys import Pin
from langgraph_tigris._format.records import ForkRecord
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Get, HeadBucket, Op, Put
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.waves import delete, gather, one

# Releases up to 0.2 made `link` forks in a folder. They are read as copies are.
Kind = Literal["native", "link", "copy", "overlay", "snapshot"]
FORKS, OVERLAYS, SNAPSHOTS = "forks/", "overlays/", "snapshots/"
# Sorts first in a fork, so whoever clears the fork away deletes it first.
STARTED = "!started"
# A record holds no state, and must open after the encryption keys have changed.
_PLAIN = Codec(JsonPlusSerializer())


class Fork(NamedTuple):
    kind: Kind
    bucket: str
    prefix: str


@dataclass(frozen=True)
class ForkRecords:
    ctx: Context
    bucket: str
    area: str = FORKS

    @property
    def root(self) -> str:
        return self.ctx.keys.prefix + self.area

    @property
    def what(self) -> str:
        return "snapshot" if self.area == SNAPSHOTS else "fork"

    @property
    def copies(self) -> str:
        return self.ctx.keys.prefix + overlay_keys.FORKED

    def new(self, kind: Kind, name: str) -> ForkRecord:
        seq = self.ctx.sequencer.next()
        # Tigris refuses a deleted bucket's name for minutes, so a token gives each native fork a name of its own.
        source = f"{self.bucket}/{seq}" if kind == "native" else ""
        return ForkRecord(kind, names.to_bytes(name), seq, source)

    def fork(self, record: ForkRecord) -> Fork:
        name = names.to_text(record.name)
        if record.kind == "native":
            return Fork("native", self.bucket_name(name, record.source), self.ctx.keys.prefix)
        if self.area != FORKS:
            return Fork(record.kind, self.bucket, pin_of(record).prefix(self.ctx.keys.prefix))
        return Fork(record.kind, self.bucket, f"{self.copies}{names.label(name)}.{record.seq[-8:]}/")

    def bucket_name(self, name: str, source: str | None = None) -> str:
        """Bucket names are global, so "exp" alone would be taken."""
        words = re.sub("[^a-z0-9]+", "-", f"{self.bucket[:30]}-{name}".lower())[:52].strip("-")
        return f"{words}-{names.digest(f'{source or self.bucket}/{self.ctx.keys.prefix}/{name}')[:10]}"

    def scan(self) -> Op[tuple[dict[str, Fork], dict[str, str]]]:
        """The forks by name, and for each record that cannot be read, the reason."""
        records, unreadable = yield from self.read_all()
        # The pin goes first, so a record without one is that of a drop that was cut short.
        if records and self.area != FORKS:
            pinned = {pin.token for pin in (yield from list_pins(self.ctx.keys.prefix))}
            records = [record for record in records if pin_of(record).token in pinned]
        standing = filter(self._is_ours, records)
        return dict(sorted((names.to_text(each.name), self.fork(each)) for each in standing)), unreadable

    def read_all(self) -> Op[tuple[list[ForkRecord], dict[str, str]]]:
        labels = [meta.key[len(self.root) :] for meta in (yield from Pager(self.root).rest())]
        skips = Skips()
        records = yield from gather(
            skips.attempt(names.parse_label(label) or label, self.read(self.root + label))
            for label in labels
            if names.parse_label(label) or re.fullmatch("!![0-9a-f]{32}", label)
        )
        skips.finish()
        return [record for record in records if record], skips.reasons

    def get(self, name: str) -> Op[ForkRecord | None]:
        check_name(self.what, name)
        record = yield from self.read(self.key(name))
        return record if record and self._is_ours(record) and record.name == names.to_bytes(name) else None

    def read(self, key: str) -> Op[ForkRecord | None]:
        try:
            body = yield from one(Get(key))
            return _PLAIN.unpack(self.ctx.keys.prefix, key, body.data, ForkRecord)[0] if body else None
        except DamagedObjectError as error:
            raise DamagedObjectError(
                f"Fork record {key!r} is damaged. Restore it, or drop what it names.", key
            ) from error

    def claim(self, record: ForkRecord) -> Op[ForkRecord]:
        """Take the fork's name, and give the record that now holds it."""
        name = names.to_text(record.name)
        key = self.key(name)
        body, _ = _PLAIN.pack(self.ctx.keys.prefix, key, record)
        if (yield from one(Put(key, body, if_absent=True))):
            return record
        # A retry after a lost reply meets its own first attempt.
        holder = yield from self.read(key)
        if holder == record:
            return record
        if holder and self._is_ours(holder):
            if (yield from self.stands(holder)):
                raise taken(name, self.what)
            # Its writer may have crashed, or may be creating the bucket this instant. If we ask for the same
            # bucket, only one of us gets it, and no bucket is left without a record.
            if record.kind == "native":
                return holder
        yield [Put(key, body)]
        return record

    def delete(self, name: str) -> Op[None]:
        return delete([self.key(name)])

    def stands(self, record: ForkRecord) -> Op[bool]:
        """Whether its fork is there. A native fork's record comes first, so a crash can leave one with no bucket."""
        if self.area != FORKS:
            return bool((yield from list_pins(self.ctx.keys.prefix, pin_of(record).token)))
        return record.kind != "native" or (yield from one(HeadBucket(self.fork(record).bucket))) is not None

    def _is_ours(self, record: ForkRecord) -> bool:
        """A native fork inherits the records of its source's native forks, its own among them."""
        return record.kind != "native" or record.source.partition("/")[0] == self.bucket

    def key(self, name: str) -> str:
        return self.root + names.label(name)


def pin_of(record: ForkRecord) -> Pin:
    """Of an overlay or a snapshot, whose `source` is its cut."""
    return Pin(record.seq[-8:], int(record.source or "0", 16))


def check_name(what: str, name: str) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InvalidArgumentError(f"A {what} needs a name.")
    limits.check(f"The {what}'s name", len(names.to_bytes(name)), limits.NAME_BYTES)


def taken(name: str, what: str = "fork") -> ConflictError:
    return ConflictError(f"There is already a {what} named {name!r}. Use it, call drop_{what}, or choose another name.")


def has_forks(name: str) -> ConflictError:
    return ConflictError(f"Fork {name!r} has forks of its own. Drop those first.")


def refuse_beside_a_fallback(ctx: Context) -> None:
    if ctx.fallback:
        raise UnsupportedError(
            "A fork or a snapshot would lack the threads that have yet to move over. Finish the migration, and then "
            "leave fallback out."
        )
