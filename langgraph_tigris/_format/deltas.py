"""A value's bytes as a whole piece, or as a delta on an earlier value.

Decoders raise ValueError, and never allocate more than the size that they are told to expect.
"""

import struct
from collections.abc import Callable

import zstandard

Buffer = bytes | memoryview

_HEADER = struct.Struct(">IIII")
# Lengths and counts change at the front of a serialized container, so the long run is sought after it.
_LEAD = 256
_PROBE = 1024
_CONTEXT = 32 << 10
_LEVEL = 3


def compress(data: Buffer) -> bytes:
    return zstandard.ZstdCompressor(level=_LEVEL).compress(data)


def decompress(frame: Buffer, limit: int, dictionary: bytes = b"") -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(frame) <= limit:
            raise ValueError("its content is larger than it may be")
        return zstandard.ZstdDecompressor(dict_data=_raw(dictionary)).decompress(frame)
    except zstandard.ZstdError:
        raise ValueError("its content does not decompress") from None


def diff(base: bytes, value: bytes) -> bytes:
    view = memoryview(value)
    start = base.find(view[_LEAD : _LEAD + _PROBE]) if len(value) >= _LEAD + _PROBE else -1
    if start < 0:
        lead = start = length = 0
    else:
        lead = _LEAD
        most = min(len(base) - start, len(value) - lead)
        length = _longest(most, lambda low, high: base.startswith(view[lead + low : lead + high], start + low))
    most = min(len(base) - start, len(value) - lead) - length
    tail = _longest(
        most, lambda low, high: base.startswith(view[len(value) - high : len(value) - low], len(base) - high)
    )
    if tail < _PROBE:
        # Too short to be worth taking out of the dictionary.
        tail = 0
    fresh = b"".join((view[:lead], view[lead + length : len(value) - tail]))
    dictionary = _dictionary(base, lead, start + length, tail)
    # zstd's defaults index only the end of a large dictionary, so the tables are sized to it.
    tables = min(max(len(dictionary).bit_length(), 16), 24)
    parameters = zstandard.ZstdCompressionParameters(
        strategy=zstandard.STRATEGY_GREEDY,
        window_log=max((len(dictionary) + len(fresh)).bit_length(), 10),
        hash_log=tables,
        chain_log=tables,
        search_log=3,
        min_match=5,
    )
    compressor = zstandard.ZstdCompressor(dict_data=_raw(dictionary), compression_params=parameters)
    return _HEADER.pack(lead, start, length, tail) + compressor.compress(fresh)


def patch(base: bytes, delta: Buffer, size: int) -> bytes:
    if len(delta) < _HEADER.size:
        raise ValueError("its delta is cut short")
    lead, start, length, tail = _HEADER.unpack_from(delta)
    if start + length + tail > len(base):
        raise ValueError("its delta reaches outside its base")
    dictionary = _dictionary(base, lead, start + length, tail)
    fresh = memoryview(decompress(memoryview(delta)[_HEADER.size :], size - length - tail, dictionary))
    view = memoryview(base)
    return b"".join((fresh[:lead], view[start : start + length], fresh[lead:], view[len(base) - tail :]))


def _dictionary(base: bytes, lead: int, run_end: int, tail: int) -> bytes:
    return base[:lead] + base[max(0, run_end - _CONTEXT) : len(base) - tail]


def _raw(dictionary: bytes) -> zstandard.ZstdCompressionDict | None:
    if not dictionary:
        return None
    return zstandard.ZstdCompressionDict(dictionary, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _longest(most: int, same: Callable[[int, int], bool]) -> int:
    """Bisect for the length of a common run, comparing only the part that is still in doubt."""
    low, high = 0, most
    while low < high:
        middle = (low + high + 1) // 2
        if same(low, middle):
            low = middle
        else:
            high = middle - 1
    return low
