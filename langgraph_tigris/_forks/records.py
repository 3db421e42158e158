"""The records under forks/, which give each fork its name and say where it is."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris._errors import (
    ConflictError,
)
from langgraph_tigris._forks import snapshots
from langgraph_tigris._format import keys, names
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._format.records import ForkRecord
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Get, HeadBucket, Op, Put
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
        source = self.bucket if kind == "native" else ""
        return ForkRecord(kind, names.to_bytes(name), self.ctx.sequencer.next(), source)

    def fork(self, record: ForkRecord) -> Fork:
        name = names.to_text(record.name)
        if record.kind == "native":
            return Fork("native", self.bucket_name(name), self.ctx.keys.prefix)
        return Fork(record.kind, self.bucket, f"{self.copies}{names.label(name)}.{record.seq[-8:]}/")

    def bucket_name(self, name: str) -> str:
        """Bucket names are global, so "exp" alone would be taken."""
        words = re.sub("[^a-z0-9]+", "-", f"{self.bucket[:30]}-{name}".lower())[:52].strip("-")
        return f"{words}-{names.digest(f'{self.bucket}/{self.ctx.keys.prefix}/{name}')[:10]}"

    def names(self) -> Op[list[str]]:
        objects = yield from Pager(self.root).rest()
        records = yield from gather(self.read(meta.key) for meta in objects if not keys.is_temporary(meta.key))
        return sorted(names.to_text(record.name) for record in records if record and self._is_ours(record))

    def get(self, name: str) -> Op[ForkRecord | None]:
        snapshots.check_name("fork", name)
        record = yield from self.read(self._key(name))
        return record if record and self._is_ours(record) and record.name == names.to_bytes(name) else None

    def read(self, key: str) -> Op[ForkRecord | None]:
        body = yield from one(Get(key))
        return _PLAIN.unpack(self.ctx.keys.prefix, key, body.data, ForkRecord)[0] if body else None

    def claim(self, record: ForkRecord) -> Op[None]:
        key = self._key(name := names.to_text(record.name))
        body, _ = _PLAIN.pack(self.ctx.keys.prefix, key, record)
        if (yield from one(Put(key, body, if_absent=True))):
            return
        # A retry after a lost reply meets its own first attempt.
        if (holder := (yield from self.read(key))) == record:
            return
        if holder and self._is_ours(holder) and (yield from self.stands(holder)):
            raise taken(name)
        yield [Put(key, body)]

    def delete(self, name: str) -> Op[None]:
        return delete([self._key(name)])

    def stands(self, record: ForkRecord) -> Op[bool]:
        """Whether its fork is there. A native fork's record comes first, so a crash can leave one with no bucket."""
        return record.kind != "native" or (yield from one(HeadBucket(self.fork(record).bucket))) is not None

    def _is_ours(self, record: ForkRecord) -> bool:
        """A native fork inherits the records of its source's native forks, its own among them."""
        return record.kind != "native" or record.source == self.bucket

    def _key(self, name: str) -> str:
        return self.root + names.label(name)


def taken(name: str) -> ConflictError:
    return ConflictError(f"There is already a fork named {name!r}. Use open_fork, drop_fork or another name.")


def has_forks(name: str) -> ConflictError:
    return ConflictError(f"Fork {name!r} has forks of its own. Drop those first.")
