"""The options and habits that commands share."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from langgraph_tigris._cli import output
from langgraph_tigris._errors import InvalidArgumentError, TigrisError, UnsupportedError

if TYPE_CHECKING:
    from langgraph_tigris import Persistence, TigrisSaver

R = TypeVar("R")
Url = Annotated[
    str | None,
    typer.Option(
        "--url", "-u", help="A bucket, folder or database. Default: LANGGRAPH_TIGRIS_URL.", show_default=False
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Thread = Annotated[str, typer.Argument(help="A thread id.", show_default=False)]
Since = Annotated[str | None, typer.Option(help="A date, a time, or a duration back from now, such as 7d.")]
Fork = Annotated[str | None, typer.Option(help="Read this fork, and not its source.")]
Grace = Annotated[str, typer.Option(help="How long hidden objects wait to be freed. 0 only when nothing runs.")]

_UNITS = {
    1: "s sec secs second seconds",
    60: "min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w wk wks week weeks",
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
_PART = re.compile(r"\s*([0-9]{1,9}(?:\.[0-9]+)?)\s*([a-z]+)[\s,]*")


def duration(text: str) -> timedelta:
    typed = text.strip().lower()
    parts = _PART.findall(typed) if len(typed) < 100 else []
    if typed != "0" and (not parts or _PART.sub("", typed) or any(unit not in _SECONDS for _, unit in parts)):
        # Reading "6m" as minutes when months were meant would sweep nearly everything.
        hint = "'m' could be minutes or months. " if any(unit == "m" for _, unit in parts) else ""
        raise InvalidArgumentError(f"{text!r} is not a duration. {hint}Write it like 15min, 12h, 7d or '30 days'.")
    return timedelta(seconds=min(sum(float(number) * _SECONDS[unit] for number, unit in parts), 1e11))


def time(text: str | None) -> datetime | None:
    """A date or a time, in local time unless it names a zone, or a duration back from now."""
    if text is None:
        return None
    with suppress(ValueError):
        # The command's own tables write "UTC".
        return datetime.fromisoformat(text.strip().upper().replace(" UTC", "Z")).astimezone(UTC)
    try:
        return datetime.now(UTC) - duration(text.strip().removesuffix(" ago"))
    except (InvalidArgumentError, OverflowError):
        raise InvalidArgumentError(
            f"{text!r} is not a time. Write it like 2026-03-01, '2026-03-01 14:30', 90min or '7 days'."
        ) from None


def labels(namespace: str) -> tuple[str, ...]:
    """A store namespace. A label cannot hold a dot, so dots separate them."""
    parts = tuple(namespace.split(".")) if namespace else ()
    if not all(parts):
        raise InvalidArgumentError(f"Namespace {namespace!r} has an empty label. Write it like users.ann.facts.")
    return parts


def pairs(texts: list[str] | None) -> dict[str, str]:
    if bad := [text for text in texts or () if "=" not in text]:
        raise InvalidArgumentError(f"{bad[0]!r} is not FIELD=VALUE.")
    fields: dict[str, str] = {}
    for field, _, value in (text.partition("=") for text in texts or ()):
        if fields.setdefault(field.strip(), value) != value:
            raise InvalidArgumentError(f"{field.strip()} is given two values. Ask for one at a time.")
    return fields


def config(thread_id: str, checkpoint_id: str | None = None, checkpoint_ns: str = "") -> Any:
    at = {"checkpoint_id": checkpoint_id.strip()} if checkpoint_id else {}
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": checkpoint_ns, **at}}


@contextmanager
def opened(
    url: str | None, *, embed: bool = False, deletes: bool = False, writes: bool = False, **options: Any
) -> "Iterator[Persistence]":
    """A command that `writes` minds the fallback, as the application does. Or what it removed could come back."""
    from langgraph_tigris._api import settings
    from langgraph_tigris._api.inspecting import inspecting

    given: Any = options | ({"fallback": settings.load().reveal("fallback_url")} if writes else {})
    with inspecting(url, options=given, embed=embed, deletes=deletes) as persistence:
        yield persistence


def bucket_saver(persistence: "Persistence", fork: str | None = None) -> "TigrisSaver":
    from langgraph_tigris import TigrisSaver

    if not isinstance(persistence.checkpointer, TigrisSaver):
        raise UnsupportedError("This command needs a bucket or a folder. Move there with `langgraph-tigris migrate`.")
    return persistence.checkpointer if fork is None else persistence.checkpointer.open_fork(fork)


def saver_of(persistence: "Persistence", fork: str | None) -> Any:
    return persistence.checkpointer if fork is None else bucket_saver(persistence, fork)


def go_ahead(plan: list[str], details: Any, *, dry_run: bool, yes: bool, as_json: bool) -> bool:
    """Say what would be removed, and whether to go on."""
    for line in plan:
        output.say(line, stderr=as_json)
    if dry_run:
        if as_json:
            output.as_json(details)
        return False
    try:
        confirmed = yes or typer.confirm("Go on?", err=True)
    except typer.Abort:
        if sys.stdin.isatty():
            raise
        raise TigrisError("There is no terminal to answer, so nothing was removed. Pass --yes to go on.") from None
    if not confirmed:
        raise TigrisError("Nothing was removed.")
    return True


def planned(
    run: Callable[[bool], R], describe: Callable[[R, bool], list[str]], *, dry_run: bool, yes: bool, as_json: bool
) -> R:
    """Show what `run` would do and ask, unless --yes has answered already. Then do it, and say so."""
    if dry_run or not yes:
        with output.progress("Looking"):
            plan = run(True)
        if not go_ahead(describe(plan, False), plan, dry_run=dry_run, yes=yes, as_json=as_json):
            return plan
    with output.progress("Working"):
        report = run(False)
    finish(as_json, report, *describe(report, True))
    return report


def finish(as_json: bool, details: Any, *lines: str) -> None:
    if as_json:
        output.as_json(details)
    for line in () if as_json else lines:
        output.say(line)
