"""The two public savers. They differ only in whether our own methods are awaited."""

from langgraph_tigris._api.base import awaited, blocking
from langgraph_tigris._api.saver import Saver


class TigrisSaver(Saver):
    """A LangGraph checkpointer on a Tigris or S3 bucket, a folder, or memory."""

    setup = blocking(Saver._setup)


class AsyncTigrisSaver(Saver):
    """A TigrisSaver whose own methods are awaited. Inside `async with`, it uses aioboto3 if installed."""

    setup = awaited(Saver._setup)
