"""`demo`: a graph pauses for approval in one process, and another resumes it."""

import os
import secrets
import subprocess
import sys
from typing import Annotated, Any

import typer

from langgraph_tigris._cli import common, output
from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError, TigrisError

# Empty TTLs, or the settings would start a sweeper on whatever else is stored there.
NO_EXPIRY: Any = {"thread_ttl": {}, "store_ttl": {}}


def demo(
    url: Annotated[str, typer.Argument(help="Where to store the state.")] = "./.langgraph-tigris",
    reject: Annotated[bool, typer.Option("--reject", help="Have the reviewer reject the request.")] = False,
    model: Annotated[str | None, typer.Option(help="A LangChain chat model, as provider:name.")] = None,
) -> None:
    """Pause a graph for approval, and resume it in a second process.

    Example: langgraph-tigris demo s3://my-bucket --reject
    """
    from langgraph_tigris import TigrisSaver, open_graph
    from langgraph_tigris._checkpoints.thread_listing import list_thread
    from langgraph_tigris._cli import demo_graph
    from langgraph_tigris._databases.databases import masked

    if url.strip().lower().startswith("memory://"):
        raise InvalidArgumentError("A second process cannot see memory://. Give the demo a folder or a bucket.")
    context = demo_graph.Reviewing(_chat_model(model) if model else None)
    traveller = f"employee-{secrets.randbelow(10_000)}"
    small, large = (f"demo-{size}-{secrets.token_hex(3)}" for size in ("small", "large"))
    with open_graph(demo_graph.builder(), url, **NO_EXPIRY) as graph:
        saver = graph.checkpointer
        output.say(f"Process {os.getpid()} stores its state in {masked(url)}", "bold")
        for thread_id, destination, cost in ((small, "Leeds", 240), (large, "Tokyo", 4800)):
            request = {"traveller": traveller, "destination": destination, "cost": cost}
            try:
                state = graph.invoke(request, common.config(thread_id), context=context)
            except Exception as error:
                if model is None or isinstance(error, TigrisError):
                    raise
                raise ConfigurationError(f"The model {model!r} failed with {type(error).__name__}.") from error
            output.say(f"${cost:,} to {destination}: {state['status']}")
        output.say(f"Paused at interrupt() with this brief: {state['__interrupt__'][0].value}")

        sys.stdout.flush()
        command = [sys.executable, "-m", "langgraph_tigris", "demo-resume", large, "reject" if reject else "approve"]
        # The URL goes by standard input, since other users can read a command line.
        if code := subprocess.run(command, input=url, text=True, check=False).returncode:
            raise typer.Exit(code)
        assert graph.store is not None
        for item in reversed(graph.store.search(demo_graph.APPROVED, filter={"traveller": traveller})):
            output.say(f"The store has approved: {item.key}, ${item.value['cost']:,}")

        output.say(f"Threads {small} and {large}, and what the store has approved, stay there.")

        output.say("")
        output.say(f"The checkpoints of thread {large}", "bold")
        history = reversed(list(graph.get_state_history(common.config(large))))
        output.table(
            ("step", "checkpoint", "status", "next"),
            (
                (
                    (s.metadata or {})["step"],
                    s.config["configurable"]["checkpoint_id"],
                    s.values.get("status"),
                    *s.next,
                )
                for s in history
            ),
        )
        if not isinstance(saver, TigrisSaver):
            return
        listing = saver._run(list_thread(saver._ctx, large))
        output.say("")
        output.say(f"The objects that hold them, under {listing.thread}", "bold")
        for meta in listing.objects:
            output.say(f"{meta.size:6,} B  {meta.key.removeprefix(listing.thread)}")


def demo_resume(thread_id: str, decision: str) -> None:
    """The demo's second process."""
    from langgraph.types import Command

    from langgraph_tigris import open_graph
    from langgraph_tigris._cli import demo_graph

    with open_graph(demo_graph.builder(), sys.stdin.read(), **NO_EXPIRY) as graph:
        state = graph.invoke(Command(resume=decision), common.config(thread_id), context=demo_graph.Reviewing())
    output.say(f"Process {os.getpid()} resumed it with the decision: {state['status']}", "bold")


def _chat_model(name: str) -> Any:
    try:
        from langchain.chat_models import init_chat_model
    except ImportError as error:
        raise ConfigurationError(
            "--model needs LangChain and your provider's package: pip install langchain"
        ) from error
    try:
        return init_chat_model(name)
    except Exception as error:
        # Other errors may quote the provider's API key.
        shown = isinstance(error, ImportError) or type(error) is ValueError
        why = str(error).strip().partition("\n")[0] if shown else f"{type(error).__name__}. Is its API key set?"
        raise ConfigurationError(f"The model {name!r} cannot be opened: {why}") from error
