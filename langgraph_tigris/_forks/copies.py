"""Forks that live under the prefix, as copies of its threads, items and node cache."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from langgraph_tigris._checkpoints.thread_listing import ThreadScan
from langgraph_tigris._errors import (
    ConfigurationError,
    ConflictError,
    TigrisError,
    UnavailableError,
    missing,
)
from langgraph_tigris._forks.records import STARTED, Fork, ForkRecords
from langgraph_tigris._format import items, keys, limits, names, pack_keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Copy, Head, Op, Put
from langgraph_tigris._io.sequencer import Sequencer
from langgraph_tigris._io.skips import Skips
from langgraph_tigris._io.versions import delete_for_good
from langgraph_tigris._io.waves import each, gather, one
from langgraph_tigris._store.listing import ItemListing, ItemScan, steadily
from langgraph_tigris._threads import copy

Progress = Callable[[int, int], None]


def create(records: ForkRecords, name: str, progress: Progress | None) -> Op[Fork]:
    record = records.new("copy", name)
    fork = records.fork(record)
    limits.check("The fork's prefix", len(names.to_bytes(fork.prefix)), limits.PREFIX_BYTES, "Use shorter names.")
    total = (yield from _count(records.ctx)) if progress else 0

    def advance(done: int) -> None:
        if progress:
            progress(min(done, total), total)

    skips = Skips()
    try:
        yield [Put(fork.prefix + STARTED)]
        yield from _copy_objects(records.ctx, fork, skips, advance)
        # An outage passes, so it fails the whole fork. An object that is refused would fail every later try too.
        with suppress(ConfigurationError):
            skips.finish()
        yield from records.claim(record)
    except TigrisError as error:
        # While the bucket does not answer, the record may have landed. A sweep settles that later.
        if not isinstance(error, UnavailableError):
            yield from delete_for_good(fork.prefix)
        raise
    if not (yield from one(Head(fork.prefix + STARTED))):
        yield from records.delete(name)
        raise ConflictError(f"Fork {name!r} was dropped or swept while it was being copied. Fork again.")
    if skips.reasons:
        raise TigrisError(
            f"Fork {name!r} was made without {len(skips.reasons):,} of the threads and items. Use open_fork to "
            f"accept that, or drop_fork. {' '.join(f'{what!r}: {why}' for what, why in [*skips.reasons.items()][:20])}"
        )
    advance(total)
    return fork


def _count(ctx: Context) -> Op[int]:
    total = 0
    for area in ("threads/", pack_keys.ITEMS, items.CACHE):
        pager = Pager(ctx.keys.prefix + area)
        while page := (yield from pager.next()):
            total += len(page)
    return total


def _copy_objects(ctx: Context, fork: Fork, skips: Skips, advance: Callable[[int], None]) -> Op[None]:
    done = 0
    # With no clock, the copies' fences are older than the fork, and `promote` does not take them for changes.
    target, scan = replace(ctx.cold().at(fork.prefix), sequencer=Sequencer(lambda: 0)), ThreadScan(ctx)
    while batch := (yield from scan.batch()):
        yield from gather(
            skips.attempt(thread.thread_id, copy.copy(ctx, thread.thread_id, target, thread.thread_id, copy.whole))
            for thread in batch
        )
        done += sum(len(listing.objects) for listing in batch)
        advance(done)
    pager = Pager(ctx.keys.prefix + items.CACHE)
    while page := (yield from pager.next()):
        sources = [meta.key for meta in page if not keys.is_temporary(meta.key)]
        requests = (Copy(key, fork.prefix + key[len(ctx.keys.prefix) :]) for key in sources)
        yield from gather((skips.attempt(request.source, one(request)) for request in requests), 256)
        done += len(page)
        advance(done)
    namespaces = ItemScan(ctx, ctx.keys.prefix + pack_keys.ITEMS)
    while listings := (yield from namespaces.batch()):
        copying = partial(_copy_packs, fork.prefix)
        yield from gather(skips.attempt(listing.folder, steadily(listing, copying)) for listing in listings)
        done += sum(len(listing.listed) for listing in listings)
        advance(done)


def _copy_packs(prefix: str, listing: ItemListing) -> Op[None]:
    sources = [pack.key for pack in listing.active]
    landed = yield from each(Copy(key, prefix + key[len(listing.ctx.keys.prefix) :]) for key in sources)
    if not all(landed):
        raise missing(sources[landed.index(False)])


def sweep(ctx: Context, grace: float, dry_run: bool, skips: Skips) -> Op[int]:
    """Delete the copies that no record names: forks that were cut short, or half dropped."""
    records, count, after = ForkRecords(ctx, ""), 0, ""
    while True:
        pager = Pager(records.copies, after, 1)
        first = yield from pager.next()
        if not first:
            return count
        segment, slash, _ = first[0].key[len(records.copies) :].partition("/")
        prefix, (label, _, token) = f"{records.copies}{segment}/", segment.partition(".")
        after = prefix + keys.END if slash else first[0].key
        if first[0].key == prefix + STARTED and grace > 0 and pager.now - first[0].modified < grace:
            continue
        if slash and re.fullmatch("[0-9a-f]{8}", token):
            key = records.root + label
            count += (yield from skips.attempt(key, _sweep_copy(records, key, prefix, dry_run))) or 0


def _sweep_copy(records: ForkRecords, key: str, prefix: str, dry_run: bool) -> Op[int]:
    record = yield from records.read(key)
    if record and prefix.endswith(f".{record.seq[-8:]}/"):
        return 0
    return len((yield from Pager(prefix).rest())) if dry_run else (yield from delete_for_good(prefix))
