"""Moving store items. A bucket takes their times, TTL and vectors; other stores take what `put` does."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import cast

from langgraph.store.base import BaseStore, GetOp, Item, PutOp

from langgraph_tigris._errors import ConflictError, DamagedObjectError, EncryptionError, UnsupportedError
from langgraph_tigris._io.pager import Pager, exists
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import batches
from langgraph_tigris._migrate.comparing import REPLACE
from langgraph_tigris._migrate.deletions import GONE, ItemLedger
from langgraph_tigris._migrate.ends import End
from langgraph_tigris._migrate.faults import TELLING, MigrationSkips, is_fatal
from langgraph_tigris._migrate.importers import item_import
from langgraph_tigris._migrate.importers.exclusive import exclusively, tickets_for
from langgraph_tigris._migrate.importers.item_import import Held, Namespace, has_arrived, is_newer
from langgraph_tigris._migrate.readers.items import LOSES_VECTORS, Memory, Unread, has_vectors, read, with_vectors
from langgraph_tigris._migrate.readers.origins import origin_of
from langgraph_tigris._migrate.readers.ours import BucketStore, is_on_a_bucket
from langgraph_tigris._reports import MigrateReport
from langgraph_tigris._store import heralded

_BATCH = 64
TO_RESTORE = "To restore a backup once no pod has a fallback, first delete the target's folder moved/."
_HAS_MOVED = "Store item {!r} was written in the source after its namespace moved over. Copy it yourself."


class ItemMove:
    def __init__(self, source: End, target: End, replace: bool, needs_vectors: bool, skips: MigrationSkips) -> None:
        self.source, self.target, self.replace, self.skips = source, target, replace, skips
        self.store = cast(BaseStore, target.store)
        # The same store, if it is ours. Its operations are run directly, so its own fallback plays no part.
        self.bucket = cast(BucketStore, target.store) if is_on_a_bucket(target.store) else None
        self._is_overtaken = False
        self.embeds = bool(self.bucket._index if self.bucket else getattr(self.store, "index_config", 0))
        self.copies_vectors = needs_vectors and not self.embeds
        with source.side.blamed():
            origin = origin_of(source.store, "store") if self.bucket else None
        with target.side.blamed():
            self.ledger = ItemLedger(self.bucket, origin) if self.bucket and origin else None
        self._is_all_read = True

    def run(self) -> Iterator[MigrateReport]:
        """Yields the counts of each batch."""
        try:
            yield from self._batches()
        finally:
            self._save_ledger()

    def settle_deletions(self, delete: bool) -> None:
        """Name or delete the copies that the source no longer has. A row that does not open may be one of them."""
        if self.ledger is None or not self._is_all_read:
            return
        report = self.skips.report
        with self.target.side.blamed():
            for batch in batches(self.ledger.gone(), _BATCH):
                if delete:
                    report.deleted_items += [each.name for each in self.ledger.store._run(self.ledger.delete(batch))]
                else:
                    report.skipped_items |= {each.name: GONE for each in batch}
        self._save_ledger()

    def _save_ledger(self) -> None:
        if self.ledger:
            with self.target.side.blamed():
                self.ledger.save()

    def _batches(self) -> Iterator[MigrateReport]:
        for batch in batches(self._readable(), _BATCH):
            if self.bucket and self.bucket._run(exists(self.bucket._ctx.keys.moved)):
                yield from self._beside_a_fallback(self.bucket, batch)
                continue
            before = len(self.skips.report.skipped_items)
            lacking = self._step(self._lacking, batch)
            self._is_overtaken = False
            written = self._step(self._write, lacking)
            if self.bucket and self._is_overtaken:
                skipped = self.skips.report.skipped_items
                yield from self._beside_a_fallback(self.bucket, [each for each in batch if each.name not in skipped])
                continue
            copied = self._step(self._verify, written)
            verified = len(batch) - (len(self.skips.report.skipped_items) - before)
            yield MigrateReport(items=verified, copied=len(copied), replaced=sum(each.replaces for each in copied))

    def _beside_a_fallback(self, store: BucketStore, batch: list[Memory]) -> Iterator[MigrateReport]:
        for namespace, group in groupby(batch, lambda memory: tuple(memory.item.namespace)):
            memories = list(group)
            try:
                with self.target.side.blamed():
                    copied = store._run(_bring(store, namespace, memories))
                    left = store._run(_left_behind(store, namespace, memories))
                    for pair in zip(memories, self._held(memories), strict=True) if self.ledger else ():
                        self._note(*pair)
            except Exception as error:
                for memory in memories:
                    self.skips.item(memory.name, error)
                continue
            for memory in left:
                self.skips.item(memory.name, ConflictError(f"{_HAS_MOVED.format(memory.name)} {TO_RESTORE}"))
            yield MigrateReport(items=len(memories) - len(left), copied=copied)

    def _readable(self) -> Iterator[Memory]:
        for each in self.source.side.each(self._read()):
            if isinstance(each, Memory):
                if self.ledger:
                    self.ledger.seen(each.item)
                if each.vectors and self.copies_vectors and self.bucket is None:
                    raise UnsupportedError(LOSES_VECTORS)
                yield each
                continue
            self._is_all_read = False
            try:
                with self.source.side.blamed():
                    raise each.error
            except Exception as error:
                self.skips.item(each.name, error)

    def _read(self) -> Iterator[Memory | Unread]:
        store = self.source.store
        fetches_vectors = self.copies_vectors and has_vectors(store)
        for each in read(store):
            yield with_vectors(store, each) if fetches_vectors and isinstance(each, Memory) else each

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

    def _held(self, batch: list[Memory]) -> list[Held | None]:
        if self.bucket:
            return self.bucket._run(item_import.held(self.bucket._ctx, batch), "batch")
        items = self.store.batch([GetOp(each.item.namespace, each.item.key, False) for each in batch])
        return [Held(item) if isinstance(item, Item) else None for item in items]

    def _note(self, memory: Memory, there: Held | None, is_written: bool = False) -> None:
        """A copy keeps the source's time. An item that the target had by itself has another, whatever its value."""
        if not (self.ledger and there and has_arrived(memory, there)):
            return
        if is_written or there.item.updated_at == memory.item.updated_at:
            self.ledger.arrived(there.item)

    def _lacking(self, batch: list[Memory]) -> list[Memory]:
        try:
            held = self._held(batch)
        except (DamagedObjectError, EncryptionError):
            if self.replace and len(batch) == 1:
                return [batch[0]._replace(replaces=True)]
            raise
        lacking = []
        for memory, there in zip(batch, held, strict=True):
            self._note(memory, there)
            if has_arrived(memory, there):
                # An earlier run without an index may have left it with no vectors.
                if self.replace and self.embeds and memory.vectors is None:
                    lacking.append(memory)
                continue
            newer = is_newer(there, memory)
            if newer and not self.replace:
                raise ConflictError(f"Store item {memory.name!r} is newer in the target. {REPLACE}")
            lacking.append(memory._replace(replaces=newer))
        return lacking

    def _write(self, batch: list[Memory]) -> list[Memory]:
        if self.bucket is None:
            _put_elsewhere(self.store, batch)
            return batch
        self._is_overtaken |= not self.bucket._run(_put(self.bucket, batch))
        return batch

    def _verify(self, batch: list[Memory]) -> list[Memory]:
        for memory, there in zip(batch, self._held(batch), strict=True):
            if not has_arrived(memory, there):
                raise ConflictError(f"Store item {memory.name!r} does not read back as it was stored.")
            self._note(memory, there, is_written=True)
        return batch


def _put(store: BucketStore, batch: list[Memory]) -> Op[bool]:
    """False if a pod with a fallback has started meanwhile, or an erasure has run."""
    ctx, records = store._ctx, defaultdict(list)
    for memory, record in zip(batch, (yield from item_import.records_of(ctx, store._index, batch)), strict=True):
        records[tuple(memory.item.namespace)].append(record)

    def has_a_fallback() -> Op[bool]:
        # In this order, since such a pod leaves its marker before it gives up its ticket.
        theirs = tuple(tickets_for(ctx, ctx.keys.moved_namespace(namespace)) for namespace in records)
        tickets = yield from Pager(ctx.keys.moving).rest()
        return any(meta.key.startswith(theirs) for meta in tickets) or (yield from exists(ctx.keys.moved))

    return (yield from heralded.write(ctx, records, has_a_fallback()))


def _left_behind(store: BucketStore, namespace: Namespace, memories: list[Memory]) -> Op[list[Memory]]:
    """Those that the caller expects in the target, and that a fallback keeps out."""
    due = yield from item_import.written_since(store._ctx, namespace, memories)
    pairs = zip(due, (yield from item_import.held(store._ctx, due)), strict=True)
    return [it for it, there in pairs if not (has_arrived(it, there) or is_newer(there, it))]


def _bring(store: BucketStore, namespace: tuple[str, ...], memories: list[Memory]) -> Op[int]:
    """Beside pods that have a fallback, which may be moving the same namespace, or may have done so."""

    def bring() -> Op[int]:
        if (yield from item_import.is_closed(store._ctx, namespace)):
            return 0
        return (yield from item_import.bring(store._ctx, store._index, namespace, memories))

    if (yield from item_import.is_closed(store._ctx, namespace)):
        return 0
    return (yield from exclusively(store._ctx, store._ctx.keys.moved_namespace(namespace), bring()))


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
