"""Commands that make copies: fork, snapshot, branch and copy."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, cast

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._cli.common import DryRun, Json, Thread, Url, Yes
from langgraph_tigris._errors import DamagedObjectError, InvalidArgumentError, UnsupportedError

if TYPE_CHECKING:
    from langgraph_tigris import Persistence, TigrisSaver
    from langgraph_tigris._forks.forks import Mode

NewThread = Annotated[str, typer.Argument(help="The new thread's id.", show_default=False)]


def fork(
    name: Annotated[str | None, typer.Argument(help="Without a name, list the forks.", show_default=False)] = None,
    drop: Annotated[bool, typer.Option("--drop", help="Delete the fork and all that it holds.")] = False,
    mode: Annotated[str, typer.Option(help="auto, overlay, native or copy.")] = "auto",
    snapshot: Annotated[str | None, typer.Option(help="Fork this snapshot, by name or version.")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Fork the threads and the store without copying them, list the forks, or drop one.

    Example: langgraph-tigris fork exp, and later: langgraph-tigris fork exp --drop
    """
    if drop and name is None:
        raise InvalidArgumentError("--drop needs a fork's name.")
    if (dry_run or yes) and not drop:
        raise InvalidArgumentError("--dry-run and --yes go with --drop.")
    if (mode != "auto" or snapshot is not None) and (drop or name is None):
        raise InvalidArgumentError("--mode and --snapshot are for making a fork. Give its name, and no --drop.")
    with common.opened(url, writes=True) as persistence:
        if name is None:
            return _list_forks(common.bucket_saver(persistence), as_json)
        if drop:
            plan = [f"This deletes fork {name!r} and all that it holds."]
            # An earlier drop may have been cut short, and then the fork no longer opens.
            if dry_run or not yes:
                with suppress(DamagedObjectError):
                    plan.append(f"It is at {common.bucket_saver(persistence).open_fork(name).url}")
            if common.go_ahead(plan, {"dropped": name}, dry_run=dry_run, yes=yes, as_json=as_json):
                persistence.drop_fork(name)
                common.finish(as_json, {"dropped": name}, "Dropped.")
            return None
        how = cast("Mode", mode.lower())
        with output.progress("Objects") as advance:
            forked = persistence.fork(name, mode=how, snapshot=snapshot, progress=advance)
    made = common.bucket_saver(forked)
    details = {"name": name, "kind": made.fork_kind, "url": made.url}
    lines = [f"Made a fork ({made.fork_kind}) at {made.url}"]
    if (store_url := _store_url(forked)) != made.url:
        details["store_url"] = store_url
        lines.append(f"Its store is at {store_url}")
    return common.finish(as_json, details, *lines)


def _list_forks(saver: "TigrisSaver", as_json: bool) -> None:
    forks, unreadable = saver._run(saver._forking().scan())
    if as_json:
        output.as_json(list(forks))
    else:
        address = saver._connection.address
        urls = {name: replace(address, name=each.bucket, prefix=each.prefix).url for name, each in forks.items()}
        output.table(("name", "kind", "url"), ((name, each.kind, urls[name]) for name, each in forks.items()))
    if unreadable:
        raise DamagedObjectError(" ".join(f"Fork {name!r} is left out. {why}" for name, why in unreadable.items()))


def _store_url(persistence: "Persistence") -> str | None:
    """None for a database."""
    return getattr(persistence.store, "url", None)


def snapshot(
    name: Annotated[str | None, typer.Argument(help="Without a name, list the snapshots.", show_default=False)] = None,
    drop: Annotated[bool, typer.Option("--drop", help="Delete the snapshot.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Take a snapshot of the threads and the store, list the snapshots, or drop one.

    Example: langgraph-tigris snapshot before-release
    """
    if (drop and name is None) or ((dry_run or yes) and not drop):
        raise InvalidArgumentError("--drop needs a snapshot's name, and --dry-run and --yes go with --drop.")
    with common.opened(url, writes=True) as persistence:
        saver = common.bucket_saver(persistence)
        holder = persistence if _store_url(persistence) else saver
        if name is not None and drop:
            if dry_run or not yes:
                saver._run(saver._forking().snapshots.find(name))
            plan = [f"This deletes snapshot {name!r}, and what only it keeps."]
            if common.go_ahead(plan, {"dropped": name}, dry_run=dry_run, yes=yes, as_json=as_json):
                holder.drop_snapshot(name)
                common.finish(as_json, {"dropped": name}, "Dropped.")
            return None
        if name is not None and holder is saver:
            raise UnsupportedError(
                "The store is in a database, so a snapshot would lack its items. To take one of the threads alone, "
                "name their bucket with --url."
            )
        snapshots = saver.snapshots() if name is None else [holder.snapshot(name)]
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
    if checkpoint is not None and not checkpoint.strip():
        raise InvalidArgumentError("--checkpoint is empty. Leave it out to branch from the latest.")
    with common.opened(url, writes=True) as persistence:
        common.bucket_saver(persistence).branch(common.config(thread, checkpoint), new)
    common.finish(as_json, {"thread_id": new}, f"Branched {thread!r} as {new!r}.")


def copy(thread: Thread, new: NewThread, url: Url = None, as_json: Json = False) -> None:
    """Copy a thread with its whole history.

    Example: langgraph-tigris copy chat-7 chat-7-copy
    """
    from langgraph_tigris._cli import values

    if thread == new:
        raise InvalidArgumentError("A copy needs a thread id of its own.")
    with common.opened(url, writes=True) as persistence:
        saver = common.bucket_saver(persistence)
        values.find(saver, common.config(thread))
        saver.copy_thread(thread, new)
    common.finish(as_json, {"thread_id": new}, f"Copied {thread!r} to {new!r}.")
