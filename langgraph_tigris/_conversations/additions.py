"""Telling what a step added from what the thread had already."""

from collections import Counter, defaultdict
from typing import Any

from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._conversations.saved import Saved
from langgraph_tigris._format import beta, messages

# The first byte of a MessagePack list, and the length of the header that it begins.
_LIST_HEADERS = dict.fromkeys(range(0x90, 0xA0), 1) | {0xDC: 3, 0xDD: 5}


class Heard:
    """The messages of one line of descent. A subgraph, and many a client, sends all the earlier ones again."""

    def __init__(self) -> None:
        self._written_at: dict[int, set[str]] = defaultdict(set)
        # Where each message without an id was written. A reducer may give it one, as a later snapshot shows.
        self._nameless: dict[int, list[str]] = defaultdict(list)
        self._line: set[str] = set()
        self._at: Saved | None = None

    def move_to(self, saved: Saved) -> None:
        if saved.parent is not self._at:
            self._line = {each.id for each in saved.ancestry()}
        self._line.add(saved.id)
        self._at = saved

    def news(self, value: Any) -> list[Any]:
        """The messages in an update that are new or edited."""
        assert self._at is not None
        found, again = [], Counter[int]()
        for message in messages.members(value):
            said = messages.said(message)
            identity, words = hash((said.id, said.words)), hash((said.role, said.words))
            if said.role == messages.REMOVAL or (said.id and self._written_at[identity] & self._line):
                continue
            if beta.is_delta_snapshot(value) and again[words] < sum(at in self._line for at in self._nameless[words]):
                again[words] += 1
                continue
            if said.id:
                self._written_at[identity].add(self._at.id)
            else:
                self._nameless[words].append(self._at.id)
                again[words] += 1
            found.append(message)
        return found


def since_the_parent(reader: ObjectReader, saved: Saved, channel: str) -> Any:
    """A channel's value. Of a list that has only grown, just the new members, so that the rest is never decoded."""
    stored, namespace = saved.manifest.values[channel], saved.objects.namespace
    earlier = saved.parent.manifest.values.get(channel) if saved.parent else None
    before = reader.decode(namespace, channel, earlier) if earlier else b""
    now = reader.decode(namespace, channel, stored)
    if earlier and earlier.type == stored.type == "msgpack" and {before[0], now[0]} <= _LIST_HEADERS.keys():
        (had, old), (has, new) = _split(before), _split(now)
        if new.startswith(old):
            now = b"\xdd" + (has - had).to_bytes(4) + new[len(old) :]
    return reader.ctx.codec.loads(stored.type, now)


def _split(packed: bytes) -> tuple[int, bytes]:
    """A list's length, and the bytes of its members."""
    size = _LIST_HEADERS[packed[0]]
    return packed[0] & 0x0F if size == 1 else int.from_bytes(packed[1:size]), packed[size:]
