"""What the viewer shows. A database has none of the lists that the pages read, so it is copied into memory first."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime

from langgraph_tigris._api import migrating, settings
from langgraph_tigris._api.inspecting import inspecting
from langgraph_tigris._api.opening import PersistenceOptions
from langgraph_tigris._api.persistence import Bundle, Persistence
from langgraph_tigris._api.saver import TigrisSaver
from langgraph_tigris._api.stores import TigrisStore
from langgraph_tigris._databases.databases import masked
from langgraph_tigris._migrate.run import Choices
from langgraph_tigris._reports import MigrateReport

_WORKERS = 8


@dataclass(frozen=True)
class Source:
    """`store` is the bundle's own, unless it is the copy of a database's. Every page shows the `note`."""

    label: str
    bundle: Persistence
    store: TigrisStore
    note: str = ""


def in_memory() -> str:
    return f"memory://viewer-{secrets.token_hex(8)}"


@contextmanager
def opened(url: str | None, advance: Callable[[int], None] = lambda _: None) -> Iterator[Source]:
    with ExitStack() as stack:
        given: Bundle = stack.enter_context(inspecting(url))
        label = masked(url or settings.load().reveal("url") or settings.LOCAL_FOLDER)
        saver, store = given.checkpointer, given.store
        if isinstance(saver, TigrisSaver) and isinstance(store, TigrisStore):
            yield Source(label, Persistence(saver, store, given.cache), store)
            return
        copy, blank = (stack.enter_context(inspecting(in_memory(), create=True)) for _ in range(2))
        in_a_database = Bundle(
            blank.checkpointer if isinstance(saver, TigrisSaver) else saver,
            blank.store if isinstance(store, TigrisStore) else store,
            blank.cache,
        )
        note = _copy(in_a_database, copy, advance)
        threads = Persistence(saver, saver.store(), given.cache) if isinstance(saver, TigrisSaver) else copy
        yield Source(label, threads, store if isinstance(store, TigrisStore) else copy.store, note)


def _copy(database: Bundle, copy: Bundle, advance: Callable[[int], None]) -> str:
    """Gives the note for the pages."""
    began, report = datetime.now(), MigrateReport()

    def progress(so_far: MigrateReport) -> None:
        nonlocal report
        report = so_far
        advance(report.threads + report.items)

    no_vectors: PersistenceOptions = {"index": {}}
    try:
        report = migrating.attempt(database, copy, Choices(None, _WORKERS, False, False, progress), no_vectors)
    except Exception:
        # One bad row must not hide the others.
        if not (report.threads or report.items) or not (report.skipped or report.skipped_items):
            raise
    note = f"This is the database as it was at {began:%H:%M}. Start the viewer again to see later changes."
    if skipped := [*report.skipped.items(), *report.skipped_items.items()]:
        note += f" {len(skipped):,} of its threads and items are left out, such as {skipped[0][0]!r}. {skipped[0][1]}"
    return note
