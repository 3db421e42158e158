"""What a listing says of a namespace: its logs and packs, which of them count, and what a key holds."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

from langgraph_tigris._errors import UNREADABLE, MissingObjectError
from langgraph_tigris._format import keys, names, pack_keys, seqs
from langgraph_tigris._format.packs import PUT, Entry
from langgraph_tigris._format.records import Typed
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import PAGE, ObjectMeta, Op
from langgraph_tigris._io.waves import gather
from langgraph_tigris._store import versions
from langgraph_tigris._store.pack import Pack

T = TypeVar("T")

WIDTH = 64
# Writers keep a namespace to fewer objects than this, and a server lists a short page sooner.
_FIRST_PAGE = 128
SMALL_BYTES = 4 << 20


class Version(NamedTuple):
    """A key's newest entry, and where its value is."""

    entry: Entry
    pack: Pack
    position: int

    @property
    def value(self) -> Typed:
        return self.pack.value(self.position)


@dataclass
class ItemListing:
    ctx: Context
    folder: str
    listed: list[Pack] = field(default_factory=list)
    # When it was asked for, where that is known.
    at: float | None = field(default=None, kw_only=True)

    @property
    def top(self) -> str:
        return max((pack.name.seq for pack in self.listed), default="")

    @cached_property
    def authority(self) -> Pack | None:
        return authority_of(self.listed)

    @property
    def floor(self) -> Seq:
        return self.authority.name.floor if self.authority else seqs.NONE

    @cached_property
    def active(self) -> list[Pack]:
        """The listed objects, less those that lie wholly under the floor: its pack has all that is left of them."""
        return [pack for pack in self.listed if pack is self.authority or pack.name.seq > self.floor]

    @property
    def size(self) -> int:
        return sum(pack.size for pack in self.active)

    @property
    def is_small(self) -> bool:
        """Whether it is cheap to merge whole."""
        return self.size <= SMALL_BYTES

    @property
    def covered(self) -> list[Pack]:
        return [pack for pack in self.listed if pack is not self.authority and pack.name.seq <= self.floor]

    @cached_property
    def packs(self) -> list[Pack]:
        """What a read looks in."""
        return self.active

    @property
    def latest_possible(self) -> float:
        """No item was updated after this time."""
        return int(self.top[:14] or "0", 16) / 1e6 + 1e-6

    @property
    def is_surely_live(self) -> bool:
        """Whether the keys alone show an item: nothing was ever deleted, or nothing since a put that never expires."""
        if not self.active:
            return False
        newest = max(self.active, key=lambda pack: pack.name.seq).name
        return newest.is_plain and (not newest.generation or all(pack.name.is_plain for pack in self.listed))

    @property
    def is_surely_empty(self) -> bool:
        """Whether the keys alone show that there is no item: each object ends where its entries do."""
        return all(pack.size == pack.name.directory_end for pack in self.active)

    def keys_in(self, fetched: Sequence[Pack]) -> list[bytes]:
        """The item keys to ask `newest` about, once these packs have their directories."""
        return list(dict.fromkeys(entry.key for pack in fetched for entry in pack.directory.entries))

    def again(self) -> Op["ItemListing"]:
        return list_folder(self.ctx, self.folder)

    def fetch_directories(self) -> Op[None]:
        """Raises if any of them does not open, since any item could be in it."""
        yield from gather((pack.fetch_head(with_directory=True) for pack in self.packs), WIDTH)
        for pack in self.packs:
            if pack.error:
                raise pack.error

    @property
    def namespace(self) -> tuple[str, ...] | None:
        """Once the heads are fetched. None if it holds no entry at all."""
        heads = (pack.head for pack in self.packs if not pack.error)
        return next((tuple(map(names.to_text, head.namespace)) for head in heads if head.blocks), None)

    def newest(self, item_key: bytes) -> Version | None:
        """An object that does not open matters only if it could hold something newer. So a put mends a key."""
        floor, places, entries, failures = self.floor, [], [], []
        for pack in self.packs:
            try:
                for position, entry in pack.find(item_key):
                    is_dead = entry.seq <= floor and pack is not self.authority
                    entries.append(versions.under_floor(entry) if is_dead else entry)
                    places.append((pack, position))
            except UNREADABLE as error:
                failures.append((pack.name.seq, error))
        folded = versions.fold(entries)
        for seq, failure in failures:
            if folded is None or folded[1].seq < seq:
                raise failure
        return folded and Version(folded[1], *places[folded[0]])

    def live(self, item_key: bytes, now: float) -> Version | None:
        version = self.newest(item_key)
        return version if version and version.entry.kind == PUT and version.entry.expires_at > now else None

    def live_at(self, pack: Pack, position: int, now: float) -> Version | None:
        """The item, if that very entry is what its key holds."""
        version = self.live(pack.directory.entries[position].key, now)
        return version if version and version.pack is pack and version.position == position else None

    def all_live(self, now: float) -> Iterable[Version]:
        places = ((pack, at) for pack in self.packs for at in pack.directory.newest_first)
        return (version for pack, at in places if (version := self.live_at(pack, at, now)))


def authority_of(packs: Iterable[Pack]) -> Pack | None:
    """The pack with the highest floor."""
    return max((pack for pack in packs if pack.name.floor), key=lambda pack: (pack.name.floor, pack.key), default=None)


class ItemScan:
    """The namespaces under a key prefix, in key order."""

    def __init__(self, ctx: Context, start: str, limit: int = PAGE) -> None:
        self._ctx, self._pager = ctx, Pager(start, limit=limit)
        self._asked_at = ctx.clock()
        self._ahead: deque[ItemListing] = deque()
        # Files that the folder bucket was writing when it crashed, with their ages.
        self.temporary: dict[str, float] = {}

    def begin(self) -> Op[Self]:
        self._add((yield from self._pager.next()))
        return self

    def hold(self, listings: Iterable[ItemListing]) -> None:
        """After `rest`. The scan will give these in place of what it has listed."""
        self._ahead = deque(listings)

    def batch(self, size: int = WIDTH) -> Op[list[ItemListing]]:
        """Empty only at the end. The last namespace of a page may go on in the next."""
        while len(self._ahead) < 2 and not self._pager.done:
            self._asked_at = self._ctx.clock()
            self._add((yield from self._pager.next()))
        return [self._ahead.popleft() for _ in range(min(size, len(self._ahead) - (not self._pager.done)))]

    def rest(self) -> Op[list[ItemListing]]:
        self._add((yield from self._pager.rest()))
        return list(self._ahead)

    def _add(self, objects: list[ObjectMeta]) -> None:
        for meta in objects:
            age = self._pager.now - meta.modified
            if (parsed := pack_keys.split(meta.key)) is None:
                self.temporary.update({meta.key: age} if keys.is_temporary(meta.key) else {})
                continue
            if not self._ahead or self._ahead[-1].folder != parsed[0]:
                self._ahead.append(ItemListing(self._ctx, parsed[0], at=self._asked_at))
            self._ahead[-1].listed.append(Pack(self._ctx, *parsed, meta.size, age))
            self._ctx.sequencer.observe(parsed[1].seq)


def list_folder(ctx: Context, folder: str) -> Op[ItemListing]:
    return _only(ctx, folder, (yield from ItemScan(ctx, folder, _FIRST_PAGE).rest()))


def list_keys(ctx: Context, namespace: tuple[str, ...], item_keys: Sequence[bytes]) -> Op[ItemListing]:
    """A listing that can answer for these keys."""
    folder = pack_keys.folder(ctx.keys.prefix, namespace)
    scan = yield from ctx.view.scan_items(ctx, namespace, item_keys, lambda: ItemScan(ctx, folder, _FIRST_PAGE).begin())
    return _only(ctx, folder, (yield from scan.rest()))


def _only(ctx: Context, folder: str, listings: list[ItemListing]) -> ItemListing:
    return next((listing for listing in listings if listing.folder == folder), ItemListing(ctx, folder))


def scan_under(ctx: Context, prefix: tuple[str, ...], limit: int = PAGE) -> Op[ItemScan]:
    """Each namespace at or below the prefix, and perhaps a few others."""
    start = pack_keys.under(ctx.keys.prefix, prefix)[0]
    return ctx.view.scan_items(ctx, prefix, None, lambda: ItemScan(ctx, start, limit).begin())


def list_under(ctx: Context, prefix: tuple[str, ...]) -> Op[list[ItemListing]]:
    scan = yield from scan_under(ctx, prefix)
    return (yield from scan.rest())


def steadily(listing: ItemListing, read: Callable[[ItemListing], Op[T]]) -> Op[T]:
    """Read from the listing. If a merge has taken an object meanwhile, a new listing shows the pack that has it."""
    missed = Counter[str]()
    while True:
        try:
            return (yield from read(listing))
        except MissingObjectError as error:
            # Twice can be a late copy of a PUT, which a second merge took. More often is the bucket's fault.
            missed[error.object_key] += 1
            if missed[error.object_key] > 2:
                raise
        listing = yield from listing.again()
