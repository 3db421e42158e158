"""One bounded share of the garbage collection that writers do in the background.

Its process may freeze for hours at any request. So it deletes only what stays dead, and unlike a sweep it leaves
alone an open draft, which may yet commit, and a claim on a thread as it stands, which the next run takes again.
"""

import random
from dataclasses import dataclass
from functools import partial

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._format import activity, keys, pack_keys, seqs
from langgraph_tigris._format.limits import DEADLINE_SECONDS, GRACE_SECONDS
from langgraph_tigris._index.spent import spent_tickets
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.notes import CACHE, DAY, ITEMS, SCAN, THREADS, Note
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Head, ObjectMeta, Op, Put
from langgraph_tigris._io.skips import Skips, log_skipped
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import delete, gather, narrowed, one
from langgraph_tigris._locks import tickets
from langgraph_tigris._locks.tickets import CLAIM, Tickets
from langgraph_tigris._retention.chores import Chore, take_a_turn
from langgraph_tigris._retention.expiry import Expiry
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._retention.sweep import behind_a_fence
from langgraph_tigris._store import node_cache
from langgraph_tigris._store import sweep as store_sweep

# The notes, idle threads or threads with tickets that one share takes.
SHARE = 100
# Requests at a time, so that turns still find free connections.
_WIDTH = 4
_SCAN_PAGES = 10
# It has a cache of its own, so that it pushes out nothing that a turn needs.
_CACHE_BYTES = 16 << 20


@dataclass
class Upkeep:
    ctx: Context
    area: str
    # The `ttl=` of a saver: the seconds after which an idle thread expires.
    idle: float | None = None
    spare_interrupted: bool = False

    def __post_init__(self) -> None:
        self.ctx, self._skips = self.ctx.cold(_CACHE_BYTES), Skips()
        # The server's time.
        self._now = 0.0

    def run(self) -> Op[bool]:
        """Gives whether more is overdue. If nothing is, it costs one LIST."""
        return narrowed(self._run(), _WIDTH)

    def _run(self) -> Op[bool]:
        pager = Pager(folder := notes.folder(self.ctx, self.area), limit=2 * SHARE)
        listed = [meta.key for meta in (yield from pager.next())]
        self._now, is_behind = pager.now, False
        for chore in self._chores(listed):
            is_behind |= yield from take_a_turn(chore, folder, listed, self._now)
        log_skipped(self._skips.reasons)
        self._skips.finish()
        return is_behind

    def _chores(self, listed: list[str]) -> list[Chore]:
        parsed = (notes.parse(self.ctx, self.area, key) for key in listed)
        overdue = [note for note in parsed if note and note.time <= self._now]
        chores = [Chore("notes", partial(self._notes, overdue))] if overdue else []
        if self.idle is not None:
            name = f"idle-{self.idle:.0f}" + ("-sparing" if self.spare_interrupted else "")
            # Each pass reads again the threads that it must spare, so a long TTL gets few passes.
            chores.append(Chore(name, self._idle_threads, min(self.idle / 20, DAY / 4)))
        if self.area == THREADS and self.ctx.leases.linger_seconds:
            chores.append(Chore("tickets", self._tickets, GRACE_SECONDS))
        return chores

    # Notes

    def _notes(self, overdue: list[Note], _: str) -> Op[str | None]:
        # A merge holds its namespace in memory.
        width = 1 if self.area == ITEMS else _WIDTH
        share = overdue[:SHARE]
        have_more = yield from gather(map(self._note, share), width)
        # A new note lies in the future, so none takes the key of one of these.
        yield from delete(note.key(self.ctx) for note in share)
        self._skips.finish()
        return "" if len(overdue) > SHARE or any(have_more) else None

    def _note(self, note: Note) -> Op[bool]:
        """Act on it, and leave the note that takes its place. Gives whether that one is overdue too."""
        subject = note.subject(self.ctx)
        following = yield from self._skips.attempt(subject, self._scan(note) if note.kind == SCAN else self._look(note))
        if subject in self._skips.reasons:
            # Out of the way of the others.
            following = note._replace(time=notes.time_in(self._now, GRACE_SECONDS))
        if following is None:
            return False
        yield [Put(key := following.key(self.ctx))]
        # 1. We look. 2. An erasure takes the subject and its notes. 3. Our note lands, and names it again.
        if following.name and (note.kind == SCAN or not (yield from one(Head(note.key(self.ctx))))):
            left = yield from Pager(following.subject(self.ctx)).next()
            if all(map(self._is_a_remnant, left)):
                yield from notes.leave_nameless(self.ctx, self.area, self._remnant_seconds)
                yield from delete([key])
                yield from purge_keys(key, [key])
        return following.time <= self._now

    def _look(self, note: Note) -> Op[Note | None]:
        seconds = yield from self._tidy(note.subject(self.ctx))
        return None if seconds is None else note._replace(time=notes.time_in(self._now, seconds))

    def _tidy(self, subject: str) -> Op[float | None]:
        """Gives the seconds after which it will have more garbage, if it will."""
        if self.area == ITEMS:
            return (yield from store_sweep.tidy_folder(self.ctx, subject))
        if self.area == CACHE:
            yield from node_cache.drop_if_expired(self.ctx, subject)
            return None
        thread_id = self.ctx.keys.thread_id(subject)
        if thread_id is None:
            return None
        return (yield from self._collect((yield from list_thread(self.ctx, thread_id))))

    def _collect(self, listing: ThreadListing) -> Op[float | None]:
        removal = Removal(self.ctx, GRACE_SECONDS)
        if listing.fences.fence:
            listing = yield from behind_a_fence(removal, listing, abandoned=[])
        yield from removal.in_threads([(listing.thread_id, removal.find_garbage(listing))])
        self._skips.reasons.update((listing.thread, why) for why in removal.report.skipped.values())
        removal.skips.finish()
        has_young_fence = any(not listing.older(meta, GRACE_SECONDS) for meta in listing.fences.markers.values())
        return GRACE_SECONDS if removal.report.waiting or has_young_fence else None

    # What erasures left

    @property
    def _remnant_seconds(self) -> float:
        return store_sweep.EMPTY_SECONDS if self.area == ITEMS else GRACE_SECONDS

    def _is_a_remnant(self, meta: ObjectMeta) -> bool:
        return not meta.size if self.area == ITEMS else keys.is_fence(meta.key)

    def _subject_of(self, meta: ObjectMeta) -> str | None:
        if self.area == ITEMS:
            split = pack_keys.split(meta.key)
            return split[0] if split else None
        thread_id = self.ctx.keys.thread_id(meta.key)
        return None if thread_id is None else self.ctx.keys.thread(thread_id)

    def _scan(self, note: Note) -> Op[Note | None]:
        start, reached = self.ctx.keys.prefix + self.area, None
        pager = Pager(start, note.subject(self.ctx) + keys.END if note.name else "")
        while page := (yield from pager.next()):
            old = (meta for meta in page if pager.now - meta.modified >= self._remnant_seconds)
            for subject in sorted(set(filter(None, map(self._subject_of, filter(self._is_a_remnant, old))))):
                yield from self._skips.attempt(subject, self._tidy(subject))
            # Where we stop goes into a note, so it must be no erased name.
            others = (meta for meta in reversed(page) if not self._is_a_remnant(meta))
            reached = next(filter(None, map(self._subject_of, others)), reached)
            if reached and pager.pages >= _SCAN_PAGES and not pager.done:
                return note._replace(name=reached.removeprefix(start))
        return None

    # Idle threads, which need no notes, since recent/ has them in order of time

    def _idle_threads(self, cursor: str) -> Op[str | None]:
        assert self.idle is not None
        pager = _idle_entries(self.ctx, self._now - self.idle, cursor, SHARE)
        page = yield from pager.next()
        entries = [entry for meta in page if (entry := activity.parse_entry(self.ctx.keys, meta.key))]
        thread_ids = dict.fromkeys(entry.thread_id for entry in entries)
        yield from gather((self._skips.attempt(each, self._expire(each)) for each in thread_ids), _WIDTH)
        if pager.done or not entries:
            return None
        # The time alone, since a turn's key must name no thread.
        return entries[-1].name[: seqs.LENGTH]

    def _expire(self, thread_id: str) -> Op[None]:
        listing = yield from list_thread(self.ctx, thread_id)
        expiry = Expiry(Removal(self.ctx, GRACE_SECONDS), self.idle, self.spare_interrupted)
        if not (yield from expiry.takes(listing)) and not listing.listed():
            yield from self._collect(listing)

    # Tickets, which a process that ends within a second of its run leaves behind

    def _tickets(self, _: str) -> Op[str | None]:
        found = yield from tickets.by_thread(self.ctx)
        old = [each for each in found if any(self._now - it.renewed > DEADLINE_SECONDS for it in found[each].all)]
        # At random, so that those which must stay do not keep the others from their turn.
        share = random.sample(old, min(len(old), SHARE))
        judged = yield from gather(self._skips.attempt(each, self._dead_tickets(each, found[each])) for each in share)
        dead = [key for of_thread in judged for key in of_thread or ()]
        yield from delete(dead)
        return "" if dead and len(old) > SHARE else None

    def _dead_tickets(self, thread_id: str, found: Tickets) -> Op[list[str]]:
        spent = yield from spent_tickets(self.ctx, thread_id, found)
        if not any(key.endswith(CLAIM) for key in spent):
            return spent
        top = yield from tickets.read_top(self.ctx, NamespaceRef.of(self.ctx, thread_id, ""))
        return [key for key in spent if not key.endswith(f"{top.base}.{CLAIM}")]


def _idle_entries(ctx: Context, before: float, cursor: str, limit: int) -> Pager:
    """The entries of the threads that were last written before that time, newest first."""
    folder = activity.folder(ctx.keys, activity.WRITTEN, activity.ALL)
    return Pager(folder, folder + max(cursor, seqs.reverse(seqs.at(before))) + keys.END, limit)
