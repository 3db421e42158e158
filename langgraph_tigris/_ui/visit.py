"""One request for a page: what its address asks for, and the addresses of the pages that it leads to.

Every name is in the query, and none in the path, where a browser would resolve its slashes and dots.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qs, urlencode

from langgraph_tigris._api.persistence import Persistence
from langgraph_tigris._api.saver import TigrisSaver
from langgraph_tigris._api.stores import TigrisStore
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._io.requests import Op
from langgraph_tigris._ui.source import Source

T = TypeVar("T")
# A form's hidden field, which holds a query of its own. HTML could not carry a lone surrogate or a NUL as it is.
KEPT = "kept"


class Page(NamedTuple):
    template: str
    values: dict[str, Any]
    status: int = 200


class NotFoundError(InvalidArgumentError):
    """The address names something that is not there."""


def _parse(query: str) -> dict[str, list[str]]:
    try:
        return parse_qs(query, keep_blank_values=True, errors="surrogatepass")
    except UnicodeDecodeError:
        raise InvalidArgumentError("The address is not valid UTF-8.") from None


def _query(fields: Mapping[str, object]) -> str:
    given = {name: value for name, value in fields.items() if value is not None}
    return urlencode(given, doseq=True, errors="surrogatepass")


class Visit:
    def __init__(self, source: Source, page: str, query: str = "") -> None:
        self.source, self.page, self._fields = source, page, _parse(query)
        self._fields |= _parse(self._fields.pop(KEPT, [""])[0])
        self.fork = self.get("fork")

    def get(self, name: str) -> str | None:
        return self._fields[name][0] if name in self._fields else None

    def all(self, name: str) -> tuple[str, ...]:
        return tuple(self._fields.get(name, ()))

    def needed(self, name: str) -> str:
        if (value := self.get(name)) is None:
            raise InvalidArgumentError(f"The address lacks its {name}.")
        return value

    def number(self, name: str) -> int:
        text = self.get(name) or "0"
        if not (text.isdecimal() and len(text) < 10):
            raise InvalidArgumentError(f"{name} must be a whole number.")
        return int(text)

    def link(self, page: str, **fields: object) -> str:
        """It stays in the fork, unless `fork` says otherwise. It is relative, so it keeps the token."""
        query = self.kept(**fields)
        return f"./{page}?{query}" if query else f"./{page}"

    def again(self, **changes: object) -> str:
        """This page, with some fields changed. None leaves one out."""
        return f"./{self.page}?{_query({**self._fields, **changes})}"

    def kept(self, **fields: object) -> str:
        return _query({"fork": self.fork} | fields)

    @cached_property
    def bundle(self) -> Persistence:
        return self.source.bundle if self.fork is None else self.source.bundle.open_fork(self.fork)

    @property
    def saver(self) -> TigrisSaver:
        return self.bundle.checkpointer

    @property
    def store(self) -> TigrisStore:
        return self.source.store if self.fork is None else self.bundle.store

    def run(self, op: Op[T]) -> T:
        return self.saver._run(op)
