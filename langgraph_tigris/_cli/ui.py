"""`ui`: the viewer."""

from contextlib import ExitStack
from importlib.util import find_spec
from typing import Annotated

import typer

from langgraph_tigris._cli import output
from langgraph_tigris._cli.common import Url
from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: any free port.", show_default=False)] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    demo: Annotated[bool, typer.Option("--demo", help="Show sample conversations, which are kept in memory.")] = False,
    url: Url = None,
) -> None:
    """Look at threads, memories and forks in a browser. It only reads, and only this machine can reach it.

    Example: langgraph-tigris ui --demo
    """
    if demo and url is not None:
        raise InvalidArgumentError("--demo shows samples of its own, and reads no --url. Leave one of the two out.")
    if not all(map(find_spec, ("jinja2", "starlette", "uvicorn"))):
        raise ConfigurationError("The viewer needs its extra: pip install 'langgraph-tigris[ui]'")
    from langgraph_tigris._ui import samples, server, source

    with ExitStack() as stack:
        listener = stack.enter_context(server.listen(port))
        with output.progress("Opening") as advance:
            shown = stack.enter_context(samples.opened() if demo else source.opened(url, lambda n: advance(n, None)))
        viewer = server.Viewer(shown, listener)
        output.say(f"Showing {shown.label} at {viewer.address}")
        output.say("Anyone on this machine who has that address can read it all. Ctrl-C ends the viewer.")
        if not no_browser:
            viewer.open_a_browser()
        viewer.run()
