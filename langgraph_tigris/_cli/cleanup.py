"""Commands that remove: prune, sweep and erase, and verify with its repair."""

from typing import Annotated, Any

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import DryRun, Grace, Json, Url, Yes
from langgraph_tigris._cli.output import count
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._reports import EraseReport, SweepReport

_NAMED = 20
DAMAGED, UNREACHED = 5, 6


def _named(thread_ids: list[str]) -> list[str]:
    more = [f"  and {len(thread_ids) - _NAMED:,} more"] * (len(thread_ids) > _NAMED)
    return [f"  thread {thread_id}" for thread_id in thread_ids[:_NAMED]] + more


def _swept(verb: str, report: SweepReport) -> list[str]:
    return [
        f"{verb} {count(len(report.threads), 'whole thread')} and {count(report.checkpoints, 'checkpoint')} in all, "
        f"freeing {count(report.objects, 'object')} ({count(report.bytes, 'byte')}).",
        *_named(report.threads),
        *[f"{count(report.waiting, 'object')} will wait for a sweep after the grace period."] * bool(report.waiting),
        *(f"Skipped thread {thread_id!r}: {why}" for thread_id, why in report.skipped.items()),
    ]


def prune(
    threads: Annotated[list[str] | None, typer.Argument(help="Thread ids.", show_default=False)] = None,
    every: Annotated[bool, typer.Option("--all", help="Every thread.")] = False,
    keep: Annotated[int, typer.Option(min=1, help="Keep this many of the latest checkpoints.")] = 1,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the threads whole.")] = False,
    grace: Grace = "1h",
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Remove threads' old checkpoints.

    Example: langgraph-tigris prune --all --keep 10
    """
    if bool(threads) == every:
        raise InvalidArgumentError("Name some threads, or pass --all.")
    options: Any = {"keep_last": keep, "grace_seconds": common.duration(grace).total_seconds()}
    options["strategy"] = "delete" if delete else "keep_latest"
    with common.opened(url) as persistence:
        saver = common.bucket_saver(persistence)
        with output.progress("Looking"):
            thread_ids = threads or [thread.thread_id for thread in saver.threads()]
            plan = saver.prune(thread_ids, dry_run=True, **options)
        if common.go_ahead(_swept("This removes", plan), plan, dry_run=dry_run, yes=yes, as_json=as_json):
            with output.progress("Pruning"):
                report = saver.prune(thread_ids, **options)
            common.finish(as_json, report, *_swept("Removed", report))


def sweep(
    older_than: Annotated[str | None, typer.Option(help="Also expire threads idle this long: 7d, '30 days'.")] = None,
    grace: Grace = "1h",
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Expire idle threads, and free what prunes, crashes and expired items left behind.

    Example: langgraph-tigris sweep --older-than 30d --dry-run
    """
    idle, seconds = None if older_than is None else common.duration(older_than), common.duration(grace).total_seconds()
    with common.opened(url) as persistence:
        saver = common.bucket_saver(persistence)
        with output.progress("Looking"):
            plan = saver.sweep(idle, grace_seconds=seconds, dry_run=True)
        lines = [*_swept("This removes", plan), "Store and cache items that have already expired go too."]
        if common.go_ahead(lines, plan, dry_run=dry_run, yes=yes, as_json=as_json):
            holders: list[Any] = [persistence.store, persistence.cache]
            with output.progress("Sweeping"):
                report = saver.sweep(idle, grace_seconds=seconds)
                items = sum(holder.sweep_ttl() for holder in holders)
            details = vars(report) | {"items": items}
            common.finish(as_json, details, *_swept("Removed", report), f"Removed {count(items, 'expired item')}.")


def _erased(verb: str, report: EraseReport) -> list[str]:
    return [
        f"{verb} {count(len(report.threads), 'thread')} and {count(report.items, 'store item')}, old versions too.",
        *_named(report.threads),
        *(f"Not reached: {note}" for note in report.unreached),
    ]


def erase(
    user: Annotated[str, typer.Argument(help="The user_id.", show_default=False)],
    namespace: Annotated[list[str] | None, typer.Option(help="A store namespace of theirs. Repeatable.")] = None,
    field: Annotated[str, typer.Option(help="The field that names them.")] = "user_id",
    scan: Annotated[bool, typer.Option("--scan", help="Also read every checkpoint, not just the index.")] = False,
    clear_cache: Annotated[bool, typer.Option("--clear-cache", help="Also empty the whole node cache.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Erase a user's threads and memories, old versions too. Exits with 6 if their data may remain somewhere.

    Example: langgraph-tigris erase ann --namespace memories.ann
    """
    namespaces = [common.labels(each) for each in namespace] if namespace else None
    options: Any = {"field": field, "scan": scan, "clear_cache": clear_cache}
    with common.opened(url) as persistence:
        with output.progress("Looking"):
            plan = persistence.erase(user, namespaces, dry_run=True, **options)
        lines = _erased("This erases", plan) + ["The whole node cache goes too."] * clear_cache
        if not common.go_ahead(lines, plan, dry_run=dry_run, yes=yes, as_json=as_json):
            return
        with output.progress("Erasing"):
            report = persistence.erase(user, namespaces, **options)
    common.finish(as_json, report, *_erased("Erased", report))
    raise typer.Exit(UNREACHED if report.unreached else 0)


def verify(
    thread: Annotated[str | None, typer.Argument(help="Default: everything.", show_default=False)] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Remove the checkpoints that cannot be read.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Read everything, and report missing, damaged and orphaned objects. Exits with 5 on damage.

    Example: langgraph-tigris verify chat-7
    """
    with common.opened(url) as persistence:
        saver = common.bucket_saver(persistence)
        with output.progress("Reading"):
            report = saver.verify(thread)
        if thread is not None and not report.threads:
            raise InvalidArgumentError(f"Thread {thread!r} has no checkpoints. See `threads`.")
        broken = sorted({p.thread_id for p in report.problems if p.kind != "orphaned" and p.thread_id is not None})
        if repair and broken:
            plan = ["This removes the unreadable checkpoints of these threads, which then resume from an earlier one:"]
            if common.go_ahead(plan + _named(broken), report, dry_run=dry_run, yes=yes, as_json=as_json):
                mended = [problem for each in broken for problem in saver.verify(each, repair=True).problems]
                report.problems = [problem for problem in report.problems if problem.thread_id not in broken] + mended
            elif as_json:
                raise typer.Exit(DAMAGED)
    read = ", ".join(count(getattr(report, f"{noun}s"), noun) for noun in ("thread", "checkpoint", "item"))
    common.finish(
        as_json,
        vars(report) | {"ok": report.ok},
        *(f"{problem.kind}: {problem.object_key}  {problem.detail}" for problem in report.problems),
        f"Read {read}: {'all whole' if report.ok else 'there is damage'}.",
    )
    raise typer.Exit(0 if report.ok else DAMAGED)
