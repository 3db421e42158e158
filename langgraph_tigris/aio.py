"""The async twins: opening, `setup` and this library's own methods are awaited."""

from langgraph_tigris._api.bundles import aopen_graph as open_graph
from langgraph_tigris._api.bundles import aopen_persistence as open_persistence
from langgraph_tigris._api.persistence import AsyncPersistence
from langgraph_tigris._api.saver import AsyncTigrisSaver
from langgraph_tigris._api.stores import AsyncTigrisStore

__all__ = ["AsyncPersistence", "AsyncTigrisSaver", "AsyncTigrisStore", "open_graph", "open_persistence"]
