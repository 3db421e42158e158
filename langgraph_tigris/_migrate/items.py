"""Moving store items. A bucket takes their times, TTL and vectors; other stores take what `put` does."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from langgraph.store.base import BaseStore, GetOp, Item, PutOp

from langgraph_tigris._api.stores import Store
from langgraph_tigris._errors import ConflictError, DamagedObjectError, EncryptionError, UnsupportedError
from langgraph_tigris._format import names
from langgraph_tigris._format.packs import NEVER, PUT, Entry, Record
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import batches
from langgraph_tigris._migrate import omissions
from langgraph_tigris._migrate.ends import End
from langgraph_tigris._migrate.entries import fingerprint, seconds
from langgraph_tigris._migrate.faults import TELLING, Skips, is_fatal
from langgraph_tigris._migrate.sql import Database
from langgraph_tigris._reports import MigrateReport
from langgraph_tigris._store import batch as store_batch
from langgraph_tigris._store import export
from langgraph_tigris._store.search import fields_of

_BATCH = 64
_ALL = 2**31 - 1
REPLACE = "To roll it back, pass --replace or replace=True."


class Memory(NamedTuple):
    item: Item
    ttl_seconds: float | None = None
    expires_at: float = NEVER
    # None when the source cannot tell, so that the target's index embeds the item.
    vectors: tuple[bytes, ...] | None = None
    # The target's own is newer or does not open.
    replaces: bool = False

    @property
    def name(self) -> str:
        return f"{'.'.join(self.item.namespace)}/{self.item.key}"


class Unread(NamedTuple):
    name: str
    error: Exception


class ItemMove:
    def __init__(self, source: End, target: End, replace: bool, skips: Skips) -> None:
        self.source, self.target, self.replace, self.skips = source, target, replace, skips
        self.store: Any = target.store
        self.embeds = bool(
            self.store._index if isinstance(self.store, Store) else getattr(self.store, "index_config", 0)
        )

    def run(self) -> Iterator[MigrateReport]:
        """Yields the counts of each batch."""
        moved = vectors = False
        for batch in batches(self._readable(), _BATCH):
            before = len(self.skips.report.skipped_items)
            lacking = self._step(self._lacking, batch)
            copied = self._step(self._verify, self._step(self._write, lacking))
            verified = len(batch) - (len(self.skips.report.skipped_items) - before)
            yield MigrateReport(items=verified, copied=len(copied), replaced=sum(each.replaces for each in copied))
            moved = moved or bool(copied)
            vectors = vectors or any(each.vectors for each in copied)
        if moved:
            with self.source.side.blamed():
                lost = (vectors and not isinstance(self.store, Store)) or omissions.has_vectors(self.source.store)
            omissions.check_items(self.source, self.target, lost and not self.embeds)

    def _readable(self) -> Iterator[Memory]:
        for each in self.source.side.each(read(self.source.store)):
            if isinstance(each, Memory):
                yield each
                continue
            try:
                with self.source.side.blamed():
                    raise each.error
            except Exception as error:
                self.skips.item(each.name, error)

    def _step(self, step: Callable[[list[Memory]], list[Memory]], batch: list[Memory]) -> list[Memory]:
        """When a batch fails, its items go one by one, to find those at fault."""
        try:
            with self.target.side.blamed():
                return step(batch) if batch else []
        except Exception as error:
            if len(batch) == 1:
                self.skips.item(batch[0].name, error)
                return []
            if is_fatal(error):
                raise
            before = len(self.skips.report.skipped_items)
            passed = [each for memory in batch for each in self._step(step, [memory])]
            if len(self.skips.report.skipped_items) - before == _BATCH and not isinstance(error, TELLING):
                # Not the items' fault, then: the embedding model is down, say.
                raise
            return passed

    def _held(self, batch: list[Memory]) -> list[Any]:
        return list(self.store.batch([GetOp(each.item.namespace, each.item.key, False) for each in batch]))

    def _lacking(self, batch: list[Memory]) -> list[Memory]:
        try:
            held = self._held(batch)
        except (DamagedObjectError, EncryptionError):
            if self.replace and len(batch) == 1:
                return [batch[0]._replace(replaces=True)]
            raise
        lacking = []
        for memory, there in zip(batch, held, strict=True):
            if _arrived(memory, there):
                # An earlier run without an index may have left it with no vectors.
                if self.replace and self.embeds and memory.vectors is None:
                    lacking.append(memory)
                continue
            updated_at = seconds(memory.item.updated_at)
            # SQLite keeps whole seconds, so its item may be up to one second newer than it says.
            newer = there is not None and seconds(there.updated_at) > updated_at + (updated_at % 1 == 0)
            if newer and not self.replace:
                raise ConflictError(f"Store item {memory.name!r} is newer in the target. {REPLACE}")
            lacking.append(memory._replace(replaces=newer))
        return lacking

    def _write(self, batch: list[Memory]) -> list[Memory]:
        if not isinstance(self.store, Store):
            _put_elsewhere(self.store, batch)
            return batch
        self.store._run(_put(self.store, batch))
        return batch

    def _verify(self, batch: list[Memory]) -> list[Memory]:
        for memory, there in zip(batch, self._held(batch), strict=True):
            if not _arrived(memory, there):
                raise ConflictError(f"Store item {memory.name!r} does not read back as it was stored.")
        return batch


def _arrived(memory: Memory, there: Item | None) -> bool:
    expired = memory.expires_at <= time.time()
    return expired or (there is not None and fingerprint(there.value) == fingerprint(memory.item.value))


def read(store: Any) -> Iterator[Memory | Unread]:
    if isinstance(store, Store):
        for place, outcome in store._runner.stream(export.items(store._ctx)):
            yield Unread(str(place), outcome) if isinstance(outcome, Exception) else _from_bucket(store, place, outcome)
    elif database := Database.of(store):
        for row in database.items():
            memory = _from_row(store, *row)
            if isinstance(memory, Unread) or memory.expires_at > time.time():
                yield memory
    else:
        for namespace in store.list_namespaces(limit=_ALL):
            in_and_below = store.search(namespace, limit=_ALL, refresh_ttl=False)
            yield from (Memory(item) for item in in_and_below if item.namespace == namespace)


def _from_bucket(store: Store, namespace: Sequence[str], record: Record) -> Memory | Unread:
    entry, value, vectors = record
    assert value
    try:
        item = Item(**fields_of(store._ctx, tuple(namespace), entry, value))
    except Exception as error:
        # The serializer is the user's, and may raise anything.
        return Unread(f"{'.'.join(namespace)}/{entry.key.decode(errors='replace')}", error)
    size = 4 * entry.dims
    return Memory(item, entry.ttl, entry.expires_at, tuple(vectors[n * size :][:size] for n in range(entry.vectors)))


def _from_row(store: Any, prefix: str, key: str, text: Any, *times: Any) -> Memory | Unread:
    created, updated, until, minutes = times
    try:
        value = (store._deserializer or json.loads)(text)
        if not isinstance(value, dict):
            raise TypeError
        # The columns allow NULL.
        updated_at = datetime.fromtimestamp(seconds(updated or created or 0), UTC)
        created_at = datetime.fromtimestamp(seconds(created), UTC) if created else updated_at
        ends = seconds(until) if until else NEVER
    except (TypeError, ValueError, OverflowError, RecursionError):
        why = "Its row's value is not a JSON object, or one of its times is not a date."
        return Unread(f"{prefix}/{key}", DamagedObjectError(why))
    item = Item(namespace=tuple(prefix.split(".")), key=key, value=value, created_at=created_at, updated_at=updated_at)
    # PostgreSQL rounds the TTL to whole minutes, and so a short one to 0.
    return Memory(item, None if ends == NEVER else (minutes or 1) * 60, ends)


def _put(store: Store, batch: list[Memory]) -> Op[None]:
    ctx, index, records = store._ctx, store._index, []
    texts = [index.texts(each.item.value, None) if index and each.vectors is None else [] for each in batch]
    embedded = (yield from index.embed_each(texts)) if index else [[]] * len(batch)
    for memory, vectors in zip(batch, embedded, strict=True):
        item = memory.item
        # The format has no times before 1970, and one in the future would drag this process's seqs along.
        created, updated = (min(max(seconds(moment), 0), time.time()) for moment in (item.created_at, item.updated_at))
        entry = Entry(names.to_bytes(item.key), "", PUT, created, updated, memory.ttl_seconds, memory.expires_at, True)
        record = Record(entry, ctx.codec.dumps(item.value, "The item's value"))
        records.append((tuple(item.namespace), store_batch.with_vectors(record, memory.vectors or vectors)))
    yield from store_batch.write(ctx, records)


def _put_elsewhere(store: BaseStore, batch: list[Memory]) -> None:
    if not store.supports_ttl and any(each.ttl_seconds for each in batch):
        raise UnsupportedError(f"{type(store).__name__} has no TTL, so items that should expire would stay for ever.")
    puts = [
        PutOp(
            each.item.namespace,
            each.item.key,
            each.item.value,
            ttl=each.ttl_seconds and math.ceil(each.ttl_seconds / 60),
        )
        for each in batch
    ]
    store.batch(puts)
