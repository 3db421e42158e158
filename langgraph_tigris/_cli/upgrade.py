"""`upgrade`: bringing what an earlier version stored into today's format."""

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.cleanup import DAMAGED
from langgraph_tigris._cli.common import Json, Url
from langgraph_tigris._errors import UnsupportedError


def upgrade(url: Url = None, as_json: Json = False) -> None:
    """Pack the store items of version 0.1, once no pod runs it. Exits with 5 if it had to skip any.

    Example: langgraph-tigris upgrade --url my-bucket
    """
    from langgraph_tigris import TigrisStore

    with common.opened(url) as persistence, output.progress("Items") as advance:
        if not isinstance(store := persistence.store, TigrisStore):
            raise UnsupportedError("The store is in a database, so there is nothing of ours to upgrade.")
        report = store.upgrade(progress=lambda so_far: advance(so_far.items, None))
    ending = "Mend or delete what was skipped, and run this again." if report.skipped else f"{store.url} is upgraded."
    skipped = [f"Skipped {name!r}: {why}" for name, why in report.skipped.items()]
    common.finish(as_json, report, *skipped, f"Packed {output.count(report.items, 'item')}. {ending}")
    raise typer.Exit(DAMAGED if report.skipped else 0)
