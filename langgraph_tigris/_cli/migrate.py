"""The `migrate` command."""

from typing import Annotated

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import Json


def migrate(
    source: Annotated[str, typer.Argument(help="The URL to read.", show_default=False)],
    target: Annotated[str, typer.Argument(help="The URL to write.", show_default=False)],
    thread: Annotated[list[str] | None, typer.Option(help="Only this thread, and no store items. Repeatable.")] = None,
    workers: Annotated[int, typer.Option(min=1, help="Threads to move at once.")] = 8,
    as_json: Json = False,
) -> None:
    """Copy and verify threads and store items between buckets, folders and databases. Run it again to resume.

    Example: langgraph-tigris migrate postgresql://localhost/app my-bucket
    """
    import langgraph_tigris

    with output.progress("Threads and items") as advance:
        report = langgraph_tigris.migrate(
            source,
            target,
            thread_ids=thread or None,
            workers=workers,
            progress=lambda r: advance(r.threads + r.items, None),
        )
    counts = {"thread": report.threads, "checkpoint": report.checkpoints, "write": report.writes, "item": report.items}
    verified = ", ".join(output.count(number, noun) for noun, number in counts.items())
    common.finish(as_json, report, f"Verified {verified}. {report.copied:,} checkpoints and items were new.")
