"""Finding a conversation by its words. There is no index of text, so each candidate's turns are read."""

import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from langgraph_tigris._conversations.turns import open_turns
from langgraph_tigris._errors import UNREADABLE, InvalidArgumentError
from langgraph_tigris._format import messages
from langgraph_tigris._format.plain import payload, plain
from langgraph_tigris._index.search import Matcher
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import gather
from langgraph_tigris._reports import ThreadSummary, Turn

_PUNCTUATION = "\"'.,;:!?"
# A phone types curly ones.
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def matcher(ctx: Context, query: str | None) -> Matcher | None:
    """None for an empty search box."""
    parsed = _Query(ctx, "" if query is None else query)
    return parsed.matches if parsed.words else None


@dataclass
class Found:
    """`cursor` says where to go on, and is None at the end."""

    threads: list[ThreadSummary] = field(default_factory=list)
    searched: int = 0
    unreadable: int = 0
    cursor: str | None = None


def search_a_stretch(
    page_after: Callable[[str | None], Op[list[ThreadSummary]]],
    matches: Matcher,
    cursor: str | None,
    limit: int,
    most: int,
) -> Op[Found]:
    """Stops at `limit` matches, or after about `most` threads, so that a rare word does not read the whole bucket."""
    found = Found(cursor=cursor)

    def is_a_match(summary: ThreadSummary) -> Op[bool | None]:
        with suppress(*UNREADABLE):
            return None if summary.status == "unreadable" else (yield from matches(summary))
        return None

    while found.searched < most:
        page = yield from page_after(found.cursor)
        if not page:
            found.cursor = None
            break
        for summary, verdict in zip(page, (yield from gather(map(is_a_match, page))), strict=True):
            if verdict and len(found.threads) == limit:
                return found
            found.threads += [summary] if verdict else []
            found.unreadable += verdict is None
            found.searched, found.cursor = found.searched + 1, summary.cursor
    return found


class _Query:
    """A thread matches if each word is somewhere in it, in any case, even as part of a longer word."""

    def __init__(self, ctx: Context, text: str) -> None:
        if not isinstance(text, str):
            raise InvalidArgumentError(f"query must be text, not {type(text).__name__}.")
        # What a search reads would push the running threads out of the cache.
        self._ctx = ctx.cold(0)
        self.words = {word for word in (each.strip(_PUNCTUATION) for each in _folded(text).split()) if word}

    def matches(self, summary: ThreadSummary) -> Op[bool]:
        lacking = _lacking(self.words, summary.metadata.get("title"))
        if lacking:
            reader = yield from open_turns(self._ctx, summary.thread_id)
            while lacking and (turns := (yield from reader.more())):
                for turn in turns:
                    lacking = _lacking(lacking, *_texts(turn))
        return not lacking


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT_QUOTES)


def _lacking(words: set[str], *texts: object) -> set[str]:
    text = _folded("\n".join(str(each) for each in texts if each))
    return {word for word in words if word not in text}


def _texts(turn: Turn) -> Iterator[object]:
    yield from (messages.said(message).words for message in turn.messages)
    yield turn.error
    yield from _leaves([payload(each) for each in turn.interrupts])
    if not turn.messages:
        # A graph with no messages keeps its words in other channels.
        yield from _leaves(plain([turn.input, [value for step in turn.steps for _, value in step.updates]]))


def _leaves(data: object) -> Iterator[object]:
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _leaves(each)
    else:
        yield data
