"""Reading one log or pack, a section at a time. They never change, so what is cached needs no checking."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple, cast

from langgraph_tigris._errors import (
    UNREADABLE,
    DamagedObjectError,
    MissingObjectError,
    damaged,
)
from langgraph_tigris._format import names, pack_keys, packs
from langgraph_tigris._format.pack_keys import PackName
from langgraph_tigris._format.packs import DELETE, PUT, REFRESH, Entry, Head, Part, Record, Section
from langgraph_tigris._format.records import Typed
from langgraph_tigris._io import telemetry
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Get, Op
from langgraph_tigris._io.waves import each, one

# A smaller object is fetched whole. A search goes on to want more of it than a `get` does.
_WHOLE_FOR_GET, _WHOLE_FOR_SEARCH = 32 << 10, 512 << 10
# Sections that lie this close are fetched as one range, up to a size at which parallel requests are quicker.
_GAP_BYTES, _RANGE_BYTES = 32 << 10, 4 << 20
# What Python spends on an Entry and on finding it by its key.
_ENTRY_BYTES = 420
_SMALL_BLOCK_BYTES = 64 << 10
_SHAPES: dict[Part, Any] = {Part.HEAD: Head, Part.ENTRIES: list[Entry], Part.VALUES: list[Typed | None]}


class Layout(NamedTuple):
    head: Head
    offsets: dict[Part, list[int]]
    first_hashes: list[int]
    # The position of each block's first entry among all of the pack's, and then their number.
    first_positions: list[int]


class Directory:
    """The entries of one block, or of a whole pack."""

    def __init__(self, entries: list[Entry], first: int = 0) -> None:
        self.entries, self.first = entries, first
        self._versions = {entry.key: at for at, entry in enumerate(entries) if entry.kind != REFRESH}
        self._refreshes = {entry.key: at for at, entry in enumerate(entries) if entry.kind == REFRESH}

    def find(self, item_key: bytes) -> Iterator[tuple[int, Entry]]:
        for positions in (self._versions, self._refreshes):
            if (at := positions.get(item_key)) is not None:
                yield self.first + at, self.entries[at]

    @cached_property
    def newest_first(self) -> list[int]:
        """The positions of the puts."""
        puts = (at for at, entry in enumerate(self.entries) if entry.kind == PUT)
        return sorted(puts, key=lambda at: recency(self.entries[at]), reverse=True)


def recency(entry: Entry) -> tuple[float, str]:
    return entry.updated_at, entry.seq


class Pack:
    """What one operation has at hand of a log or pack. A section that does not open raises when it is used."""

    def __init__(self, ctx: Context, folder: str, name: PackName, size: int, age: float = 0) -> None:
        self.ctx, self.folder, self.name, self.size, self.age = ctx, folder, name, size, age
        self.key = folder + str(name)
        # The start of the body, or all of it.
        self._start: bytes = b""
        self._parts: dict[object, Any] = {}
        # The values that `fetch_all` has left unopened, by block, and the small block that was opened last.
        self._sealed: dict[int, bytes] = {}
        self._last_opened: dict[int, list[Typed | None]] = {}

    def hold(self, body: bytes) -> "Pack":
        """For a pack that this process has just made."""
        self._start = body
        return self

    # Fetching

    def fetch_head(self, with_directory: bool = False) -> Op[None]:
        """With the directory, this is all that the order of a search and the liveness of its items depend on."""
        is_cached = self._recall(Part.HEAD) and (not with_directory or self._recall(Part.ENTRIES))
        telemetry.note_lookups(is_cached, not is_cached)
        if is_cached:
            return
        whole, end = (_WHOLE_FOR_SEARCH, self.name.directory_end)
        if not with_directory:
            whole, end = _WHOLE_FOR_GET, self.name.head_end
        yield from self._fetch_start(self.size if self.size <= whole else min(end, self.size))
        self._keep(Part.HEAD, self._open_head)
        if with_directory:
            self._keep(Part.ENTRIES, self._open_directory)

    def fetch_keys(self, item_keys: Iterable[bytes]) -> Op[None]:
        """The entries of these keys, and in the same trip the values that they may have."""
        yield from self.fetch_head()
        if self.error:
            return
        wanted: list[Section] = []
        for item_key in item_keys:
            if (number := self._block_for(item_key)) < 0:
                continue
            if self._recall(Part.ENTRIES):
                if any(entry.kind == PUT for _, entry in self.find(item_key)):
                    wanted.append((Part.VALUES, number))
                continue
            block = self.head.blocks[number]
            # A large value is alone in its block, and must not be fetched for a neighbouring key.
            is_its_own = block.entries > 2 or block.values_size < _GAP_BYTES
            is_its_own = is_its_own or block.first_hash == packs.key_hash(item_key)
            wanted.append((Part.ENTRIES, number))
            if is_its_own:
                wanted.append((Part.VALUES, number))
        yield from self.fetch(wanted)

    def fetch(self, sections: Iterable[Section], cache: bool = True) -> Op[None]:
        lacking = sorted(section for section in set(sections) if not self._recall(section))
        for section, sealed in zip(lacking, (yield from self._read(lacking)), strict=True):
            self._keep(section, partial(self._open, section, sealed), cache)

    def release(self, sections: Iterable[Section]) -> None:
        """Let go of fetched sections, so that reading a large pack from end to end takes little memory."""
        for section in sections:
            self._parts.pop(section, None)

    def is_under_the_newest_key(self) -> Op[bool]:
        if not self.size:
            return True
        yield from self._fetch_start(self.name.head_end)
        bound = packs.label(self.folder + self.name.stem, (Part.HEAD, 0))
        return self.ctx.codec.open(self.ctx.keys.prefix, self.key, self._start[: self.name.head_end], bound)[1]

    def keep_values(self) -> Op[None]:
        """Cache the values unopened, so that the next query finds its results without a request."""
        yield from self._fetch_start(self.values_end)
        self.ctx.cache.set(self.key, self._start, len(self._start))

    def fetch_all(self) -> Op[None]:
        """For a merge or a copy, which would only push more useful things out of the cache."""
        yield from self.fetch_head(with_directory=self.size <= _WHOLE_FOR_SEARCH)
        if not isinstance(self._parts[Part.HEAD], Exception):
            sections = [*self.sections(Part.ENTRIES), *self.sections(Part.VALUES), *self.sections(Part.VECTORS)]
            lacking = [section for section in sections if not self._recall(section)]
            for section, sealed in zip(lacking, (yield from self._read(lacking)), strict=True):
                if section[0] == Part.VALUES:
                    self._sealed[section[1]] = sealed
                else:
                    self._keep(section, partial(self._open, section, sealed), cache=False)

    def sections(self, part: Part, positions: Iterable[int] | None = None) -> list[Section]:
        """All the sections of that part, or those that hold these entries."""
        numbers = range(len(self.head.blocks)) if positions is None else map(self._block_at, positions)
        return [(part, number) for number in numbers]

    def _fetch_start(self, end: int) -> Op[None]:
        self._start = max(self._start, self.ctx.cache.get(self.key) or b"", key=len)
        if len(self._start) < end:
            request = Get(self.key, size=end, span=None if end == self.size else (0, end))
            if (body := (yield from one(request))) is None:
                raise self._missing()
            self._start = body.data
            if end == self.size == len(body.data):
                self.ctx.cache.set(self.key, body.data, end)

    def _read(self, sections: list[Section]) -> Op[list[bytes]]:
        if not sections:
            return []
        yield from self._fetch_start(0)
        offsets = self.layout.offsets
        spans = [(offsets[part][number], offsets[part][number + 1]) for part, number in sections]
        ranges = _joined([span for span in spans if span[1] > max(span[0], len(self._start))])
        bodies = yield from each(Get(self.key, size=end - start, span=(start, end)) for start, end in ranges)
        pieces = {0: self._start}
        for (start, _), body in zip(ranges, bodies, strict=True):
            if body is None:
                raise self._missing()
            pieces[start] = body.data
        starts = list(pieces)
        holders = (0 if end <= len(self._start) else starts[bisect_right(starts, start) - 1] for start, end in spans)
        return [pieces[at][start - at : end - at] for at, (start, end) in zip(holders, spans, strict=True)]

    def _missing(self) -> MissingObjectError:
        return MissingObjectError(f"Object {self.key!r} is listed, but cannot be fetched. Check the bucket.", self.key)

    # Opening and caching

    def _recall(self, what: object) -> bool:
        if what not in self._parts and (cached := self.ctx.cache.get(f"{self.key} {what}")) is not None:
            self._parts[what] = cached
        return what in self._parts

    def _keep(self, what: object, opener: Any, cache: bool = True) -> None:
        try:
            self._parts[what], size = opener()
        except UNREADABLE as error:
            self._parts[what] = error
            return
        if cache:
            self.ctx.cache.set(f"{self.key} {what}", self._parts[what], size)

    def _part(self, what: object) -> Any:
        if isinstance(part := self._parts[what], Exception):
            raise part
        return part

    def _open_head(self) -> tuple[Layout, int]:
        head, size = Head(), 0
        if self.name.head_end or self.size:
            head, size = self._unpack((Part.HEAD, 0), self._start[: self.name.head_end])
        offsets = packs.offsets(self.name, head)
        namespace = tuple(map(names.to_text, head.namespace))
        fits = (offsets[Part.ENTRIES][-1], offsets[Part.VECTORS][-1]) == (self.name.directory_end, self.size)
        if not fits or (head.blocks and pack_keys.folder(self.ctx.keys.prefix, namespace) != self.folder):
            raise damaged(self.key, "its head is another object's")
        positions = list(accumulate((block.entries for block in head.blocks), initial=0))
        layout = Layout(head, offsets, [block.first_hash for block in head.blocks], positions)
        return layout, size + 1000 + 450 * len(head.blocks)

    def _open_directory(self) -> tuple[Directory, int]:
        starts = self.layout.offsets[Part.ENTRIES]
        entries, size = [], 0
        for part, number in self.sections(Part.ENTRIES):
            block, block_size = self._unpack((part, number), self._start[starts[number] : starts[number + 1]])
            entries += block
            size += block_size
        return Directory(entries), size // 2 + _ENTRY_BYTES * len(entries)

    def _open(self, section: Section, sealed: bytes) -> tuple[Any, int]:
        part, number = section
        if part in (Part.VECTORS, Part.QUANTIZED):
            bound = packs.label(self.folder + self.name.stem, section)
            expected = self.layout.offsets[part][number + 1] > self.layout.offsets[part][number]
            return self.ctx.codec.open(self.ctx.keys.prefix, self.key, sealed, bound)[0] if expected else b"", len(
                sealed
            )
        if part == Part.VALUES and not self.head.blocks[number].values_size:
            return [], 0
        rows, size = self._unpack(section, sealed)
        if part == Part.VALUES:
            return rows, size + 200 * len(rows)
        return Directory(rows, self.layout.first_positions[number]), size + _ENTRY_BYTES * len(rows)

    def _unpack(self, section: Section, sealed: bytes) -> tuple[Any, int]:
        part, number = section
        bound = packs.label(self.folder + self.name.stem, section)
        record, size, _ = self.ctx.codec.unpack(self.ctx.keys.prefix, self.key, sealed, _SHAPES[part], bound)
        if part != Part.HEAD and len(record) != self.head.blocks[number].entries:
            raise damaged(self.key, "a block has another length than its head says")
        return record, size

    # Reading what has been fetched

    @property
    def error(self) -> Exception | None:
        """Why its head or its directory did not open."""
        parts = (self._parts.get(Part.HEAD), self._parts.get(Part.ENTRIES))
        return next((part for part in parts if isinstance(part, Exception)), None)

    @property
    def layout(self) -> Layout:
        return cast(Layout, self._part(Part.HEAD))

    @property
    def head(self) -> Head:
        return self.layout.head

    @property
    def values_end(self) -> int:
        return self.layout.offsets[Part.VALUES][-1]

    @property
    def directory(self) -> Directory:
        return cast(Directory, self._part(Part.ENTRIES))

    def find(self, item_key: bytes) -> Iterator[tuple[int, Entry]]:
        """The key's entries with their positions."""
        if Part.ENTRIES in self._parts:
            return self.directory.find(item_key)
        number = self._block_for(item_key)
        return iter(()) if number < 0 else cast(Directory, self._part((Part.ENTRIES, number))).find(item_key)

    def value(self, position: int) -> Typed:
        number = self._block_at(position)
        values = self._values(number)
        value = values[position - self.layout.first_positions[number]] if values else None
        if value is None:
            raise damaged(self.key, "a put has no value")
        return value

    def _values(self, number: int) -> list[Typed | None]:
        if number not in self._sealed:
            return cast(list[Typed | None], self._part((Part.VALUES, number)))
        if number in self._last_opened:
            return self._last_opened[number]
        values, size = self._open((Part.VALUES, number), self._sealed[number])
        self._last_opened = {number: values} if size <= _SMALL_BLOCK_BYTES else {}
        return cast(list[Typed | None], values)

    def raw(self, section: Section) -> memoryview:
        return cast(memoryview, self._part(section))

    def vectors(self, position: int) -> bytes:
        number = self._block_at(position)
        entries = self.directory.entries[self.layout.first_positions[number] : position + 1]
        return self._cut(number, sum(entry.vector_bytes for entry in entries[:-1]), entries[-1])

    def _cut(self, number: int, start: int, entry: Entry) -> bytes:
        vectors = bytes(self.raw((Part.VECTORS, number))[start : start + entry.vector_bytes]) if entry.vectors else b""
        if len(vectors) != entry.vector_bytes:
            raise damaged(self.key, "it lacks the vectors that its entries name")
        return vectors

    def records(self) -> Iterator[Record]:
        """After `fetch_all`."""
        return (record for _, record in self.placed_records())

    def placed_records(self, salvage: bool = False) -> Iterator[tuple[int, Record]]:
        """With their positions. A salvage drops damaged entries, and turns a put with a damaged value into a delete."""
        excused = (DamagedObjectError,) if salvage else ()
        with suppress(*excused):
            for number in range(len(self.head.blocks)):
                with suppress(*excused):
                    yield from self._block_records(number, excused)

    def _block_records(self, number: int, excused: tuple[type[Exception], ...]) -> Iterator[tuple[int, Record]]:
        block, start = self._part((Part.ENTRIES, number)), 0
        for position, entry in enumerate(block.entries, block.first):
            try:
                value = self.value(position) if entry.kind == PUT else None
                record = Record(entry, value, self._cut(number, start, entry))
            except excused:
                record = Record(Entry(entry.key, entry.seq, DELETE) if entry.kind == PUT else entry)
            start += entry.vector_bytes
            yield position, record

    def _block_for(self, item_key: bytes) -> int:
        return bisect_right(self.layout.first_hashes, packs.key_hash(item_key)) - 1

    def _block_at(self, position: int) -> int:
        return bisect_right(self.layout.first_positions, position) - 1


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for start, end in spans:
        if ranges and start - ranges[-1][1] <= _GAP_BYTES and end - ranges[-1][0] <= _RANGE_BYTES:
            start = ranges.pop()[0]
        ranges.append((start, end))
    return ranges
