"""Commands that rewrite what is stored: upgrade and rekey."""

from typing import TYPE_CHECKING

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.cleanup import DAMAGED, UNREACHED
from langgraph_tigris._cli.common import Json, Url
from langgraph_tigris._errors import InvalidArgumentError, UnsupportedError
from langgraph_tigris._reports import RekeyReport, UpgradeReport

if TYPE_CHECKING:
    from langgraph_tigris import Persistence, TigrisSaver, TigrisStore


def upgrade(url: Url = None, as_json: Json = False) -> None:
    """Upgrade what earlier releases stored, ahead of the first write. Exits with 5 if it skipped anything.

    Example: langgraph-tigris upgrade --url my-bucket
    """
    report = UpgradeReport()
    with common.opened(url) as persistence, output.progress("Items and threads") as advance:
        for place in (places := _places(persistence, "upgrade")).values():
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


def rekey(url: Url = None, as_json: Json = False) -> None:
    """Rewrite everything under the first of LANGGRAPH_TIGRIS_ENCRYPTION_KEYS, so that the others can go.

    Exits with 5 if it had to skip any, and with 6 if a fork or an old version still needs an old key.

    Example: langgraph-tigris rekey --url my-bucket
    """
    from langgraph_tigris._api import settings

    if not settings.load().encryption_keys:
        raise InvalidArgumentError("Set LANGGRAPH_TIGRIS_ENCRYPTION_KEYS to the new key, and then the old ones.")
    report = RekeyReport()
    with common.opened(url) as persistence, output.progress("Objects") as advance:
        for place in _places(persistence, "rekey").values():
            part = place.rekey(progress=lambda so_far: advance(so_far.objects, None))
            report = RekeyReport(
                report.objects + part.objects, report.skipped | part.skipped, report.unreached + part.unreached
            )
        if not hasattr(persistence.checkpointer, "rekey"):
            report.unreached.append("The threads, which are in a database.")
    common.finish(
        as_json,
        report,
        f"Rewrote {output.count(report.objects, 'object')}.",
        *(f"Skipped {name!r}: {why}" for name, why in report.skipped.items()),
        *(f"Not reached: {note}" for note in report.unreached),
    )
    raise typer.Exit(DAMAGED if report.skipped else UNREACHED if report.unreached else 0)


def _places(persistence: "Persistence", verb: str) -> "dict[str, TigrisSaver | TigrisStore]":
    """A saver sees to the store under its own prefix too."""
    from langgraph_tigris import TigrisSaver, TigrisStore

    parts = (persistence.store, persistence.checkpointer)
    if not (places := {each.url: each for each in parts if isinstance(each, TigrisSaver | TigrisStore)}):
        raise UnsupportedError(f"Everything is in a database, so there is nothing of ours to {verb}.")
    return places
