"""Which words some texts hold, and how often. SQLite's FTS5 splits, stems and indexes them, in memory only.

A query is split as any other text is, and its words are looked up one by one. It never meets FTS5's query syntax.
"""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

# Marks are part of a word, or Hindi would fall apart at each vowel. Symbols are there for the emoji.
_SCHEMA = """
pragma page_size = 1024;
pragma temp_store = memory;
create virtual table texts using fts5(
    text, content = '', tokenize = "porter unicode61 remove_diacritics 0 categories 'L* N* M* Co So'"
);
create virtual table occurrences using fts5vocab(texts, instance);
"""
# Accents, the optional vowels of Hebrew and Arabic, soft hyphens, and the marks that choose how an emoji is drawn.
_IGNORED = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0670\u00ad\ufe00-\ufe0f]")
# Unicode does not count a stroke as an accent.
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"})
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words. Korean joins particles to them.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3"
    "\U00020000-\U000323af]+"
)
_SYMBOL = re.compile("[\u00a9\u00ae\u00b0\u2190-\u2bff\U0001f000-\U0001faff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class WordIndex(NamedTuple):
    """It is plain bytes, so that threads can share it and the cache can weigh it."""

    database: bytes
    # The number of words in each text, by the text's number.
    lengths: dict[int, int]

    @classmethod
    def of(cls, texts: Iterable[tuple[int, str]]) -> "WordIndex":
        with closing(_indexed(texts)) as database:
            sizes = database.execute("select id, sz from texts_docsize")
            return cls(database.serialize(), {number: _varint(size) for number, size in sizes})

    def counts(self, words: Sequence[str]) -> dict[int, dict[str, int]]:
        """For each text that has any of the words, how often it has each."""
        counts: dict[int, dict[str, int]] = {}
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(self.database)
            for word in words:
                rows = database.execute("select doc, count(*) from occurrences where term = ? group by doc", [word])
                for number, count in rows:
                    counts.setdefault(number, {})[word] = count
        return counts


def words_of(query: str) -> list[str]:
    with closing(_indexed([(0, query)])) as database:
        # FTS5 cuts a very long word short, which can be in the middle of a character.
        database.text_factory = lambda word: word.decode(errors="ignore")
        return [word for (word,) in database.execute("select distinct term from occurrences")]


def _indexed(texts: Iterable[tuple[int, str]]) -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    database.executescript(_SCHEMA)
    with database:
        rows = ((number, _folded(text)) for number, text in texts)
        database.executemany("insert into texts (rowid, text) values (?, ?)", rows)
    return database


def _folded(text: str) -> str:
    """Without case and accents, and with spaces where FTS5 would not see that a word ends."""
    if text.isascii():
        return text
    # Symbols go first, since some of them decompose into letters.
    text = _SYMBOL.sub(r" \g<0> ", _SURROGATE.sub(" ", text).replace("™", " "))
    text = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    return _UNSPACED.sub(_singly_and_in_pairs, unicodedata.normalize("NFC", text).translate(_PLAIN_LETTERS))


def _singly_and_in_pairs(run: re.Match[str]) -> str:
    """Only a dictionary could tell where the words are. A text that has the query's word has all of its pairs."""
    characters = run[0]
    pairs = (characters[at : at + 2] for at in range(len(characters) - 1))
    return " ".join(["", *characters, *pairs, ""])


def _varint(data: bytes) -> int:
    """SQLite's form of a number: seven bits to a byte, highest first."""
    number = 0
    for byte in data:
        number = (number << 7) | (byte & 0x7F)
    return number
