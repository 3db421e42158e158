"""`search_threads`. The entries say where to look, and each thread is then read to check them.

A thread's *place* in the order is the name of its newest entry, which is right to a minute. Pages are cut by place, so
that no thread falls between two of them, and each page is then sorted by the true times.
"""

import base64
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple, get_args

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.cursor import Finder
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.load import reading
from langgraph_tigris._checkpoints.reader import ObjectReader
from langgraph_tigris._checkpoints.thread_listing import list_thread
from langgraph_tigris._errors import UNREADABLE, InvalidArgumentError
from langgraph_tigris._format import activity, keys, names, seqs
from langgraph_tigris._format.activity import Entry
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._index import lookup, recent, status, stragglers, summary, verdict
from langgraph_tigris._index.candidates import Candidates, Entries, Scan
from langgraph_tigris._io.context import RUN_ID, Context, many, moment
from langgraph_tigris._io.requests import PAGE, Emit, Head, Op, Stream
from langgraph_tigris._io.skips import log_skipped
from langgraph_tigris._io.waves import WAVE, batches, both, gather, one
from langgraph_tigris._locks import tickets
from langgraph_tigris._locks.tickets import Tickets, Top
from langgraph_tigris._reports import Status, ThreadInfo, ThreadSummary

Before = ThreadSummary | str | datetime | None
Matcher = Callable[[ThreadSummary], Op[bool]]
MOST = 1000
# How many threads a matcher reads side by side. Each holds what it stores in memory.
_MATCHING = 16
_STOPPED = (activity.INTERRUPTED, activity.ERROR)
# No list has these. The tickets say where to look.
_BY_TICKET = ("busy", "unfinished")


class Position(NamedTuple):
    """Where a page starts: after that place, and without the later threads that the last page has shown."""

    after: str = ""
    shown: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(" ".join([self.after, *sorted(self.shown)]).encode()).decode().rstrip("=")

    @classmethod
    def of(cls, before: Before) -> "Position":
        if before is None:
            return cls()
        if isinstance(before, datetime):
            return cls(activity.entry_name(seqs.at(before.timestamp()), "")[: seqs.LENGTH] + keys.END)
        try:
            text = before.cursor if isinstance(before, ThreadSummary) else before
            after, *shown = base64.urlsafe_b64decode(text + "==").decode().split(" ")
            if re.fullmatch(rf"(?:{keys.SEQ}[!-~]{{1,600}})?", after) and (after or shown):
                return cls(after, frozenset(shown))
        except (TypeError, ValueError):
            pass
        raise InvalidArgumentError("before takes a summary from an earlier page, that summary's cursor, or a datetime.")


def _short(thread_id: str) -> str:
    return names.digest(thread_id)[:12]


class ThreadSearch:
    def __init__(
        self,
        ctx: Context,
        metadata: Mapping[str, object] | None,
        wanted_status: Status | None,
        limit: int,
        before: Before,
        channels: Sequence[str] | None,
        thread_ids: Sequence[str] | None = None,
        ours: Collection[str] = (),
        ever: bool = False,
        since: datetime | None = None,
        matches: Matcher | None = None,
    ) -> None:
        """For `ours`, see `Tickets.is_busy`. `matches` reads a thread that has passed all the other tests."""
        if not isinstance(metadata or {}, Mapping):
            raise InvalidArgumentError(f"metadata must be a dict, not {type(metadata).__name__}.")
        if wanted_status not in (None, *get_args(Status)):
            raise InvalidArgumentError(f"status must be one of {', '.join(get_args(Status))}.")
        if not (isinstance(limit, int) and 0 <= limit <= MOST):
            raise InvalidArgumentError(f"limit must be a whole number from 0 to {MOST:,}. Page on with before=.")
        self.ctx, self.status, self.limit, self.ever = ctx, wanted_status, limit, ever
        self.tags = [lookup.tag_for(ctx, *pair) for pair in (metadata or {}).items()]
        self.channels = many("values", channels or ())
        self.start, self.until = Position.of(before), before.astimezone(UTC) if isinstance(before, datetime) else None
        self.since, self.matches = moment("since", since), matches
        # The place of the oldest entry that a thread of that time can have.
        oldest = self.since and seqs.at(self.since.timestamp() - 2 * recent.ENTRY_SECONDS)
        self.end = activity.entry_name(oldest, "") if oldest else keys.END
        self.is_past_the_end = False
        self.list = wanted_status if wanted_status in _STOPPED else activity.WRITTEN
        values = [activity.value_hash(*tag[:2]) for tag in self.tags]
        self.folders = [activity.folder(ctx.keys, self.list, value) for value in values or [activity.ALL]]
        self.candidates = Candidates()
        self.tickets: dict[str, Tickets] = {}
        self.ours = ours
        # The only threads that can match, if that is known.
        self.only = None if thread_ids is None else set(many("thread_ids", thread_ids))
        # Some candidates are named by us, and have no entry that gives their place.
        self.names_threads = False
        # Threads that probably have another status, so that we start on others beside them.
        self.unlikely: set[str] = set()
        self.looked_at: set[str] = set()
        # The matches by their places, and the place up to which all are known.
        self.rows: dict[str, ThreadSummary] = {}
        self.reached = ""

    def run(self) -> Op[list[ThreadSummary]]:
        if not self.limit:
            return []
        yield from self._start()
        while (lacking := self._lacking()) > 0 and (yield from self._more()):
            first = []
            # Few threads have the words, so it pays to read more than we lack.
            lacking = _MATCHING if self.matches else lacking
            while lacking and (entry := self._next()):
                first.append(entry)
                lacking -= entry.thread_id not in self.unlikely
            yield from gather(map(self._read_until_a_match, first), WAVE)
        if isinstance(self.candidates, Entries):
            moved = yield from self.candidates.again(self.end if lacking > 0 else self.reached)
            self.candidates.ahead.clear()
            self.candidates.ahead.extend(moved)
            yield from gather(map(self._read, iter(self._next, None)), _MATCHING if self.matches else WAVE)
        return self._page()

    def _start(self) -> Op[None]:
        ctx, entries = self.ctx, Entries(self.ctx, self.folders, self.start.after, 4 * self.limit + 20)
        stopped = [
            Entries(ctx, [activity.folder(ctx.keys, each, self.folders[0].split("/")[-2])], "", PAGE)
            for each in (_STOPPED if self.status == "idle" else ())
        ]
        is_named = self.only is not None
        (is_indexed, self.tickets), _ = yield from both(
            both(ctx.view.has_entries(ctx), tickets.by_thread(ctx)),
            gather(each.start() for each in (() if is_named else (entries, *stopped))),
        )
        self.unlikely = {entry.thread_id for each in stopped for entry in each.ahead}
        maybe_busy = {thread_id for thread_id, found in self.tickets.items() if found.is_busy(None, self.ours)}
        if self.status in _BY_TICKET:
            maybe_cut_off = {thread_id for thread_id, found in self.tickets.items() if found.may_be_cut_off}
            suspects = maybe_busy if self.status == "busy" else maybe_cut_off
            self.only = suspects if self.only is None else suspects & self.only
        elif self.status:
            self.unlikely |= maybe_busy
        needs_a_scan = not is_indexed or self.ever or any(tag.field == RUN_ID for tag in self.tags)
        if needs_a_scan and (self.tags or self.only is None):
            self.candidates = scan = Scan()
            yield from scan.run(ctx, self.tags, self.start.after)
        elif self.only is not None and (needs_a_scan or not entries.pager.done):
            # A thread that the first page lacks may be far down the list, so it is quicker to read it.
            last = entries.ahead[-1].name if entries.ahead else self.start.after
            self.candidates.ahead.extend([*entries.ahead, *(Entry(last, each) for each in sorted(self.only))])
            self.names_threads = True
        else:
            self.candidates = entries

    def _more(self) -> Op[bool]:
        return not self.is_past_the_end and (yield from self.candidates.more())

    def _lacking(self) -> int:
        return self.limit - sum(place <= self.reached for place in self.rows)

    def _next(self) -> Entry | None:
        while self.candidates.ahead:
            entry = self.candidates.ahead.popleft()
            self.reached, thread_id = max(self.reached, entry.name), entry.thread_id
            self.is_past_the_end = entry.name > self.end and not self.names_threads
            may_match = (self.only is None or thread_id in self.only) and not self.is_past_the_end
            if may_match and thread_id not in self.looked_at and _short(thread_id) not in self.start.shown:
                self.looked_at.add(thread_id)
                return entry
        return None

    def _read_until_a_match(self, first: Entry) -> Op[None]:
        """Most stale entries show as such in the thread's listing, so the next candidate is only a trip behind."""
        entry: Entry | None = first
        while entry and not (yield from self._read(entry)) and first.thread_id not in self.unlikely:
            entry = None if self.matches and self._lacking() <= 0 else self._next()

    def _read(self, entry: Entry) -> Op[bool]:
        finder = Finder(self.ctx, NamespaceRef.of(self.ctx, entry.thread_id, ""))
        try:
            row = yield from reading(finder, None, self._row)
        except UNREADABLE as error:
            log_skipped({entry.thread_id: str(error)})
            time = activity.entry_time(self._own_entry(entry, finder))
            row = None if self.status else summary.unreadable(entry.thread_id, time)
        if row is None or (self.until and row.updated_at >= self.until) or (self.since and row.updated_at < self.since):
            return False
        place = self._own_entry(entry, finder)
        if not isinstance(self.candidates, Scan):
            seqs = [each.seq for each in finder.listing.activity if each.status == self.list]
            place = activity.entry_name(max(seqs), entry.thread_id) if seqs else place
        if place <= self.start.after:
            # It was on an earlier page, unless a crash has left its newest activity without that entry.
            if self.names_threads or (yield from one(Head(self.folders[0] + place))):
                return False
            place = entry.name
        if self.matches and not (yield from self._is_a_match(self.matches, row)):
            return False
        self.rows[place] = row
        return True

    def _is_a_match(self, matches: Matcher, row: ThreadSummary) -> Op[bool]:
        try:
            return row.status != "unreadable" and (yield from matches(row))
        except UNREADABLE as error:
            log_skipped({row.thread_id: str(error)})
            return False

    def _own_entry(self, entry: Entry, finder: Finder) -> str:
        latest = finder.listing.latest if self.names_threads else None
        return activity.entry_name(latest.manifest.seq, entry.thread_id) if latest else entry.name

    def _row(self, checkpoint: CheckpointObjects) -> Op[ThreadSummary | None]:
        found = self.tickets.get(checkpoint.namespace.thread_id, Tickets([], 0))
        if self._surely_has_another_status(checkpoint, found):
            return None
        reader, thread_id = ObjectReader(self.ctx, checkpoint.namespace.thread), checkpoint.namespace.thread_id
        checkpoint = yield from stragglers.true_latest(reader, checkpoint)
        row = yield from summary.summarize(reader, checkpoint, found, self.ours)
        earlier = recent.earlier_values(checkpoint.listing.activity)
        if isinstance(self.candidates, Scan):
            last_activity, earlier = self.candidates.threads[thread_id]
            if not checkpoint.listing.activity:
                time = status.entry_time(last_activity, row.updated_at.timestamp())
                row = replace(row, updated_at=datetime.fromtimestamp(time, UTC))
        tags = [tag for tag in map(Tag.parse, reader.manifest(checkpoint).tags) if tag]
        values = yield from summary.indexed_values(reader, checkpoint, tags, earlier)
        if self.status not in (None, row.status) or not self._has_the_values(tags, values):
            return None
        row = yield from summary.completed(row, reader, checkpoint)
        return replace(row, values=(yield from summary.channel_values(reader, checkpoint, self.channels)))

    def _has_the_values(self, tags: list[Tag], values: set[str]) -> bool:
        values |= {activity.value_hash(*tag[:2]) for tag in tags if tag.field == RUN_ID}
        return self.ever or values.issuperset(activity.value_hash(*tag[:2]) for tag in self.tags)

    def _surely_has_another_status(self, checkpoint: CheckpointObjects, found: Tickets) -> bool:
        """From the listings alone. An interrupt's or an error's activity most often has the seq of its write."""
        top = Top(checkpoint.listing, checkpoint, 0)
        if found.is_busy(top, self.ours):
            # Unless this is a straggler, above the manifest that has released the ticket.
            return False
        if self.status == "busy":
            return True
        if self.status == "unfinished":
            return not found.cut_off(top) or verdict.is_entered_as_paused(checkpoint)
        stops = [each for each in checkpoint.listing.activity if each.status in _STOPPED]
        if any(each.checkpoint != activity.checkpoint_hash(checkpoint.checkpoint_id) for each in stops):
            # This may be a straggler, above the checkpoint at which the thread has stopped.
            return False
        if not checkpoint.pending:
            is_stale = isinstance(self.candidates, Entries) and not verdict.is_entered_as_paused(checkpoint)
            return self.status == "error" or (self.status == "interrupted" and is_stale)
        return self.status == "idle" and checkpoint.pending[-1].seq in {each.seq for each in stops}

    def _page(self) -> list[ThreadSummary]:
        places = sorted(self.rows)[: self.limit]
        after, shown, page = self.start.after, set(self.start.shown), []
        waiting = places[::-1]
        for place in sorted(places, key=lambda each: self.rows[each].updated_at, reverse=True):
            shown.add(_short(self.rows[place].thread_id))
            while waiting and (short := _short(self.rows[waiting[-1]].thread_id)) in shown:
                after = waiting.pop()
                shown.remove(short)
            page.append(replace(self.rows[place], cursor=str(Position(after, frozenset(shown)))))
        return page


def with_sizes(
    ctx: Context,
    where: Mapping[str, object],
    wanted: Status | None,
    limit: int | None,
    channels: Sequence[str] | None,
    since: datetime | None,
    matches: Matcher | None,
) -> Stream[tuple[ThreadSummary, ThreadInfo]]:
    """For the command, page after page. As with `threads()`, a thread matches a value that it has ever had."""
    before, left = None, float("inf") if limit is None else limit
    while True:
        size = int(min(left, MOST))
        search = ThreadSearch(
            ctx, where, wanted, size, before, channels, ever=bool(where), since=since, matches=matches
        )
        page = yield from search.run()
        for batch in batches(page, 64):
            listings = yield from gather((list_thread(ctx, row.thread_id) for row in batch), 64)
            yield from (Emit((row, lookup.info_of(listing))) for row, listing in zip(batch, listings, strict=True))
        if len(page) < MOST:
            return
        before, left = page[-1], left - len(page)
