"""What `ui --demo` shows: conversations that a real graph has on the spot, in memory."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from langgraph.types import Command

from langgraph_tigris._api.saver import TigrisSaver
from langgraph_tigris._ui import sample_graph, source

_MEMORIES: dict[tuple[tuple[str, ...], str], dict[str, Any]] = {
    (("customers", "customer-17"), "delivery"): {"text": "Leave parcels at the side door.", "from": "ticket-4790"},
    (("customers", "customer-17"), "contact"): {"text": "Prefers email to calls.", "from": "ticket-4712"},
    (("customers", "customer-23"), "delivery"): {"text": "Third floor, with no lift.", "from": "ticket-4655"},
    (("customers", "customer-58"), "materials"): {"text": "Allergic to wool.", "from": "ticket-4801"},
    (("policies",), "refunds"): {"text": "A person approves every refund.", "version": 3},
}
# A thread's id, its user, its title and its inputs.
_TICKETS: list[tuple[str, str, str, list[Any]]] = [
    (
        "ticket-4821",
        "customer-17",
        "Cracked desk lamp",
        ["Order 1042 came with a cracked shade. Can I have a refund?", Command(resume="approve"), "Thank you!"],
    ),
    (
        "ticket-4822",
        "customer-23",
        "Armchair in the wrong colour",
        ["Order 1077 is grey, not green. A refund, please."],
    ),
    ("ticket-4823", "customer-58", "Missing rug", ["Which days do you deliver?", "And where is order 3305?"]),
    ("ticket-4824", "customer-23", "Bookshelf delivery", ["Where is order 2210?", "Which days do you deliver?"]),
    ("ticket-4825", "customer-31", "Returning a gift", ["How long do I have to return a gift?"]),
    ("ticket-4826", "customer-17", "Sale items", ["Can I return something from the sale?", "Do you ship to Mars?"]),
]


@contextmanager
def opened() -> Iterator[source.Source]:
    url = source.in_memory()
    with TigrisSaver(url, fallback=None, ttl=None) as saver:
        _fill(saver)
    with source.opened(url) as made:
        yield replace(made, label="sample conversations")


def _fill(saver: TigrisSaver) -> None:
    store = saver.store()
    for (namespace, key), value in _MEMORIES.items():
        store.put(namespace, key, value)
    graph = sample_graph.builder().compile(saver, store=store)

    def talk(thread_id: str, user_id: str, title: str, inputs: list[Any]) -> None:
        for given in inputs:
            with suppress(TimeoutError):
                graph.invoke(_said(given) if isinstance(given, str) else given, _config(thread_id, user_id))
        saver.update_thread(thread_id, {"title": title})

    with ThreadPoolExecutor(len(_TICKETS)) as pool:
        list(pool.map(lambda ticket: talk(*ticket), _TICKETS))
    saver.snapshot("before-the-sale")

    # The customer edits their last message, which leaves a branch behind.
    first, *_ = saver.turns("ticket-4826")
    edit = _config("ticket-4826", "customer-17", **first.after["configurable"])
    graph.invoke(_said("Do you deliver at weekends?"), edit)

    store.put(("customers", "customer-31"), "gifts", {"text": "Wants gift receipts.", "from": "ticket-4825"})

    fork = saver.fork("longer-returns")
    fork.store().put(("policies",), "returns", {"text": "Returns are free for 60 days.", "version": 1})
    fork.replay(sample_graph.builder(return_days=60))

    # This one closes the tab while the answer streams.
    stream: Any = graph.stream(_said("Has order 2210 left the warehouse?"), _config("ticket-4827", "customer-44"))
    next(stream)
    stream.close()
    saver.update_thread("ticket-4827", {"title": "Has it shipped?"})


def _said(text: str) -> Any:
    return {"messages": [("user", text)]}


def _config(thread: str, user_id: str, **more: Any) -> Any:
    return {"configurable": {"thread_id": thread, "user_id": user_id} | more}
