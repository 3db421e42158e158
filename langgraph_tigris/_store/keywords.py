"""Ranking items by the words of a query, with BM25, for a store that has no embedding model.

A pack never changes, so its words are indexed once and cached. FTS5's own `bm25()` sees one index at a time, and would
count deleted items too. So the score is worked out here, from the live items of all the namespaces that are searched.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from math import log
from typing import Any, NamedTuple

from langgraph_tigris._errors import UNREADABLE
from langgraph_tigris._format.packs import PUT, Part
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import gather
from langgraph_tigris._store import texts, words
from langgraph_tigris._store.listing import ItemListing, Version
from langgraph_tigris._store.pack import Pack, recency
from langgraph_tigris._store.words import WordIndex

# BM25's usual constants: how soon a repeated word stops counting, and how much a long text is marked down.
_K1, _B = 1.2, 0.75
# A pack is indexed in slices of about this size, so that its values are never all in memory.
_SLICE_BLOCKS, _SLICE_BYTES = 128, 512 << 10


class _Match(NamedTuple):
    version: Version
    length: int
    counts: dict[str, int]


class Matches(NamedTuple):
    """Of one listing of a namespace."""

    listing: ItemListing
    found: list[_Match]
    # How many live items it has, and how many words those have in all.
    items: int
    length: int


class _Slice(NamedTuple):
    """What is kept of some blocks of a pack. Its texts are numbered by their entries' positions."""

    words: WordIndex
    unreadable: dict[int, Exception]


class Keywords:
    """One search. Every namespace is `add`ed before any is `ranked`, since a word weighs by how rare it is in all."""

    def __init__(self, query: str, now: float, load: Callable[[Pack, int], dict[str, Any]]) -> None:
        self._words, self._now, self._load = words.words_of(query), now, load
        self._added: dict[str, Matches] = {}
        self._items = self._length = 0
        self._items_with = Counter[str]()

    def add(self, listing: ItemListing) -> Op[None]:
        matches = self._added[listing.folder] = yield from self._match(listing)
        self._items += matches.items
        self._length += matches.length
        self._items_with.update(word for match in matches.found for word in match.counts)

    def ranked(self, listing: ItemListing) -> Op[list[tuple[float, Version]]]:
        """The live items that have any of the words, best first."""
        matches = self._added.pop(listing.folder, None)
        if matches is None or matches.listing is not listing:
            # A merge took an object, so the namespace was listed again.
            matches = yield from self._match(listing)
        scored = [(self._score(match), match.version) for match in matches.found]
        return sorted(scored, key=lambda pair: (pair[0], recency(pair[1].entry)), reverse=True)

    def _score(self, match: _Match) -> float:
        relative_length = match.length * self._items / self._length if self._length else 1
        damping, score = _K1 * (1 - _B + _B * relative_length), 0.0
        for word, count in match.counts.items():
            having = self._items_with[word]
            # With the 1, a word that most items have still counts a little. In a small namespace that is any word.
            rarity = log(1 + (self._items - having + 0.5) / (having + 0.5))
            score += rarity * count * (_K1 + 1) / (count + damping)
        return score

    def _match(self, listing: ItemListing) -> Op[Matches]:
        live = {(version.pack, version.position): version for version in listing.all_live(self._now)}
        found: list[_Match] = []
        lengths: list[int] = []

        def look_in(pack: Pack, blocks: range) -> Op[None]:
            index, unreadable = yield from self._slice(pack, blocks)
            for position, error in unreadable.items():
                if (pack, position) in live:
                    raise error
            lengths.extend(length for position, length in index.lengths.items() if (pack, position) in live)
            for position, counts in index.counts(self._words).items():
                if version := live.get((pack, position)):
                    found.append(_Match(version, index.lengths[position], counts))

        yield from gather(look_in(pack, blocks) for pack in listing.packs for blocks in _slices(pack))
        return Matches(listing, found, len(lengths), sum(lengths))

    def _slice(self, pack: Pack, blocks: range) -> Op[_Slice]:
        key = f"{pack.key} words {blocks.start}"
        cached: _Slice | None = pack.ctx.cache.get(key)
        if cached:
            return cached
        sections = [(Part.VALUES, number) for number in blocks]
        unreadable: dict[int, Exception] = {}
        yield from pack.fetch(sections, cache=False)

        def numbered_texts() -> Iterator[tuple[int, str]]:
            starts = pack.layout.first_positions
            for position in range(starts[blocks.start], starts[blocks.stop]):
                try:
                    if pack.directory.entries[position].kind == PUT:
                        yield position, texts.whole_text(self._load(pack, position))
                except UNREADABLE as error:
                    unreadable[position] = error

        made = _Slice(WordIndex.of(numbered_texts()), unreadable)
        pack.release(sections)
        if not unreadable:
            pack.ctx.cache.set(key, made, len(made.words.database) + 100 * len(made.words.lengths))
        return made


def _slices(pack: Pack) -> Iterator[range]:
    start = size = 0
    for end, block in enumerate(pack.head.blocks, 1):
        size += block.values_size
        if size >= _SLICE_BYTES or end - start == _SLICE_BLOCKS or end == len(pack.head.blocks):
            yield range(start, end)
            start, size = end, 0
