"""Commands that compare with a fork or a snapshot: changes, promote and restore."""

from collections.abc import Iterator
from typing import Annotated

import typer

from langgraph_tigris._cli import common
from langgraph_tigris._cli.cleanup import DAMAGED
from langgraph_tigris._cli.common import Json, Url, Yes
from langgraph_tigris._cli.output import count
from langgraph_tigris._reports import Changes

Name = Annotated[str, typer.Argument(show_default=False)]
Threads = Annotated[list[str] | None, typer.Option("--thread", help="Only this thread. Repeatable.")]
Namespaces = Annotated[list[str] | None, typer.Option("--namespace", help="Only this store namespace. Repeatable.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")]


def _lines(report: Changes, verb: str) -> Iterator[str]:
    totals = [sum(map(len, vars(part).values())) for part in (report.threads, report.items)]
    yield f"{verb} {count(totals[0], 'thread')} and {count(totals[1], 'store item')}."
    for how, thread_ids in vars(report.threads).items():
        yield from (f"  {how} thread {thread_id}" for thread_id in thread_ids)
    for how, items in vars(report.items).items():
        yield from (f"  {how} item {'.'.join(namespace)}/{key}" for namespace, key in items)
    yield from (f"Refused {name!r}: {why}" for name, why in report.refused.items())
    yield from (f"Skipped {name!r}: {why}" for name, why in report.skipped.items())


def _exit(report: Changes) -> typer.Exit:
    return typer.Exit(DAMAGED if report.skipped else 1 if report.refused else 0)


def changes(fork: Name, url: Url = None, as_json: Json = False) -> None:
    """List the threads and store items that a fork has added, changed and deleted.

    Example: langgraph-tigris changes exp
    """
    with common.opened(url) as persistence:
        report = persistence.changes(fork)
    common.finish(as_json, report, *_lines(report, "The fork has changed"))
    raise _exit(report)


def promote(
    fork: Name,
    threads: Threads = None,
    namespaces: Namespaces = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Take a fork's changes into its source. Exits with 1 if it refused some, as busy or changed in the source too.

    Example: langgraph-tigris promote exp --thread chat-7
    """
    chosen = threads or None, [common.labels(each) for each in namespaces] if namespaces else None
    with common.opened(url, writes=True) as persistence:
        report = common.planned(
            lambda dry_run: persistence._runner.run(persistence._promote_what_fits(fork, *chosen, dry_run)),
            lambda report, done: list(_lines(report, "Promoted" if done else "This promotes")),
            dry_run=dry_run,
            yes=yes,
            as_json=as_json,
        )
    raise _exit(report)


def restore(
    snapshot: Name,
    threads: Threads = None,
    namespaces: Namespaces = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Put threads and store namespaces, or everything, back as a snapshot had them. Exits with 5 if it skipped any.

    Example: langgraph-tigris restore nightly --thread chat-7
    """
    chosen = threads or None, [common.labels(each) for each in namespaces] if namespaces else None
    with common.opened(url, writes=True) as persistence:
        report = common.planned(
            lambda dry_run: persistence.restore(snapshot, *chosen, dry_run),
            lambda report, done: list(_lines(report, "Restored" if done else "This restores")),
            dry_run=dry_run,
            yes=yes,
            as_json=as_json,
        )
    raise _exit(report)
