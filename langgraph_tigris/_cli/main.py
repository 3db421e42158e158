"""The entry point: registers the commands, and turns every ending into an exit code."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable

import typer

from langgraph_tigris import _errors
from langgraph_tigris._cli import (
    changes,
    cleanup,
    demo,
    doctor,
    export,
    inspect,
    migrate,
    output,
    smoke,
    store,
    transfer,
    ui,
    upgrade,
)

app = typer.Typer(
    help="""See, fork, clean and move LangGraph state in a Tigris or S3 bucket.

    Write a duration as 15min, 12h, 7d or '30 days', and a store namespace with dots, as in memories.ann.
    A command that only reads imports no type that the data names, and refreshes no TTL. Ctrl-C exits with 130.
    """,
    epilog="Example: langgraph-tigris demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: list[Callable[..., None]] = [
    *(demo.demo, doctor.doctor, smoke.smoke, doctor.env),
    *(inspect.threads, inspect.history, inspect.show, inspect.diff, inspect.du, export.export, ui.ui),
    *(transfer.fork, transfer.snapshot, transfer.branch, transfer.copy, migrate.migrate, upgrade.upgrade),
    upgrade.rekey,
    *(changes.changes, changes.promote, changes.restore),
    *(cleanup.prune, cleanup.sweep, cleanup.erase, cleanup.verify),
]
for _command in _COMMANDS:
    app.command()(_command)
_store = typer.Typer(help="List, read and search store items.", epilog="Example: langgraph-tigris store list users")
_store.command()(store.namespaces)
_store.command("list")(store.list_items)
_store.command()(store.get)
_store.command()(store.search)
app.add_typer(_store, name="store", no_args_is_help=True)
app.command(hidden=True)(demo.demo_resume)

_EXIT_CODES: list[tuple[type[Exception], int]] = [
    (_errors.InvalidArgumentError, 2),
    (_errors.ConfigurationError, 3),
    (_errors.UnavailableError, 4),
    (_errors.DamagedObjectError, 5),
    (_errors.FormatVersionError, 5),
]


def main() -> None:
    # A shell leaves Ctrl-C ignored in what it starts in the background.
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, _on_ctrl_c)
    sys.unraisablehook = _on_error_in_a_finalizer
    run()


def _on_ctrl_c(*_: object) -> None:
    """After the first, Python waits for the requests that are under way. A second ends that, without a traceback."""
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    raise KeyboardInterrupt


def _on_error_in_a_finalizer(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python would print a Ctrl-C that lands there, and carry on. Every command is safe to stop at any point."""
    if unraisable.exc_type is KeyboardInterrupt:
        os._exit(130)
    sys.__unraisablehook__(unraisable)


def run() -> None:
    # The commands print what they skipped, and why a request failed. The library's log would say it twice.
    for name in ("skips", "requests"):
        logging.getLogger(f"langgraph_tigris.{name}").addHandler(logging.NullHandler())
    warnings.showwarning = lambda message, *_, **__: output.say(f"warning: {message}", "yellow", stderr=True)
    try:
        try:
            app(prog_name="langgraph-tigris")
        finally:
            sys.stdout.flush()
    except _errors.TigrisError as error:
        output.say(f"error: {error}", "red", stderr=True)
        sys.exit(next((code for kind, code in _EXIT_CODES if isinstance(error, kind)), 1))
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if os.environ.get("LANGGRAPH_TIGRIS_TRACEBACK"):
            raise
        # Its message may quote stored state.
        message = f"error: unexpected {type(error).__name__}. Set LANGGRAPH_TIGRIS_TRACEBACK=1 to see where."
        output.say(message, "red", stderr=True)
        sys.exit(1)
