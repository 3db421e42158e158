"""The `migrate` command."""

from typing import Annotated

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import Json
from langgraph_tigris._reports import MigrateReport


def migrate(
    source: Annotated[str, typer.Argument(help="The URL to read.", show_default=False)],
    target: Annotated[str, typer.Argument(help="The URL to write.", show_default=False)],
    thread: Annotated[list[str] | None, typer.Option(help="Only this thread, and no store items. Repeatable.")] = None,
    workers: Annotated[int, typer.Option(min=1, help="Threads to move at once.")] = 8,
    replace: Annotated[
        bool, typer.Option("--replace", help="Roll back the threads and items that have changed in the target.")
    ] = False,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete the copies of what a source database has deleted since.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Copy and verify threads and store items between buckets, folders and databases. Run it again to resume.

    Exits with 6 when the source is an empty prefix, lacks a --thread, is behind the target, or has deleted what an
    earlier run copied. Exits with 1 when a thread has new turns at both ends, or an item is newer in the target.

    Example: langgraph-tigris migrate postgresql://localhost/app my-bucket
    """
    from langgraph_tigris._api import migrating
    from langgraph_tigris._migrate.run import Choices

    report = MigrateReport()

    def progress(so_far: MigrateReport) -> None:
        nonlocal report
        report = so_far
        advance(report.threads + report.items, None)

    try:
        with output.progress("Threads and items") as advance:
            report = migrating.attempt(source, target, Choices(thread or None, workers, replace, delete, progress), {})
    except Exception:
        if report.skipped or report.skipped_items or report.deleted or report.deleted_items:
            _show(report, as_json)
        raise
    _show(report, as_json)
    if report == MigrateReport():
        output.say(migrating.EMPTY, stderr=True)
    if report.skipped or report.skipped_items or migrating.may_be_mistyped(source, report):
        raise typer.Exit(6)


def _show(report: MigrateReport, as_json: bool) -> None:
    counts = {"thread": report.threads, "checkpoint": report.checkpoints, "write": report.writes, "item": report.items}
    verified = ", ".join(output.count(number, noun) for noun, number in counts.items())
    replaced = f" {report.replaced:,} threads and items were replaced." if report.replaced else ""
    common.finish(
        as_json,
        report,
        f"Verified {verified}. {report.copied:,} checkpoints and items were new.{replaced}",
        *(f"Deleted thread {name!r}." for name in report.deleted),
        *(f"Deleted item {name!r}." for name in report.deleted_items),
        *(f"Skipped thread {name!r}. {why}" for name, why in report.skipped.items()),
        *(f"Skipped item {name!r}. {why}" for name, why in report.skipped_items.items()),
    )
