"""Commands that make copies: fork, snapshot, branch and copy."""

from typing import Annotated, Any

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import DryRun, Json, Thread, Url, Yes
from langgraph_tigris._errors import InvalidArgumentError

NewThread = Annotated[str, typer.Argument(help="The new thread's id.", show_default=False)]


def fork(
    name: Annotated[str | None, typer.Argument(help="Without a name, list the forks.", show_default=False)] = None,
    drop: Annotated[bool, typer.Option("--drop", help="Delete the fork and all that it holds.")] = False,
    mode: Annotated[str, typer.Option(help="auto, native (never copy) or copy.")] = "auto",
    snapshot: Annotated[str | None, typer.Option(help="Fork this snapshot, by name or version.")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Fork the threads, store and cache, list the forks, or drop one.

    Example: langgraph-tigris fork exp, and later: langgraph-tigris fork exp --drop
    """
    if (drop and name is None) or (dry_run and not drop):
        raise InvalidArgumentError("--drop needs a fork's name, and --dry-run goes with --drop.")
    with common.opened(url) as persistence:
        if name is None:
            names = common.bucket_saver(persistence).forks()
            return common.finish(as_json, names, *names)
        if drop:
            plan = [f"This deletes fork {name!r} and all that it holds."]
            # An earlier drop may have been cut short, and then the fork no longer opens.
            if dry_run or not yes:
                plan.append(f"It is at {common.bucket_saver(persistence).open_fork(name).url}")
            if common.go_ahead(plan, {"dropped": name}, dry_run=dry_run, yes=yes, as_json=as_json):
                persistence.drop_fork(name)
                common.finish(as_json, {"dropped": name}, "Dropped.")
            return None
        how: Any = mode.lower()
        with output.progress("Objects") as advance:
            made = common.bucket_saver(persistence.fork(name, mode=how, snapshot=snapshot, progress=advance))
    return common.finish(
        as_json, {"name": name, "kind": made.fork_kind, "url": made.url}, f"Made a {made.fork_kind} fork at {made.url}"
    )


def snapshot(
    name: Annotated[str | None, typer.Argument(help="Without a name, list the snapshots.", show_default=False)] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Take a snapshot of a Tigris bucket, or list them.

    Example: langgraph-tigris snapshot before-release
    """
    with common.opened(url) as persistence:
        saver = common.bucket_saver(persistence)
        snapshots = saver.snapshots() if name is None else [saver.snapshot(name)]
    if as_json:
        return output.as_json(snapshots)
    return output.table(("version", "name", "created"), (tuple(vars(each).values()) for each in snapshots))


def branch(
    thread: Thread,
    new: NewThread,
    checkpoint: Annotated[str | None, typer.Option(help="A checkpoint id. Default: the latest.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Start a new thread from one checkpoint of another.

    Example: langgraph-tigris branch chat-7 what-if
    """
    with common.opened(url) as persistence:
        common.bucket_saver(persistence).branch(common.config(thread, checkpoint), new)
    common.finish(as_json, {"thread_id": new}, f"Branched {thread!r} as {new!r}.")


def copy(thread: Thread, new: NewThread, url: Url = None, as_json: Json = False) -> None:
    """Copy a thread with its whole history.

    Example: langgraph-tigris copy chat-7 chat-7-copy
    """
    from langgraph_tigris._cli import values

    with common.opened(url) as persistence:
        saver = common.bucket_saver(persistence)
        values.find(saver, common.config(thread))
        saver.copy_thread(thread, new)
    common.finish(as_json, {"thread_id": new}, f"Copied {thread!r} to {new!r}.")
