"""Telling a copy that is still as it arrived from a database. If that database has deleted it, it should go too."""

import struct
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

from langgraph.store.base import Item

from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._format import names
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Get, Head, Op
from langgraph_tigris._io.waves import one
from langgraph_tigris._migrate.importers import receipts
from langgraph_tigris._migrate.importers.exclusive import blocking
from langgraph_tigris._migrate.readers.origins import origin_of

# A line of a ledger: the digest of an item's name, and its `updated_at` in the target.
RECORD = struct.Struct(">16sd")


def is_as_it_arrived(listing: ThreadListing, origin: str) -> bool:
    receipt = receipts.receipt_in(listing)
    if receipt is None or receipt.origin != receipts.mark_of(origin, listing.thread_id):
        return False
    return bool(listing.listed()) and not listing.holds and receipt.target == receipts.outline_of(listing).digest


def read_ledger(ctx: Context, origin: str) -> Op[dict[bytes, float]]:
    stored = yield from one(Get(ctx.keys.origins + origin))
    return dict(RECORD.iter_unpack(stored.data)) if stored else {}


def digest_of(item: Item) -> bytes:
    return bytes.fromhex(names.digest(ascii((*item.namespace, item.key))))


@dataclass
class FallbackOrigin:
    """The database behind a fallback."""

    holder: object
    table: str
    guard: Callable[[], AbstractContextManager[object]]

    @cached_property
    def _name(self) -> str | None:
        with self.guard():
            return origin_of(self.holder, self.table)

    def if_its_deletes_count(self, ctx: Context) -> Op[str | None]:
        """Its name. Once a migration has finished beside the fallback, it may be cleared out at any time."""
        name = yield from blocking(lambda: self._name)
        return None if name is None or (yield from one(Head(ctx.keys.moved_database(name)))) else name
