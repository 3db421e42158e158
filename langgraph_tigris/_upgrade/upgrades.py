"""When the migration runs, and when the view stands in for it.

The threads and the store migrate apart, since each may have an encryption key of its own. A migration takes no lock:
each of its steps can be repeated, by any number of pods at once, and old data goes only after its replacement is there.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast

from langgraph_tigris._errors import EncryptionError, TigrisError, UnsupportedError
from langgraph_tigris._first_use.encryption import STORE, THREADS
from langgraph_tigris._format import names
from langgraph_tigris._format.items import STAMPS
from langgraph_tigris._format.items import STORE as OLD_ITEMS
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import exists
from langgraph_tigris._io.requests import Later, Op, Put, Sleep
from langgraph_tigris._io.skips import log_skipped
from langgraph_tigris._io.view import BucketView
from langgraph_tigris._io.waves import G, both, one
from langgraph_tigris._process import PerProcess
from langgraph_tigris._reports import UpgradeReport
from langgraph_tigris._store.listing import ItemScan
from langgraph_tigris._upgrade import item_view, items, threads
from langgraph_tigris._upgrade.layer import Layer, as_stored
from langgraph_tigris._upgrade.state import ENTERED, PrefixState

S = TypeVar("S")
Progress = Callable[[UpgradeReport], None]
logger = logging.getLogger("langgraph_tigris")

_POLL_SECONDS = 0.05
_STOP_SECONDS = 30
# The migration has a cache of its own, so that it pushes out nothing that a turn needs.
_CACHE_BYTES = 16 << 20


@dataclass
class _Job:
    """A migration in the background."""

    is_wanted: bool = True
    running: threading.Lock = field(default_factory=threading.Lock)


class Upgrades(BucketView, PerProcess):
    """Of one bucket, for all its prefixes."""

    item_folders = (OLD_ITEMS, STAMPS)

    def __init__(self) -> None:
        self._states: dict[str, PrefixState] = {}
        super().__init__()

    def reset(self) -> None:
        super().reset()
        self._jobs: dict[tuple[str, str], _Job] = {}

    def _state(self, prefix: str) -> PrefixState:
        return self._states.get(prefix) or self._states.setdefault(prefix, PrefixState())

    # Reading

    def around(self, ctx: Context, op: G) -> G:
        return Layer(ctx, self._state).around(op)

    def has_entries(self, ctx: Context) -> Op[bool]:
        state = self._state(ctx.keys.prefix)
        if not state.has_entries:
            yield from state.look_for_markers(ctx)
        return state.has_entries

    def blind_spots(self, ctx: Context, field: str, value: object) -> Op[list[str]]:
        text = names.indexed(value)
        if "\0" not in text or not (yield from exists(ctx.keys.entries(Tag.of(field, text.replace("\0", ""))))):
            return []
        what = f"Threads that version 0.1 indexed under this {field} without its NUL characters."
        return [f"{what} Check whose they are."]

    def scan_items(
        self, ctx: Context, namespace: tuple[str, ...], item_keys: Sequence[bytes] | None, begin: Callable[[], Op[S]]
    ) -> Op[S]:
        state = self._state(ctx.keys.prefix)
        if state.has_items is False:
            return (yield from begin())
        if state.has_items is None:
            # The layer looks for old items beside this listing.
            scan = yield from begin()
            if not state.had_items:
                return scan
        return cast(S, (yield from item_view.scan(ctx, namespace, item_keys, cast(Callable[[], Op[ItemScan]], begin))))

    # Migrating in the background

    def look(self, ctx: Context, area: str) -> Op[None]:
        state = self._state(ctx.keys.prefix)
        if area == THREADS:
            # The layer looks for tombstones, beside the first listing of a thread.
            yield from state.look_for_markers(ctx)
        elif area == STORE:
            yield from state.look_for_items(ctx)

    def prepare(self, ctx: Context, area: str, may_be_new: bool) -> Op[None]:
        state = self._state(ctx.keys.prefix)
        if area == THREADS and may_be_new and not state.is_entered and not (yield from exists(ctx.keys.threads)):
            state.note_entered()
            yield [Later(one(Put(ctx.keys.prefix + ENTERED)))]
        if self._is_due(ctx, area):
            job = self._jobs[ctx.keys.prefix, area] = _Job()
            yield [Later(self._in_the_background(ctx, area, job), is_long=True)]

    def _is_due(self, ctx: Context, area: str) -> bool:
        state = self._state(ctx.keys.prefix)
        if area == THREADS:
            return not state.is_entered or (state.tombstones is not None and not state.tombstones.are_none)
        return area == STORE and bool(state.has_items)

    def _in_the_background(self, ctx: Context, area: str, job: _Job) -> Op[None]:
        report, place = UpgradeReport(), f"the {area} under {ctx.keys.prefix!r}"
        with job.running:
            try:
                if job.is_wanted:
                    logger.info("Upgrading %s in the background.", place)
                    yield from self._migrate(ctx, area, report, lambda: job.is_wanted)
            except TigrisError as error:
                logger.warning("The upgrade of %s stopped. Run `langgraph-tigris upgrade`. %s", place, error)
        log_skipped(report.skipped)

    def close(self) -> None:
        jobs = list(self._jobs.values())
        for job in jobs:
            job.is_wanted = False
        for job in jobs:
            if job.running.acquire(timeout=_STOP_SECONDS):
                job.running.release()

    # Migrating while the caller waits

    def upgrade(self, ctx: Context, areas: Sequence[str], progress: Progress | None) -> Op[UpgradeReport]:
        """It goes through everything, whatever the markers say."""
        report = UpgradeReport()

        def go_on() -> bool:
            if progress:
                progress(report)
            return True

        for area in areas:
            yield from self._take_over(ctx, area)
            yield from self._migrate(ctx, area, report, go_on, again=True)
        log_skipped(report.skipped)
        return report

    def finish(self, ctx: Context, area: str) -> Op[UpgradeReport]:
        """Do what is left of the area's migration, which is most often nothing."""
        report = UpgradeReport()
        yield from self._take_over(ctx, area)
        if area == THREADS:
            yield from both(self.look(ctx, area), self._state(ctx.keys.prefix).look_for_tombstones(ctx))
        else:
            yield from self.look(ctx, area)
        if self._is_due(ctx, area):
            try:
                yield from self._migrate(ctx, area, report, lambda: True)
            except EncryptionError as error:
                report.skipped[area] = str(error)
        return report

    def before_forking(self, ctx: Context) -> Op[None]:
        _, report = yield from both(self.finish(ctx, THREADS), self.finish(ctx, STORE))
        for name, why in report.skipped.items():
            raise UnsupportedError(
                f"A fork or a snapshot would lack the store items of version 0.1 that could not be upgraded, such as "
                f"{name!r}. {why} Call upgrade() on the store, and mend or delete what it skips."
            )

    def _take_over(self, ctx: Context, area: str) -> Op[None]:
        """From this process's own job, which stops after its batch."""
        if job := self._jobs.get((ctx.keys.prefix, area)):
            job.is_wanted = False
            for _ in range(round(_STOP_SECONDS / _POLL_SECONDS)):
                if not job.running.locked():
                    return
                yield [Sleep(_POLL_SECONDS)]

    def _migrate(
        self, ctx: Context, area: str, report: UpgradeReport, go_on: Callable[[], bool], again: bool = False
    ) -> Op[None]:
        state, own = self._state(ctx.keys.prefix), ctx.cold(_CACHE_BYTES)
        if area == THREADS:
            yield from as_stored(threads.migrate(own, state, report, go_on, again or not state.is_entered))
        else:
            yield from items.migrate(own, state, report, go_on)
            ctx.cache.drop_under(ctx.keys.prefix + OLD_ITEMS)
