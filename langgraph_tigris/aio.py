"""The async twins: opening, `setup` and this library's own methods are awaited."""

from langgraph_tigris._api.savers import AsyncTigrisSaver

__all__ = ["AsyncTigrisSaver"]
