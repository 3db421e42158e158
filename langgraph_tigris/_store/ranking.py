"""The items of a namespace that are nearest to a query, with exact scores.

A namespace whose vectors fit in the cache is scored as it is. A larger one is scored on its quantized copy, a quarter
of the size. That gives each item a lowest and a highest possible score, so the few that could be among the best are
known for certain, and only their exact vectors are fetched.
"""

import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from langgraph_tigris._errors import ConfigurationError, damaged
from langgraph_tigris._format import names
from langgraph_tigris._format.packs import Part
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import gather
from langgraph_tigris._store import distances
from langgraph_tigris._store.distances import FLOAT32, Floats, Quantized
from langgraph_tigris._store.listing import WIDTH, Version
from langgraph_tigris._store.pack import Pack
from langgraph_tigris._store.vectors import Index


class _Rows(NamedTuple):
    """A pack's vectors of the index's length."""

    matrix: Floats | Quantized
    squares: Floats
    # For each row, the position of its entry.
    owners: NDArray[numpy.int32]
    # The positions of the entries that another model embedded.
    misfits: list[int]


class Ranking:
    def __init__(self, index: Index, query: bytes, packs: list[Pack]) -> None:
        self._index, self._query = index, numpy.frombuffer(query, FLOAT32)
        sizes = {pack: (at := pack.layout.offsets[Part.VECTORS])[-1] - at[0] for pack in packs}
        self._packs = [pack for pack in packs if sizes[pack]]
        self._fits = sum(sizes.values()) <= max(pack.ctx.cache.limit for pack in packs) // 2
        self._rows: dict[Pack, _Rows] = {}
        self._scores: dict[bytes, float] = {}

    def fetch(self) -> Op[None]:
        rows = yield from gather(map(self._fetch, self._packs), WIDTH)
        self._rows = dict(zip(self._packs, rows, strict=True))

    def _fetch(self, pack: Pack) -> Op[_Rows]:
        dims = self._index.dims
        is_rough = not self._fits and pack.head.quantized_size > 0 and pack.head.dims == dims
        rows: _Rows | None = pack.ctx.cache.get(key := f"{pack.key} rows {dims} {is_rough}")
        if rows is None:
            sections = [(Part.QUANTIZED, 0)] if is_rough else pack.sections(Part.VECTORS)
            yield from pack.fetch(sections, cache=False)
            entries = pack.directory.entries
            misfits = [at for at, entry in enumerate(entries) if entry.vectors and entry.dims != dims]
            counts = [entry.vectors if entry.dims == dims else 0 for entry in entries]
            if misfits:
                data = b"".join(pack.vectors(at) for at, count in enumerate(counts) if count)
            else:
                data = b"".join(map(pack.raw, sections))
            if len(data) != sum(counts) * (distances.quantized_row_bytes(dims) if is_rough else 4 * dims):
                raise damaged(pack.key, "it has other vectors than its entries name")
            owners = numpy.repeat(numpy.arange(len(entries), dtype=numpy.int32), counts)
            if is_rough:
                quantized = Quantized.parse(data, dims)
                rows = _Rows(quantized, quantized.squares, owners, misfits)
            else:
                matrix = numpy.frombuffer(data, FLOAT32).reshape(-1, dims)
                rows = _Rows(matrix, distances.squared_lengths(matrix), owners, misfits)
            pack.ctx.cache.set(key, rows, len(data) + 8 * len(owners) + 40 * len(misfits))
        return rows

    def candidates(self, wanted: Callable[[Pack, int], Version | None], count: int) -> list[Version]:
        """Every wanted item that could be among the `count` nearest."""
        self._refuse_misfits(wanted)
        if not self._rows:
            return []
        bounds = [self._bounds(rows) for rows in self._rows.values()]
        lowest, highest = (numpy.concatenate(each) for each in zip(*bounds, strict=True))
        owners = numpy.concatenate([rows.owners for rows in self._rows.values()])
        numbers = numpy.repeat(numpy.arange(len(bounds)), [len(rows.owners) for rows in self._rows.values()])
        candidates: list[Version] = []
        assured: list[float] = []
        seen = set()
        for row in numpy.argsort(-highest):
            if len(assured) == count and highest[row] < assured[0]:
                break
            if (place := (self._packs[numbers[row]], int(owners[row]))) in seen:
                continue
            seen.add(place)
            if version := wanted(*place):
                candidates.append(version)
                self._scores[version.entry.key] = float(highest[row])
                (heapq.heappushpop if len(assured) == count else heapq.heappush)(assured, float(lowest[row]))
        return candidates

    def inexact(self, candidates: Iterable[Version]) -> list[Version]:
        return [version for version in candidates if isinstance(self._rows[version.pack].matrix, Quantized)]

    def scored(self, candidates: list[Version]) -> list[tuple[float, Version]]:
        """Once the vectors of the `inexact` ones are fetched. An item with several vectors scores as its nearest."""
        for entry, pack, position in self.inexact(candidates):
            matrix = numpy.frombuffer(pack.vectors(position), FLOAT32).reshape(-1, entry.dims)
            scores = self._index.distance.exact(matrix, self._query, distances.squared_lengths(matrix))
            self._scores[entry.key] = float(scores.max())
        return [(self._scores[version.entry.key], version) for version in candidates]

    def _bounds(self, rows: _Rows) -> tuple[Floats, Floats]:
        distance, query = self._index.distance, self._query
        if isinstance(rows.matrix, Quantized):
            lowest, highest = rows.matrix.dots(query)
            return distance.of_dots(lowest, query, rows.squares), distance.of_dots(highest, query, rows.squares)
        scores = distance.exact(rows.matrix, query, rows.squares)
        return scores, scores

    def _refuse_misfits(self, wanted: Callable[[Pack, int], Version | None]) -> None:
        misfits = (wanted(pack, position) for pack, rows in self._rows.items() for position in rows.misfits)
        for entry, *_ in filter(None, misfits):
            raise ConfigurationError(
                f"Item {names.to_text(entry.key)!r} was embedded with {entry.dims} dimensions, and index= has "
                f"{self._index.dims}. Go back to that model, or put the items again to embed them with this one."
            )
