"""The records under forks/, which give each fork its name and say where it is."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris._errors import ConflictError, DamagedObjectError
from langgraph_tigris._forks import snapshots
from langgraph_tigris._format import names
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._format.records import ForkRecord
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Get, HeadBucket, Op, Put
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.waves import delete, gather, one

# A record holds no state, and must open after the encryption keys have changed.
_PLAIN = Codec(JsonPlusSerializer())


class Fork(NamedTuple):
    kind: Literal["native", "link", "copy"]
    bucket: str
    prefix: str


@dataclass(frozen=True)
class ForkRecords:
    ctx: Context
    bucket: str

    @property
    def root(self) -> str:
        return f"{self.ctx.keys.prefix}forks/"

    @property
    def copies(self) -> str:
        return f"{self.ctx.keys.prefix}forked/"

    def new(self, kind: Literal["native", "link", "copy"], name: str) -> ForkRecord:
        seq = self.ctx.sequencer.next()
        # Tigris refuses a deleted bucket's name for minutes, so a token gives each native fork a name of its own.
        source = f"{self.bucket}/{seq}" if kind == "native" else ""
        return ForkRecord(kind, names.to_bytes(name), seq, source)

    def fork(self, record: ForkRecord) -> Fork:
        name = names.to_text(record.name)
        if record.kind == "native":
            return Fork("native", self.bucket_name(name, record.source), self.ctx.keys.prefix)
        return Fork(record.kind, self.bucket, f"{self.copies}{names.label(name)}.{record.seq[-8:]}/")

    def bucket_name(self, name: str, source: str | None = None) -> str:
        """Bucket names are global, so "exp" alone would be taken."""
        words = re.sub("[^a-z0-9]+", "-", f"{self.bucket[:30]}-{name}".lower())[:52].strip("-")
        return f"{words}-{names.digest(f'{source or self.bucket}/{self.ctx.keys.prefix}/{name}')[:10]}"

    def scan(self) -> Op[tuple[dict[str, Fork], dict[str, str]]]:
        """The forks by name, and for each record that cannot be read, the reason."""
        labels = [meta.key[len(self.root) :] for meta in (yield from Pager(self.root).rest())]
        skips = Skips()
        records = yield from gather(
            skips.attempt(names.parse_label(label) or label, self.read(self.root + label))
            for label in labels
            if names.parse_label(label) or re.fullmatch("!![0-9a-f]{32}", label)
        )
        skips.finish()
        forks = {names.to_text(each.name): self.fork(each) for each in records if each and self._is_ours(each)}
        return dict(sorted(forks.items())), skips.reasons

    def names(self) -> Op[list[str]]:
        """Every fork that there may be: one whose record cannot be read still holds its data."""
        forks, unreadable = yield from self.scan()
        return sorted([*forks, *unreadable])

    def get(self, name: str) -> Op[ForkRecord | None]:
        snapshots.check_name("fork", name)
        record = yield from self.read(self._key(name))
        return record if record and self._is_ours(record) and record.name == names.to_bytes(name) else None

    def read(self, key: str) -> Op[ForkRecord | None]:
        try:
            body = yield from one(Get(key))
            return _PLAIN.unpack(self.ctx.keys.prefix, key, body.data, ForkRecord)[0] if body else None
        except DamagedObjectError as error:
            raise DamagedObjectError(f"Fork record {key!r} is damaged. Restore it, or drop the fork.", key) from error

    def claim(self, record: ForkRecord) -> Op[ForkRecord]:
        """Take the fork's name, and give the record that now holds it."""
        key = self._key(name := names.to_text(record.name))
        body, _ = _PLAIN.pack(self.ctx.keys.prefix, key, record)
        if (yield from one(Put(key, body, if_absent=True))):
            return record
        # A retry after a lost reply meets its own first attempt.
        if (holder := (yield from self.read(key))) == record:
            return record
        if holder and self._is_ours(holder):
            if (yield from self.stands(holder)):
                raise taken(name)
            # Its writer may have crashed, or may be creating the bucket this instant. If we ask for the same
            # bucket, only one of us gets it, and no bucket is left without a record.
            if record.kind == "native":
                return holder
        yield [Put(key, body)]
        return record

    def delete(self, name: str) -> Op[None]:
        return delete([self._key(name)])

    def stands(self, record: ForkRecord) -> Op[bool]:
        """Whether its fork is there. A native fork's record comes first, so a crash can leave one with no bucket."""
        return record.kind != "native" or (yield from one(HeadBucket(self.fork(record).bucket))) is not None

    def _is_ours(self, record: ForkRecord) -> bool:
        """A native fork inherits the records of its source's native forks, its own among them."""
        return record.kind != "native" or record.source.partition("/")[0] == self.bucket

    def _key(self, name: str) -> str:
        return self.root + names.label(name)


def taken(name: str) -> ConflictError:
    return ConflictError(f"There is already a fork named {name!r}. Use open_fork, drop_fork or another name.")


def has_forks(name: str) -> ConflictError:
    return ConflictError(f"Fork {name!r} has forks of its own. Drop those first.")
