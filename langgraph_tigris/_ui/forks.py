"""Forks, snapshots and replays."""

from typing import Any

from langgraph_tigris._admin.usage import kept_alive
from langgraph_tigris._conversations import stored_replays
from langgraph_tigris._io.waves import both
from langgraph_tigris._reports import Changes
from langgraph_tigris._ui.visit import NotFoundError, Page, Visit

_CHANGES, _ROWS = 100, 50


def listing(visit: Visit) -> Page:
    forking = visit.source.bundle.checkpointer._forking()
    ((forks, unreadable), snapshots), sizes = visit.source.bundle.checkpointer._run(
        both(both(forking.scan(), forking.snapshots.scan()), kept_alive(forking))
    )
    values = {
        "forks": forks,
        "unreadable": unreadable,
        "snapshots": [snapshot for snapshot, _ in snapshots],
        "fork_sizes": {size.name: size for size in sizes if size.kind != "snapshot"},
        "snapshot_sizes": {size.name: size for size in sizes if size.kind == "snapshot"},
    }
    return Page("forks.html", values)


def fork(visit: Visit) -> Page:
    name = visit.needed("name")
    saver = visit.source.bundle.checkpointer.open_fork(name)
    changes, replays = visit.source.bundle.changes(name), saver._run(stored_replays.replays(saver._ctx))
    return Page("fork.html", {"name": name, "replays": replays} | _paged(visit, changes))


def snapshot(visit: Visit) -> Page:
    bundle, version = visit.source.bundle, visit.needed("version")
    found, pin = bundle.checkpointer._run(bundle.checkpointer._forking().snapshots.find(version))
    if pin is None:
        # One of Tigris's own is read through a fork of it, and making that would be a write.
        return Page("snapshot.html", {"snapshot": found, "changes": None})
    changes = bundle.restore(found.name or version, dry_run=True)
    # A restore would add what has been deleted since.
    for part in (changes.threads, changes.items):
        vars(part).update(added=part.deleted, deleted=part.added)
    return Page("snapshot.html", {"snapshot": found} | _paged(visit, changes))


def _paged(visit: Visit, changes: Changes) -> dict[str, Any]:
    skip = visit.number("skip")
    rows = [
        (what, how, name)
        for what, part in (("thread", changes.threads), ("item", changes.items))
        for how, named in vars(part).items()
        for name in named
    ]
    more = skip + _CHANGES if len(rows) > skip + _CHANGES else None
    return {"changes": changes, "rows": rows[skip : skip + _CHANGES], "more": more}


def replay(visit: Visit) -> Page:
    name, run, skip = visit.needed("name"), visit.needed("run"), visit.number("skip")
    saver = visit.source.bundle.checkpointer.open_fork(name)
    thread_ids = saver._run(stored_replays.replays(saver._ctx, run)).get(run)
    if thread_ids is None:
        raise NotFoundError(f"Fork {name!r} holds no replay {run!r}.")
    rows = saver._run(stored_replays.rows_of(saver._ctx, thread_ids))
    rows.sort(key=lambda row: (not row.changed, not row.skipped))
    values = {
        "name": name,
        "rows": rows[skip : skip + _ROWS],
        "total": len(rows),
        "changed": sum(row.changed for row in rows),
        "more": skip + _ROWS if len(rows) > skip + _ROWS else None,
    }
    return Page("replay.html", values)
