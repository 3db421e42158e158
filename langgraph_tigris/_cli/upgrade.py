"""`upgrade`: bringing what an earlier version stored into today's format."""

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.cleanup import DAMAGED
from langgraph_tigris._cli.common import Json, Url
from langgraph_tigris._errors import UnsupportedError
from langgraph_tigris._reports import UpgradeReport


def upgrade(url: Url = None, as_json: Json = False) -> None:
    """Index the threads and pack the store items of version 0.1, once no pod runs it. Exits with 5 if it skipped any.

    Example: langgraph-tigris upgrade --url my-bucket
    """
    from langgraph_tigris import TigrisSaver, TigrisStore

    report = UpgradeReport()
    with common.opened(url) as persistence, output.progress("Items and threads") as advance:
        # A saver upgrades the store under its own prefix too.
        parts = (persistence.store, persistence.checkpointer)
        if not (places := {each.url: each for each in parts if isinstance(each, TigrisSaver | TigrisStore)}):
            raise UnsupportedError("Everything is in a database, so there is nothing of ours to upgrade.")
        for place in places.values():
            part = place.upgrade(progress=lambda so_far: advance(so_far.items + so_far.threads, None))
            report = UpgradeReport(
                report.items + part.items, report.skipped | part.skipped, report.threads + part.threads
            )
    done = " ".join(f"{place} is upgraded." for place in places)
    ending = "Mend or delete what was skipped, and run this again." if report.skipped else done
    counts = output.count(report.items, "item"), output.count(report.threads, "thread")
    skipped = [f"Skipped {name!r}: {why}" for name, why in report.skipped.items()]
    common.finish(as_json, report, *skipped, f"Packed {counts[0]} and indexed {counts[1]}. {ending}")
    raise typer.Exit(DAMAGED if report.skipped else 0)
