"""Telling LangGraph's database classes apart by their modules, since their packages are optional."""

# Their stores hold documents, and have no sweeper.
DOCUMENTS = ("redis", "mongodb")
_KINDS = ("sqlite", "postgres", *DOCUMENTS)


def kind_of(holder: object) -> str | None:
    """Which database a saver, a store or a serializer is for."""
    paths = (base.__module__.split(".") for base in type(holder).__mro__)
    return next((path[2] for path in paths if path[0] == "langgraph" and path[2:] and path[2] in _KINDS), None)
