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

    Values are copied as bytes, so the application's classes are not needed. A thread that the source has added to is
    written again whole, which stops a run on it in the target, and keeps the old turns that only the source has pruned.
    It counts as last active at its newest checkpoint. The node cache and forks are not copied.

    **Refused before anything moves** are a database that lacks LangGraph's tables or hides rows, a source with items if
    the target is only a saver, and an encrypted source if the target would not be, unless `allow_unencrypted=True`. An
    empty bucket or folder raises too, since its prefix may be mistyped.

    **`replace`** also replaces what is damaged, and keeps a thread's hold. In a database it deletes a thread once its
    source has been read to the end, and then writes it. It is refused for a target that has had a fallback.

    **`delete`** works from SQLite, PostgreSQL and MongoDB into a bucket or a folder. It spares a copy that has been
    written to, is on hold or was moved by a fallback, and one of release 0.2 that no later run has seen in the
    database. If the database has used the id again, the new thread replaces the copy. A database that is wholly empty
    is refused, unless `thread_ids` is given. A SQLite file is known by its path, and the others by an id from the
    server, so a restored dump counts as another database. A PostgreSQL role must be able to call `pg_control_system()`,
    as it can by default.

    **Vectors** of a database's items are computed again if there is an `index`, and otherwise copied from SQLite or
    PostgreSQL into a bucket. Between other ends that raises, unless `index={}` does without them.

    **To a database**, an item's times and TTL start again, and a date, bytes or NUL in metadata or an item is refused.
    **From one**, a namespace label with a dot arrives as two labels.

    - PostgreSQL: SELECT is enough, and row-level security needs the tables' owner or BYPASSRLS. Name another schema
      with `?options=-csearch_path%3Dagents`. SQL_ASCII is read as UTF-8, so add `client_encoding=utf8` to a connection
      that you open yourself. The tables of LangGraph 0.2 or later and of ShallowPostgresSaver are read as they are.
      Values that early releases stored as JSON stay JSON, so they cannot go to SQLite, and your own classes in them
      need `allowed_json_modules`.
    - SQLite: pickled checkpoints need your own `serde`.
    - MongoDB: a read-only role is enough, and an item keeps the time that a TTL index had left it. Pass your own
      MongoDBSaver if the collections have other names. Threads in `checkpoints_aio`, or with ids that are not text, are
      refused. As a target it skips an item with a TTL or with "/" in a label, and its threads can be continued by the
      saver from `open_persistence` but not by a plain MongoDBSaver.
    - Redis: each value has to be loaded, so use only data that you trust. The search indexes must exist. It skips a
      thread with a class that cannot be imported, or with 10,000 checkpoints or more. `allow` is refused, and `serde`
      and keys apply only to the other end.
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
