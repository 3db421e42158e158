"""LangGraph's own savers and stores, for sqlite:/// and postgresql:// URLs."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langgraph_tigris._errors import ConfigurationError

_SCHEMES = {"sqlite": "sqlite", "postgres": "postgres", "postgresql": "postgres"}
# By a phrase of the driver's message, which is not shown: after a slip in a URL, it quotes the password as the host.
_CAUSES = {
    "password": "The server refused the user or the password.",
    "pg_hba.conf": "The server's pg_hba.conf does not let this user in from this host.",
    'role "': "The role does not exist, or may not log in.",
    'database "': "The database does not exist, or the role may not connect to it.",
    "connection refused": "Nothing listens at that host and port. Check the URL, and that the server is running.",
    "host name": "The host name does not resolve. Check the URL.",
    "resolve host": "The host name does not resolve. Check the URL.",
    "timeout": "The server did not answer in time.",
    "closed": "The connection was closed.",
}
_SQLITE_CURES = {
    "SQLITE_CANTOPEN": " Check the URL, and that the file's folder exists and can be written to.",
    "SQLITE_READONLY_DIRECTORY": " SQLite reads a file in WAL mode only in a folder that it can write to.",
}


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


def is_failure(error: Exception) -> bool:
    return type(error).__module__.startswith(("psycopg", "sqlite3"))


def is_about_a_row(error: Exception) -> bool:
    """Whether a driver's error is due to one row's content, so that other rows can still be read and written."""
    # The classes of bad data, a broken constraint, a value past a limit and corruption.
    if (getattr(error, "sqlstate", None) or "")[:2] in ("22", "23", "54", "XX"):
        return True
    corrupt = getattr(error, "sqlite_errorname", "") == "SQLITE_CORRUPT" or str(error).startswith("Could not decode")
    return corrupt or type(error).__name__ in ("DataError", "IntegrityError")


def failure(url: object, error: Any) -> ConfigurationError:
    """A driver's error with its cause. Its own words are kept only where they cannot quote a password or state."""
    if name := getattr(error, "sqlite_errorname", None):
        cause = f"SQLite says: {error}.{_SQLITE_CURES.get(name, '')}"
    elif is_about_a_row(error):
        cause = "It cannot read or hold the content of a row."
    elif getattr(error, "sqlstate", None):
        cause = f"PostgreSQL says: {error.diag.message_primary}."
    else:
        known = (cause for phrase, cause in _CAUSES.items() if phrase in str(error).lower())
        cause = next(known, "Check the URL and the credentials, and that the database is running.")
    return ConfigurationError(f"The database {masked(url)} failed with {type(error).__name__}. {cause}")


@contextmanager
def explained(url: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_failure(error):
            raise
        raise failure(url, error) from None
