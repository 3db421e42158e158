"""The body of a log or a pack: a head, and then sections that are each checksummed and encrypted on their own.

The entries are sorted by the hash of their keys and cut into blocks, so a `get` needs the head and one block.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import accumulate
from math import inf
from typing import Annotated, NamedTuple

import xxhash
from pydantic import Field

from langgraph_tigris._format import names
from langgraph_tigris._format.codec import Codec
from langgraph_tigris._format.pack_keys import PackName
from langgraph_tigris._format.records import Seconds, Seq, Size, Typed, Utf8

PUT, DELETE, REFRESH = range(3)
NEVER = inf
_BLOCK_ENTRIES, _BLOCK_BYTES = 32, 32 << 10
# A smaller matrix is as quick to fetch whole.
_QUANTIZED_FROM_BYTES = 256 << 10

Count = Annotated[int, Field(ge=0, le=1 << 28)]
Expiry = Annotated[float, Field(ge=0)]


class Entry(NamedTuple):
    """A put or a delete of one key. A refresh has the `seq` of the put that it extends, so it can undo nothing."""

    key: Utf8
    seq: Seq
    kind: Annotated[int, Field(ge=PUT, le=REFRESH)]
    created_at: Seconds = 0
    updated_at: Seconds = 0
    ttl: Seconds | None = None
    expires_at: Expiry = NEVER
    # No older entry can change `created_at`.
    settled: bool = False
    vectors: Count = 0
    dims: Count = 0

    @property
    def vector_bytes(self) -> int:
        return 4 * self.vectors * self.dims


class Record(NamedTuple):
    entry: Entry
    value: Typed | None = None
    # One after another, as little-endian float32.
    vectors: bytes = b""


class Block(NamedTuple):
    first_hash: int
    entries: Count
    entries_size: Size
    values_size: Size
    vectors_size: Size


class Head(NamedTuple):
    namespace: tuple[Utf8, ...] = ()
    blocks: tuple[Block, ...] = ()
    quantized_size: Size = 0
    # Of every vector, or 0 if they differ.
    dims: Count = 0
    first_expiry: Expiry = NEVER
    # The number of entries that are not puts.
    others: Count = 0


class Part(IntEnum):
    """In the order of the body."""

    HEAD = 0
    ENTRIES = 1
    VALUES = 2
    QUANTIZED = 3
    VECTORS = 4


# A part, and the number of a block.
Section = tuple[Part, int]


def key_hash(item_key: bytes) -> int:
    return xxhash.xxh3_64_intdigest(item_key)


def label(stem_key: str, section: Section) -> str:
    """What a section is bound to, so that it cannot stand in for another."""
    return f"{stem_key}#{section[0]:d}.{section[1]}"


def offsets(name: PackName, head: Head) -> dict[Part, list[int]]:
    """For each part, where its sections start, and where the last one ends."""
    sizes = {
        Part.HEAD: [name.head_end],
        Part.ENTRIES: [block.entries_size for block in head.blocks],
        Part.VALUES: [block.values_size for block in head.blocks],
        Part.QUANTIZED: [head.quantized_size],
        Part.VECTORS: [block.vectors_size for block in head.blocks],
    }
    starts, end = {}, 0
    for part, each in sizes.items():
        starts[part] = list(accumulate(each, initial=end))
        end = starts[part][-1]
    return starts


def encode(
    codec: Codec,
    prefix: str,
    folder: str,
    name: PackName,
    namespace: tuple[str, ...],
    records: Sequence[Record],
    quantize: Callable[[bytes, int], bytes] | None = None,
    load: Callable[[Record], Record] | None = None,
) -> tuple[PackName, bytes]:
    """The finished name, and the body. With no records the body is empty, and so opens under any encryption key.

    `load` gives a record its value just before it is compressed, so that only one block's values are open at a time.
    """
    if not records:
        return name, b""
    stem_key = folder + name.stem

    def packed(part: Part, number: int, record: object) -> bytes:
        return codec.pack(prefix, label(stem_key, (part, number)), record)[0]

    def sealed(part: Part, number: int, content: bytes) -> bytes:
        return content and codec.seal(prefix, label(stem_key, (part, number)), content)

    records = sorted(records, key=lambda record: key_hash(record.entry.key))
    blocks, entries, values, vectors = [], [], [], []
    for at, block in enumerate(_blocks(map(load, records) if load else records)):
        has_puts = any(each.entry.kind == PUT for each in block)
        entries.append(packed(Part.ENTRIES, at, [each.entry for each in block]))
        # So a listing shows that an object has no puts: it ends where its entries do.
        values.append(packed(Part.VALUES, at, [each.value for each in block]) if has_puts else b"")
        vectors.append(sealed(Part.VECTORS, at, b"".join(each.vectors for each in block)))
        sizes = len(entries[at]), len(values[at]), len(vectors[at])
        blocks.append(Block(key_hash(block[0].entry.key), len(block), *sizes))
    all_dims = {each.entry.dims for each in records if each.vectors}
    dims, quantized = all_dims.pop() if len(all_dims) == 1 else 0, b""
    if quantize and dims and sum(map(len, vectors)) >= _QUANTIZED_FROM_BYTES:
        quantized = quantize(b"".join(each.vectors for each in records), dims)
        quantized = sealed(Part.QUANTIZED, 0, quantized)
    head = Head(
        tuple(map(names.to_bytes, namespace)),
        tuple(blocks),
        len(quantized),
        dims,
        min((each.entry.expires_at for each in records if each.entry.kind == PUT), default=NEVER),
        sum(each.entry.kind != PUT for each in records),
    )
    start = packed(Part.HEAD, 0, head)
    is_plain = head.first_expiry == NEVER and not head.others
    name = name._replace(head_end=len(start), directory_end=len(start) + sum(map(len, entries)), is_plain=is_plain)
    return name, b"".join([start, *entries, *values, quantized, *vectors])


def size_of(record: Record) -> int:
    """Vectors count for less, since a `get` does not fetch them."""
    return len(record.entry.key) + (len(record.value[1]) if record.value else 0) + len(record.vectors) // 8


def _blocks(records: Iterable[Record]) -> Iterator[list[Record]]:
    """A large value gets a block of its own. Entries of one hash stay together, since a reader looks in one block."""
    block: list[Record] = []
    size, last = 0, None
    for record in records:
        hashed = key_hash(record.entry.key)
        if block and hashed != last and (len(block) >= _BLOCK_ENTRIES or size + size_of(record) > _BLOCK_BYTES):
            yield block
            block, size = [], 0
        block.append(record)
        size, last = size + size_of(record), hashed
    yield block
