"""The serializer for the other end of a migration with Redis, whose values cannot be carried as bytes."""

import importlib
from contextlib import suppress
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_tigris._errors import UnsupportedError
from langgraph_tigris._format.opaque import Extension, unpack


class LoadingSerializer(JsonPlusSerializer):
    """LangGraph loads an object whose class it cannot import as plain data, and the copy would stay that way."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] == "msgpack":
            _check_classes(unpack(data[1]))
        return super().loads_typed(data)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        _check_classes(obj)
        return super().dumps_typed(obj)


def _check_classes(value: Any) -> None:
    match value:
        case Extension():
            _check_extension(unpack(value.data))
        # What Redis's serializer leaves of an object that it could not build.
        case {"lc": 2, "type": "constructor", "id": [*modules, str(name)]}:
            _check_import(".".join(map(str, modules)), name)
        case dict():
            _check_classes(list(value.values()))
        case list() | tuple():
            for each in value:
                _check_classes(each)


def _check_extension(content: Any) -> None:
    match content:
        case [str(module), str(name), *arguments] if name.isidentifier():
            _check_import(module, name)
            _check_classes(arguments)


def _check_import(module: str, name: str) -> None:
    with suppress(ImportError, ValueError):
        if hasattr(importlib.import_module(module), name):
            return
    raise UnsupportedError(
        f"A migration with Redis has to load each value, and {module}.{name} cannot be imported. Run it where your "
        "application's classes are."
    )
