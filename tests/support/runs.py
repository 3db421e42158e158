"""A graph's run as the saver sees it, for the simulator, which has neither LangGraph nor an event loop."""

from uuid import uuid4

from langgraph_tigris._checkpoints.config import locate
from langgraph_tigris._runs import chains, ending, running


def start(saver, config):
    """The run whose first read has that config, with its chain seen. `get.begin` makes that read."""
    chains._Watcher().on_chain_start(None, {}, run_id=uuid4())
    return running.begin(saver._ctx, locate(saver._ctx, config)[0], config)


def forget(saver, run):
    """All that happens if its process dies."""
    chains._Watcher().on_chain_end(None, run_id=run.chain.id)
    running.forget(saver._ctx, run)


def end(saver, run, error=None):
    forget(saver, run)
    return ending.end(saver._ctx, run, error)
