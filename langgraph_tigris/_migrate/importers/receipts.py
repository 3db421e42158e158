"""Telling that a thread has not changed at either end since it was imported, without reading it.

A *receipt* is an empty object in the thread. Its key has a digest of what each end held, and the counts for a report.
It also marks the database that the thread came from, so that a later pass can tell that it was deleted there.
"""

import re
from typing import NamedTuple

from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._format import keys, names, seqs
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put
from langgraph_tigris._io.waves import delete

_RECEIPT = re.compile(rf"{keys.RECEIPT}([0-9a-f]{{16}})\.([0-9a-f]{{16}})\.(\d+)\.(\d+)\.(?:(\w+)\.)?{keys.SEQ}")
# The mark of a thread that came from no database, or that the target had before.
UNMARKED = "0"


class Outline(NamedTuple):
    """What the old side can tell of a thread cheaply. The digest changes whenever the thread does."""

    digest: str
    # The highest checkpoint id, or None if there is no such thread.
    newest: str | None


def digest_of(rows: object) -> str:
    return names.digest(repr(rows))[:16]


def mark_of(origin: str | None, thread_id: str) -> str:
    """It depends on the id, so that it does not hold for a copy of the thread."""
    return digest_of([origin, thread_id]) if origin else UNMARKED


def outline_of(listing: ThreadListing) -> Outline:
    parts = (
        part.meta
        for namespace in listing.namespaces.values()
        for part in namespace.hidden + namespace.parts + namespace.record
    )
    rows = sorted((meta.key[len(listing.thread) :], meta.etag) for meta in (*parts, *listing.values))
    ids = (checkpoints[0].checkpoint_id for checkpoints in listing.listed().values())
    return Outline(digest_of([rows, bool(listing.holds)]), max(ids, default=None))


class Receipt(NamedTuple):
    source: str
    target: str
    checkpoints: int
    writes: int
    # None in a receipt of release 0.2.
    origin: str | None

    def name(self, seq: Seq) -> str:
        return keys.RECEIPT + ".".join(map(str, (*self, seq)))


def receipt_in(listing: ThreadListing) -> Receipt | None:
    newest = max((meta.key for meta in listing.receipts), key=seqs.of_key, default="")
    match = _RECEIPT.fullmatch(newest, len(listing.thread))
    return Receipt(match[1], match[2], int(match[3]), int(match[4]), match[5]) if match else None


def leave(ctx: Context, listing: ThreadListing, source: str, checkpoints: int, writes: int, origin: str) -> Op[None]:
    receipt = Receipt(source, outline_of(listing).digest, checkpoints, writes, origin)
    yield [Put(listing.thread + receipt.name(seqs.stamped(ctx.sequencer.next(), listing.fences.fence)))]
    yield from delete(meta.key for meta in listing.receipts)
