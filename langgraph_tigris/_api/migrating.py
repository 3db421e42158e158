"""`migrate`: check its arguments, and open its two ends."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Unpack

from langgraph.checkpoint.base import BaseCheckpointSaver
from pydantic import TypeAdapter

from langgraph_tigris._api import settings
from langgraph_tigris._api.connection import ConnString
from langgraph_tigris._api.inspecting import inspecting
from langgraph_tigris._api.opening import PersistenceOptions
from langgraph_tigris._api.persistence import Bundle
from langgraph_tigris._databases import databases
from langgraph_tigris._errors import ConfigurationError, ConflictError, InvalidArgumentError
from langgraph_tigris._io.context import many
from langgraph_tigris._migrate import omissions
from langgraph_tigris._migrate.comparing import AHEAD
from langgraph_tigris._migrate.deletions import GONE
from langgraph_tigris._migrate.ends import End, opaque
from langgraph_tigris._migrate.faults import MigrationSide, MigrationSkips
from langgraph_tigris._migrate.run import ABSENT, Choices, Migration
from langgraph_tigris._reports import MigrateReport

EMPTY = "The source has no threads or items, so nothing was migrated. Check its URL and prefix."
Endpoint = ConnString | BaseCheckpointSaver[Any] | Bundle


def migrate(
    source: Endpoint,
    target: Endpoint,
    *,
    thread_ids: Iterable[str] | None = None,
    workers: int = 8,
    replace: bool = False,
    delete: bool = False,
    progress: Callable[[MigrateReport], None] | None = None,
    **options: Unpack[PersistenceOptions],
) -> MigrateReport:
    """Copy threads, and store items where both ends have a store, and verify them. The source is only read.

    Each end is a URL (opened with `options`), a saver or a bundle. `thread_ids` copies just those threads, and no
    items. After an interruption, call it again: until it returns, a thread in the target may be at an earlier turn.
    What could not be copied raises at the end. The report names a thread that has only gone on in the target, unless
    `replace` rolls it back, and a copy of what a database has deleted since, unless `delete` removes it.
    """
    chosen = None if thread_ids is None else many("thread_ids", thread_ids)
    report = attempt(source, target, Choices(chosen, workers, replace, delete, progress or (lambda _: None)), options)
    if left := {name: why for name, why in report.skipped.items() if why not in (GONE, AHEAD)}:
        kind = InvalidArgumentError if set(left.values()) == {ABSENT} else ConflictError
        MigrationSkips(report, kind(next(iter(left.values())))).raise_first()
    # The target holds all that the source has, and more.
    if extra := [*report.skipped.items(), *report.skipped_items.items()]:
        name, why = extra[0]
        warnings.warn(
            f"{len(extra):,} threads and items were left as they are, among them {name!r}. {why}", stacklevel=2
        )
    if chosen is None and may_be_mistyped(source, report):
        raise ConfigurationError(EMPTY)
    return report


def may_be_mistyped(source: Endpoint, report: MigrateReport) -> bool:
    """Empty tables show that a database is the right one. An empty prefix looks just like a mistyped one."""
    is_a_prefix = not (isinstance(source, BaseCheckpointSaver | Bundle) or databases.kind(source))
    return is_a_prefix and report == MigrateReport()


def attempt(source: Endpoint, target: Endpoint, choices: Choices, options: PersistenceOptions) -> MigrateReport:
    """As `migrate`, but a skip that no error caused is only in the report."""
    if not isinstance(choices.workers, int) or choices.workers < 1:
        raise InvalidArgumentError("workers must be 1 or more.")
    if not isinstance(choices.delete, bool):
        raise InvalidArgumentError("delete must be True or False.")
    if options.get("fallback"):
        raise InvalidArgumentError("migrate takes no fallback. It sees by itself whether the target has one.")
    if "store_url" in options:
        raise InvalidArgumentError("store_url would name one store for both ends. Pass two opened bundles instead.")
    if options.get("thread_ttl") or options.get("store_ttl"):
        raise InvalidArgumentError(
            "migrate applies no thread_ttl or store_ttl. Give them to the application's saver and store."
        )
    with ExitStack() as stack:
        old = _open_end(stack, source, True, options)
        new = _open_end(stack, target, False, options)
        omissions.check(old, new, bool(old.store) and choices.thread_ids is None, _may_decrypt(options))
        return Migration(*opaque(old, new), choices, needs_vectors=options.get("index") != {}).run()


def _may_decrypt(options: PersistenceOptions) -> bool:
    given = options.get("allow_unencrypted")
    try:
        # It often comes from the environment, where "false" is text and would count as true.
        return TypeAdapter(bool).validate_python(
            (settings.load().allow_unencrypted if given is None else given) or False
        )
    except ValueError:
        raise InvalidArgumentError("allow_unencrypted must be True or False.") from None


def _open_end(stack: ExitStack, given: Endpoint, is_source: bool, options: PersistenceOptions) -> End:
    side = MigrationSide("source" if is_source else "target")
    if isinstance(given, BaseCheckpointSaver):
        return End(given, None, side)
    if isinstance(given, Bundle):
        return End(given.checkpointer, given.store, side)
    with side.blamed():
        bundle = stack.enter_context(inspecting(given, not is_source, options, embed=not is_source))
    return End(bundle.checkpointer, bundle.store, side._replace(url=given))
