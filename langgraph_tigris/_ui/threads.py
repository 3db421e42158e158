"""The list of threads, one thread, and one step."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from langgraph_tigris._conversations import window, words
from langgraph_tigris._conversations.state import plain_state, replayed_channels
from langgraph_tigris._errors import DamagedObjectError, InvalidArgumentError
from langgraph_tigris._format import limits, names
from langgraph_tigris._io.context import USER_ID
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import both
from langgraph_tigris._reports import Step, ThreadSummary
from langgraph_tigris._ui.visit import NotFoundError, Page, Visit

_PAGE = 25
# How many threads one page of a search for words reads.
_SEARCHED = 300
_HOURS = {"1h": 1, "24h": 24, "7d": 7 * 24, "30d": 30 * 24}


def listing(visit: Visit) -> Page:
    saver, cursor = visit.saver, visit.get("before")
    user, query, since = ((visit.get(name) or "").strip() for name in ("user", "q", "since"))
    if since and since not in _HOURS:
        raise InvalidArgumentError(f"since must be one of {', '.join(_HOURS)}.")
    status: Any = visit.get("status") or None
    start = datetime.now(UTC) - timedelta(hours=_HOURS[since]) if since else None

    def page_after(before: str | None, limit: int = _PAGE) -> Op[list[ThreadSummary]]:
        return saver._search_threads({USER_ID: user} if user else None, status, limit, before, since=start)

    if matches := words.matcher(saver._ctx, query):
        found = visit.run(words.search_a_stretch(page_after, matches, cursor, _PAGE, _SEARCHED))
        if found.unreadable == found.searched > 0:
            _raise_if_none_opens(visit, visit.run(page_after(cursor, 1)))
    else:
        rows = visit.run(page_after(cursor, _PAGE + 1))
        found = words.Found(rows[:_PAGE], cursor=rows[_PAGE - 1].cursor if len(rows) > _PAGE else None)
        _raise_if_none_opens(visit, rows)
    may_be_an_id = query and not cursor and len(names.to_bytes(query)) <= limits.THREAD_ID_BYTES
    named = saver.get_thread(query) if may_be_an_id else None
    return Page(
        "threads.html",
        {"found": found, "named": named, "status": status, "user": user, "query": query, "since": since},
    )


def _raise_if_none_opens(visit: Visit, rows: list[ThreadSummary]) -> None:
    """A missing key hides every thread, and its page says more than a list of them would."""
    if rows and all(row.status == "unreadable" for row in rows):
        with suppress(DamagedObjectError):
            visit.saver.get_tuple(rows[0].config)


def thread(visit: Visit) -> Page:
    saver, thread_id, namespace = visit.saver, visit.needed("id"), visit.get("ns") or ""
    before = visit.get("before")
    position = None if before is None else window.Position(before, visit.needed("line"))
    summary, shown = visit.run(
        both(saver._get_thread(thread_id), window.newest(saver._ctx, thread_id, namespace, position))
    )
    if summary is None:
        raise NotFoundError(f"There is no thread {thread_id!r}. It may have been deleted, or have expired.")
    values = {"summary": summary, "window": shown, "is_newest": position is None}
    return Page("thread.html", values | _around(visit, thread_id, namespace, shown))


def step(visit: Visit) -> Page:
    saver, thread_id, namespace = visit.saver, visit.needed("id"), visit.get("ns") or ""
    checkpoint_id, task_id = visit.needed("at"), visit.get("task")
    place: dict[str, Any] = {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    saved = saver.get_tuple({"configurable": place}) if checkpoint_id else None
    if saved is None:
        raise NotFoundError(f"Thread {thread_id!r} has no checkpoint {checkpoint_id!r}. It may have been pruned.")
    histories = saver.get_delta_channel_history(config=saved.config, channels=replayed_channels(saved))
    shown = visit.run(window.ending_at(saver._ctx, thread_id, namespace, checkpoint_id, 1))
    if namespace:
        # LangGraph finds its way into a subgraph by the checkpoint of each graph around it.
        place["checkpoint_map"] = {**(saved.metadata.get("parents") or {}), namespace: checkpoint_id}
    values = {
        "saved": saved,
        "state": plain_state(saved, histories),
        "steps": [each for each in shown.steps if task_id in (None, shown.task_ids.get(id(each)))],
        "place": place,
        "parent_id": shown.parent_id,
    }
    return Page("step.html", values | _around(visit, thread_id, namespace, shown))


def _around(visit: Visit, thread_id: str, namespace: str, shown: window.Window) -> dict[str, Any]:
    """Where the steps of a window lead."""
    called = visit.run(window.subgraphs(visit.saver._ctx, thread_id, namespace, shown))

    def link_to(step: Step) -> str:
        at, task = step.config["configurable"]["checkpoint_id"], shown.task_ids.get(id(step)) if step.node else None
        return visit.link("step", id=thread_id, ns=namespace or None, at=at, task=task)

    return {
        "thread_id": thread_id,
        "ns": namespace,
        "link_to": link_to,
        "subgraphs_of": lambda step: called.get(id(step), []),
    }
