"""Commands that remove: prune, sweep and erase, and verify with its repair."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import DryRun, Grace, Json, Url, Yes
from langgraph_tigris._cli.output import count
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._reports import EraseReport, SweepReport

_NAMED = 20
DAMAGED, UNREACHED = 5, 6


@dataclass
class _Swept(SweepReport):
    items: int = 0


def _named(thread_ids: list[str]) -> list[str]:
    more = [f"  and {len(thread_ids) - _NAMED:,} more"] if len(thread_ids) > _NAMED else []
    return [f"  thread {thread_id}" for thread_id in thread_ids[:_NAMED]] + more


def _swept(report: SweepReport, done: bool) -> list[str]:
    verb = "Removed" if done else "This removes"
    lines = [
        f"{verb} {count(len(report.threads), 'whole thread')} and {count(report.checkpoints, 'checkpoint')} in all, "
        f"freeing {count(report.objects, 'object')} ({count(report.bytes, 'byte')}).",
        *_named(report.threads),
    ]
    if report.interrupted:
        lines.append(f"{report.interrupted:,} of them wait at an interrupt. See --spare-interrupted.")
    if report.spared:
        lines.append(f"{count(report.spared, 'idle thread')} kept, for a hold or an interrupt.")
    if report.waiting:
        lines.append(f"{count(report.waiting, 'object')} will wait for a sweep after the grace period.")
    return lines + [f"Skipped {name!r}: {why}" for name, why in report.skipped.items()]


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
    """Remove threads' old checkpoints. Exits with 5 if it had to skip a thread.

    Example: langgraph-tigris prune --all --keep 10
    """
    from langgraph_tigris._io.pager import exists

    if bool(threads) == every:
        raise InvalidArgumentError("Name some threads, or pass --all.")
    options: Any = {"keep_last": keep, "grace_seconds": common.duration(grace).total_seconds()}
    options["strategy"] = "delete" if delete else "keep_latest"
    with common.opened(url, writes=True) as persistence:
        saver = common.bucket_saver(persistence)
        thread_ids = threads or [thread.thread_id for thread in saver.threads()]
        for thread_id in threads or ():
            if not saver._run(exists(saver._ctx.keys.thread(thread_id))):
                output.say(f"warning: There is no thread {thread_id!r}.", "yellow", stderr=True)

        def run(dry_run: bool) -> SweepReport:
            return saver.prune(thread_ids, dry_run=dry_run, **options)

        report = common.planned(run, _swept, dry_run=dry_run, yes=yes, as_json=as_json)
    raise typer.Exit(DAMAGED if report.skipped else 0)


def sweep(
    older_than: Annotated[str | None, typer.Option(help="Also expire threads idle this long: 7d, '30 days'.")] = None,
    spare_interrupted: Annotated[
        bool, typer.Option("--spare-interrupted", help="Keep the threads that wait at an interrupt.")
    ] = False,
    grace: Grace = "1h",
    purge_versions: Annotated[
        bool, typer.Option("--purge-versions", help="Also remove deleted objects' old versions, from snapshots too.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Expire idle threads, and free what prunes, crashes and expired items left behind.

    Exits with 5 if it had to skip a thread or an item.

    Example: langgraph-tigris sweep --older-than 30d --dry-run
    """
    from langgraph_tigris._api import settings
    from langgraph_tigris._io.skips import Skips

    idle, seconds = None if older_than is None else common.duration(older_than), common.duration(grace).total_seconds()
    with common.opened(url, writes=True) as persistence:
        saver = common.bucket_saver(persistence)
        configured = settings.load()
        options: Any = {"grace_seconds": seconds, "purge_versions": purge_versions}
        options["spare_interrupted"] = spare_interrupted or bool(configured.spare_interrupted)
        if idle is None and configured.thread_ttl_minutes:
            output.say("warning: Threads expire here only with --older-than, not by THREAD_TTL_MINUTES.", stderr=True)

        def run(dry_run: bool) -> _Swept:
            skips, items = Skips(), 0
            holders: list[Any] = [] if dry_run else [persistence.store, persistence.cache]
            for holder in holders:
                on_bucket = hasattr(holder, "_connection")
                items += holder._run(holder._sweep_items(skips)) if on_bucket else holder.sweep_ttl()
            # After the items, so that a purge takes their old versions too.
            swept = saver.sweep(idle, dry_run=dry_run, **options)
            skips.finish()
            swept.skipped |= skips.reasons
            return _Swept(**vars(swept), items=items)

        def describe(report: _Swept, done: bool) -> list[str]:
            items = f"Removed {count(report.items, 'expired item')}."
            lines = [items if done else "Store and cache items that have already expired go too."]
            if purge_versions:
                old = count(report.versions, "old version")
                lines.append(f"Purged {old}." if done else f"This purges {old}, and those of what it frees.")
            return [*_swept(report, done), *lines]

        report = common.planned(run, describe, dry_run=dry_run, yes=yes, as_json=as_json)
    raise typer.Exit(DAMAGED if report.skipped else 0)


def _erased(report: EraseReport, done: bool) -> list[str]:
    verb = "Erased" if done else "This erases"
    nothing = "Nothing matched. Check the spelling, or pass --scan for threads that the index lacks."
    return [
        f"{verb} {count(len(report.threads), 'thread')} and {count(report.items, 'store item')}, old versions too.",
        *_named(report.threads),
        *([] if report.threads or report.items else [nothing]),
        *(f"Not reached: {note}" for note in report.unreached),
    ]


def erase(
    user: Annotated[str, typer.Argument(help="The user_id.", show_default=False)],
    namespace: Annotated[list[str] | None, typer.Option(help="A store namespace of theirs. Repeatable.")] = None,
    field: Annotated[str, typer.Option(help="The field that names them.")] = "user_id",
    scan: Annotated[bool, typer.Option("--scan", help="Also read every checkpoint, not just the index.")] = False,
    clear_cache: Annotated[bool, typer.Option("--clear-cache", help="Empty the node cache, as it always does.")] = True,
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
    with common.opened(url, deletes=not dry_run, writes=True) as persistence:

        def run(dry_run: bool) -> EraseReport:
            return persistence.erase(user, namespaces, dry_run=dry_run, **options)

        def describe(report: EraseReport, done: bool) -> list[str]:
            return [*_erased(report, done), f"The whole node cache {'went' if done else 'goes'} too."]

        report = common.planned(run, describe, dry_run=dry_run, yes=yes, as_json=as_json)
    raise typer.Exit(UNREACHED if report.unreached and not dry_run else 0)


def verify(
    thread: Annotated[str | None, typer.Argument(help="Default: everything.", show_default=False)] = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Remove the checkpoints and items that cannot be read.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Read everything, and report missing, damaged and orphaned objects. Exits with 5 on damage.

    Example: langgraph-tigris verify chat-7
    """
    from langgraph_tigris._format import pack_keys

    with common.opened(url) as persistence:
        saver = common.bucket_saver(persistence)
        with output.progress("Reading"):
            report = saver.verify(thread)
        if thread is not None and not report.threads:
            raise InvalidArgumentError(f"Thread {thread!r} has no checkpoints. See `threads`.")
        broken = sorted(
            {p.thread_id for p in report.problems if p.kind in ("missing", "damaged") and p.thread_id is not None}
        )
        packs = [p.object_key for p in report.problems if p.kind == "damaged" and pack_keys.split(p.object_key)]
        if repair and (broken or packs):
            plan = ["This removes the unreadable checkpoints of these threads, which then resume from an earlier one:"]
            plan = plan * bool(broken) + _named(broken) + [f"This drops the damaged part of {key}." for key in packs]
            if not common.go_ahead(plan, report, dry_run=dry_run, yes=yes, as_json=as_json):
                if as_json:
                    raise typer.Exit(DAMAGED)
            elif packs:
                report = saver.verify(repair=True)
            else:
                mended = [problem for each in broken for problem in saver.verify(each, repair=True).problems]
                report.problems = [problem for problem in report.problems if problem.thread_id not in broken] + mended
    read = ", ".join(count(getattr(report, f"{noun}s"), noun) for noun in ("thread", "checkpoint", "item"))
    common.finish(
        as_json,
        vars(report) | {"ok": report.ok},
        *(f"{problem.kind}: {problem.object_key}  {problem.detail}" for problem in report.problems),
        f"Read {read}: {'all whole' if report.ok else 'there is damage'}.",
    )
    raise typer.Exit(0 if report.ok else DAMAGED)
