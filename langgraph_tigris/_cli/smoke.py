"""`smoke`: a real graph and a store item, there and back."""

import asyncio
import secrets
import time
from typing import Annotated, Any, TypedDict

import typer

from langgraph_tigris._cli import common
from langgraph_tigris._cli.common import Json, Url
from langgraph_tigris._cli.demo import NO_EXPIRY
from langgraph_tigris._errors import TigrisError


class _State(TypedDict):
    text: str


def smoke(
    use_async: Annotated[bool, typer.Option("--async", help="Use the async classes.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Pause and resume a real graph, write and read a store item, and clean up.

    Example: langgraph-tigris smoke --async
    """
    from langgraph.config import get_store
    from langgraph.graph import START, StateGraph
    from langgraph.types import Command, interrupt

    from langgraph_tigris import aio, open_graph
    from langgraph_tigris._databases.databases import masked
    from langgraph_tigris._format import pack_keys
    from langgraph_tigris._io.pager import delete_under

    name = f"smoke-{secrets.token_hex(6)}"
    config = common.config(name)

    def ask(state: _State) -> _State:
        text = state["text"] + interrupt("go on?")
        get_store().put((name,), "item", {"text": text}, index=False)
        return {"text": text}

    builder = StateGraph(_State).add_node(ask).add_edge(START, "ask")

    def turn(given: Any) -> Any:
        """Each turn opens everything anew, so the second reads the bucket and no cache."""

        async def awaited() -> Any:
            async with aio.open_graph(builder, url, **NO_EXPIRY) as graph:
                return await graph.ainvoke(given, config)

        if use_async:
            return asyncio.run(awaited())
        with open_graph(builder, url, **NO_EXPIRY) as graph:
            return graph.invoke(given, config)

    started = time.perf_counter()
    with open_graph(builder, url, **NO_EXPIRY) as graph:
        # LangGraph types both as optional.
        saver: Any = graph.checkpointer
        store: Any = graph.store
        try:
            turn({"text": "pause"})
            state, item = turn(Command(resume="d")), store.get((name,), "item")
        finally:
            saver.delete_thread(name)
            store.delete((name,), "item")
            if hasattr(saver, "_connection"):
                # Nothing else knows the name, so no write is under way that a fence or a log would have to stop.
                saver._run(delete_under(saver._ctx.keys.thread(name)))
                saver._run(delete_under(pack_keys.folder(saver._ctx.keys.prefix, (name,))))
    if state != {"text": "paused"} or item is None or item.value != state:
        raise TigrisError("The graph or the store did not give back what was saved. Run `langgraph-tigris doctor`.")
    seconds = round(time.perf_counter() - started, 2)
    where = masked(str(getattr(saver, "url", url or "the configured database")))
    line = f"A graph paused and resumed, and the store works, in {where} ({seconds} s)."
    common.finish(as_json, {"ok": True, "seconds": seconds}, line)
