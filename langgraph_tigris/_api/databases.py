"""LangGraph's own savers and stores, for sqlite:/// and postgresql:// URLs."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langgraph_tigris._errors import ConfigurationError

_SCHEMES = {"sqlite": "sqlite", "postgres": "postgres", "postgresql": "postgres"}


def kind(url: object) -> str | None:
    """Which extra opens the URL, or None when it is not a database's."""
    scheme, separator, _ = str(url).strip().partition("://")
    # SQLAlchemy's URLs name a driver, as in postgresql+psycopg://.
    return _SCHEMES.get(scheme.lower().partition("+")[0]) if separator else None


def masked(url: object) -> str:
    if kind(url) == "sqlite" or str(url).strip().lower().startswith(("/", ".", "~", "file:")):
        return str(url)
    return re.sub(
        r"\?.*", "?***", re.sub(r"(://|^(?!.*://)).*@", r"\1***@", str(url), flags=re.DOTALL), flags=re.DOTALL
    )


def sqlite_path(url: object) -> str:
    """As in SQLAlchemy: three slashes start a relative path, and four an absolute one."""
    rest = str(url).strip().partition("://")[2]
    if not rest.startswith("/") or len(rest) < 2:
        raise ConfigurationError("A SQLite URL is sqlite:///relative.db or sqlite:////absolute/path.db.")
    return str(Path(rest[1:]).expanduser())


def load_class(url: object, what: str, asynchronous: bool) -> Any:
    """The class of a "saver" or a "store"."""
    extra = kind(url) or ""
    package = f"langgraph.{'checkpoint' if what == 'saver' else 'store'}.{extra}{'.aio' * asynchronous}"
    try:
        return getattr(importlib.import_module(package), f"{'Async' * asynchronous}{extra.title()}{what.title()}")
    except ImportError as error:
        raise ConfigurationError(f"A {extra} URL needs this package's `{extra}` extra. Install it.") from error


def opener(url: object, what: str, asynchronous: bool, **options: Any) -> Any:
    target = sqlite_path(url) if kind(url) == "sqlite" else f"postgresql://{str(url).strip().partition('://')[2]}"
    return load_class(url, what, asynchronous).from_conn_string(target, **options)


@contextmanager
def explained(url: object) -> Iterator[None]:
    """A database driver's error, without its message, which can quote the password or stored state."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("psycopg", "sqlite3")):
            raise
        raise ConfigurationError(
            f"The database {masked(url)} failed with {type(error).__name__}. Check the URL and the credentials, "
            "that it is running or its folder exists, and that LangGraph's tables (and pgvector, for index=) are there."
        ) from None
