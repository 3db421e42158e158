"""`export`: a JSON line for each turn and for each store item.

Every line has the same fields, and each field has one type. What the application chose the shape of is JSON text.
A reader such as DuckDB works out the columns from the first lines, and would fail at a later one that differs. It
also drops a column that was null in all of those, so a turn has "" for what it lacks.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.record import read_record
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, ThreadScan, list_thread
from langgraph_tigris._conversations.turns import TurnReader
from langgraph_tigris._errors import UNREADABLE, MissingObjectError, TigrisError
from langgraph_tigris._format import messages, names, thread_record
from langgraph_tigris._format.plain import payload, plain
from langgraph_tigris._index import lookup
from langgraph_tigris._io.context import USER_ID, Context, moment
from langgraph_tigris._io.requests import Emit, Op, Stream
from langgraph_tigris._io.waves import batches, both, gather
from langgraph_tigris._reports import Turn
from langgraph_tigris._store import export as store_export
from langgraph_tigris._store.listing import list_under

_FIELDS = (
    *("type", "thread_id", "started_at", "ended_at", "kind", "current", "input", "messages", "nodes", "updates"),
    *("interrupts", "error", "metadata", "thread_metadata", "before", "after", "namespace", "key", "value"),
)
# How many threads are read side by side, and how much they may store together.
_THREADS, _BYTES = 32, 16 << 20


class Export:
    def __init__(
        self, ctx: Context, user_id: object = None, since: datetime | None = None, until: datetime | None = None
    ) -> None:
        self.ctx = replace(ctx, codec=ctx.codec.opaque()).cold(0)
        self.user = None if user_id is None else lookup.tag_for(ctx, USER_ID, user_id)
        self.since, self.until = moment("since", since), moment("until", until)
        self.skipped: dict[str, str] = {}

    def threads(self) -> Stream[str]:
        if self.ctx.fallback:
            self.skipped["The fallback"] = "It may have threads that have yet to move over. Finish the migration."
        yield from self._threads()
        self._finish()

    def _threads(self) -> Stream[str]:
        if self.user is None:
            scan = ThreadScan(self.ctx)
            while listings := (yield from scan.batch(_THREADS)):
                yield from self._emit(listings)
            return
        tags = self.user, self.user.as_guest()
        owned, visited = yield from gather(lookup.indexed_threads(self.ctx, tag) for tag in tags)
        for thread_ids in batches(sorted(owned | visited), _THREADS):
            yield from self._emit((yield from gather((list_thread(self.ctx, each) for each in thread_ids), _THREADS)))

    def _emit(self, listings: list[ThreadListing]) -> Stream[str]:
        waiting = [listing for listing in listings if self._may_have_turns(listing)]
        while waiting:
            group, size = list[ThreadListing](), 0
            while waiting and size < _BYTES:
                group.append(waiting.pop(0))
                size += sum(meta.size for meta in group[-1].objects)
            readers = {each: TurnReader(self.ctx, each.thread_id, self._is_wanted_whole(each)) for each in group}
            starts = (both(self._more(*pair, is_first=True), self._metadata(pair[0])) for pair in readers.items())
            firsts = yield from gather(starts, _THREADS)
            for (listing, reader), (turns, metadata) in zip(readers.items(), firsts, strict=True):
                while turns:
                    wanted = (turn for turn in turns if self._is_wanted(listing, reader, turn))
                    yield from (Emit(_turn_line(turn, metadata)) for turn in wanted)
                    turns = yield from self._more(listing, reader)

    def _may_have_turns(self, listing: ThreadListing) -> bool:
        # A listing's times are the server's, and rounded.
        is_too_old = self.since and listing.last_activity + 3600 < self.since.timestamp()
        return listing.latest is not None and not is_too_old

    def _more(self, listing: ThreadListing, reader: TurnReader, is_first: bool = False) -> Op[list[Turn]]:
        try:
            if is_first:
                yield from reader.start(listing.namespaces[listing.root].checkpoints)
            return (yield from reader.more())
        except UNREADABLE as error:
            is_gone = isinstance(error, MissingObjectError) and not (yield from self._exists(listing.thread_id))
            if not is_gone:
                self.skipped[f"Thread {listing.thread_id!r}"] = str(error)
            return []

    def _metadata(self, listing: ThreadListing) -> Op[dict[str, Any]]:
        """A title often repeats what the thread's owner said, so a guest gets none."""
        if not self._is_wanted_whole(listing):
            return {}
        try:
            return thread_record.visible((yield from read_record(ObjectReader(self.ctx, listing.thread), listing.top)))
        except UNREADABLE as error:
            self.skipped[f"The metadata of thread {listing.thread_id!r}"] = str(error)
            return {}

    def _exists(self, thread_id: str) -> Op[bool]:
        return (yield from list_thread(self.ctx, thread_id)).latest is not None

    def _is_wanted(self, listing: ThreadListing, reader: TurnReader, turn: Turn) -> bool:
        if (self.since and turn.ended_at < self.since) or (self.until and turn.started_at >= self.until):
            return False
        if self.user is None or self._is_wanted_whole(listing):
            return True
        # Someone who approved a step, or who shares a thread, gets their own turns and no one else's.
        theirs = {self.user[:2]}
        # A turn that saved no checkpoint does not say who made it. It may be the owner's answer to a guest's run.
        if turn.after != turn.before:
            theirs.add(self.user.as_guest()[:2])
        return any(tag[:2] in theirs for tag in reader.tags_of(turn))

    def _is_wanted_whole(self, listing: ThreadListing) -> bool:
        # The id of an expired thread may have gone to someone else.
        owners = {tag.digest for tag in listing.tags if tag.field == USER_ID and tag.seq > listing.top.expired}
        return self.user is None or owners == {self.user.digest}

    def items(self, namespaces: Sequence[tuple[str, ...]]) -> Stream[str]:
        for prefix in namespaces:
            listings = (yield from list_under(self.ctx, prefix))[::-1]
            while listings:
                for exported in (yield from store_export.next_items(listings)):
                    yield from (Emit(line) for line in self._item_lines(exported))
        self._finish()

    def _item_lines(self, exported: store_export.Exported) -> list[str]:
        if isinstance(exported[1], Exception):
            self.skipped[f"Item {exported[0]!r}"] = str(exported[1])
            return []
        namespace, (entry, value, _) = exported
        line = _line(
            type="item",
            namespace=list(namespace),
            key=names.to_text(entry.key),
            value=_json(value and self.ctx.codec.loads(*value)),
            started_at=datetime.fromtimestamp(entry.created_at, UTC),
            ended_at=datetime.fromtimestamp(entry.updated_at, UTC),
        )
        return [line]

    def _finish(self) -> None:
        if self.skipped:
            some = " ".join(f"{name}: {why}" for name, why in list(self.skipped.items())[:5])
            raise TigrisError(f"The export is whole but for {len(self.skipped):,} that could not be read. {some}")


def _turn_line(turn: Turn, thread_metadata: dict[str, Any]) -> str:
    return _line(
        type="turn",
        thread_id=turn.thread_id,
        started_at=turn.started_at,
        ended_at=turn.ended_at,
        kind=turn.kind,
        current=turn.current,
        input="" if turn.input is None else _json(turn.input),
        messages=[_message(message) for message in turn.messages],
        nodes=turn.nodes,
        updates=[{"channel": name, "value": _json(value)} for step in turn.steps for name, value in step.updates],
        interrupts=[_json(payload(each)) for each in turn.interrupts],
        error=turn.error or "",
        metadata=_json(turn.metadata),
        thread_metadata=_json(thread_metadata),
        before=turn.before["configurable"]["checkpoint_id"] if turn.before else "",
        after=turn.after["configurable"]["checkpoint_id"],
        namespace=[],
        key="",
        value="",
    )


def _message(message: Any) -> dict[str, Any]:
    said, data = messages.said(message), plain(message)
    calls = [{"name": call.name, "args": _json(call.args), "id": call.id or ""} for call in said.tool_calls]
    # The text names an image or a file only by its type.
    content = data.get("content") if isinstance(data, dict) else None
    return {
        "role": said.role,
        "name": said.name or "",
        "text": said.text,
        "blocks": _json(content) if isinstance(content, list) else "",
        "tool_calls": calls,
        "tool_call_id": said.tool_call_id or "",
    }


def _json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False)


def _line(**fields: Any) -> str:
    text = json.dumps(dict.fromkeys(_FIELDS) | fields, ensure_ascii=False, default=datetime.isoformat)
    # An id may hold half of a surrogate pair, which no UTF-8 file can.
    return text.encode(errors="replace").decode() + "\n"
