"""LangGraph's own savers and stores, for SQLite, PostgreSQL, Redis and MongoDB URLs."""

import importlib
import re
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from langgraph.store.base import TTLConfig

from langgraph_tigris._databases.kinds import kind_of
from langgraph_tigris._errors import ConfigurationError, UnsupportedError
from langgraph_tigris._io.threads import in_new_thread

_SCHEMES = {"sqlite": "sqlite", "postgres": "postgres", "postgresql": "postgres"}
_SCHEMES |= {"redis": "redis", "rediss": "redis", "mongodb": "mongodb"}
_DRIVERS = ("sqlite3", "redis", "redisvl", "pymongo", "bson")
_ABOUT_A_ROW = {"DataError", "IntegrityError", "InvalidDocument", "InvalidBSON", "WriteError", "BulkWriteError"}
_ABOUT_AN_ENCODING = ("22021", "22P05")
_MONGODB_AUTHENTICATION_FAILED = 18
_SQLITE_CURES = {
    "SQLITE_CANTOPEN": " Check the URL, and that the file's folder exists and can be written to.",
    "SQLITE_READONLY_DIRECTORY": " SQLite reads a file in WAL mode only in a folder that it can write to.",
}


def kind(url: object) -> str | None:
    """Which extra opens the URL, or None when it is not a database's."""
    scheme, separator, _ = str(url).strip().partition("://")
    # SQLAlchemy's URLs name a driver, as in postgresql+psycopg://.
    return _SCHEMES.get(scheme.lower().partition("+")[0]) if separator else None


def refuse_unmet(
    url: object, store_url: object, *, serde: object, setup: bool, index: object, ttl: TTLConfig | None
) -> None:
    """Refuse the options that Redis's and MongoDB's classes would drop or misread."""
    if kind(url) == "redis" and serde is not None and kind_of(serde) != "redis":
        raise UnsupportedError(
            "LangGraph's Redis saver works only with its own serializer. Leave out serde, allow and encryption keys."
        )
    if "redis" in (kind(url), kind(store_url)) and not setup:
        raise UnsupportedError("LangGraph's Redis saver and store need their setup at each start. Leave setup out.")
    if kind(store_url) == "mongodb" and index:
        raise UnsupportedError(
            "A MongoDB URL takes no index, since its store searches by meaning only through Atlas Vector Search. "
            "Leave out index and LANGGRAPH_TIGRIS_EMBED, or keep the store in a bucket."
        )
    if kind(store_url) == "mongodb" and ttl and ttl.get("default_ttl"):
        raise UnsupportedError(
            "LangGraph's MongoDB store has no TTL for each item. Leave store_ttl out, or keep the store in a bucket."
        )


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
    package = f"langgraph.{'checkpoint' if what == 'saver' else 'store'}.{extra}"
    name = f"{extra.title()}{what.title()}"
    if asynchronous:
        package, name = f"{package}.aio", f"Async{name}"
    return getattr(_imported(package, extra), name)


def _imported(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigurationError(f"A {extra} URL needs this package's `{extra}` extra. Install it.") from error


def opener(url: object, what: str, asynchronous: bool, **options: Any) -> Any:
    if kind(url) == "redis":
        redis = _imported("langgraph_tigris._databases.redis", "redis")
        return (redis.aconnected if asynchronous else redis.connected)(url, what, **options)
    if kind(url) == "mongodb":
        manager = _imported("langgraph_tigris._databases.mongodb", "mongodb").connected(url, what, asynchronous)
        return _in_thread(manager) if asynchronous else manager
    target = sqlite_path(url) if kind(url) == "sqlite" else _postgres_url(url)
    return load_class(url, what, asynchronous).from_conn_string(target, **options)


def _postgres_url(url: object) -> str:
    """A SQL_ASCII database gives bytes for text, unless the client names an encoding."""
    rest = str(url).strip().partition("://")[2]
    _, has_query, query = re.sub(r"^[^@/]*@", "", rest).partition("?")
    address = rest.removesuffix(has_query + query)
    # The last value of a parameter counts, so an encoding in the URL wins.
    return f"postgresql://{address}?client_encoding=utf8" + (f"&{query}" if query else "")


@asynccontextmanager
async def _in_thread(manager: AbstractContextManager[Any]) -> AsyncIterator[Any]:
    stack = ExitStack()
    try:
        yield await in_new_thread(stack.enter_context, manager)
    finally:
        await in_new_thread(stack.close)


def is_failure(error: Exception) -> bool:
    package = type(error).__module__.partition(".")[0]
    return package.startswith("psycopg") or package in _DRIVERS


def is_about_a_row(error: Exception) -> bool:
    """Whether a driver's error is due to one row's content, so that other rows can still be read and written."""
    # The classes of bad data, a broken constraint, a value past a limit and corruption.
    if (getattr(error, "sqlstate", None) or "")[:2] in ("22", "23", "54", "XX"):
        return True
    name = getattr(error, "sqlite_errorname", None)
    # An error without a name is Python's own, for text that is not UTF-8.
    if name == "SQLITE_CORRUPT" or (isinstance(error, sqlite3.OperationalError) and name is None):
        return True
    return any(base.__name__ in _ABOUT_A_ROW for base in type(error).__mro__)


def failure(url: object, error: Exception) -> ConfigurationError:
    """A driver's error with its cause, and with the cure where we know one."""
    if name := getattr(error, "sqlite_errorname", None):
        cause = reason(url, error) + _SQLITE_CURES.get(name, "")
    elif is_about_a_row(error) or getattr(error, "sqlstate", None):
        cause = reason(url, error)
    elif type(error).__name__ == "AuthenticationError" or getattr(error, "code", 0) == _MONGODB_AUTHENTICATION_FAILED:
        cause = f"The server refused the user or the password. {reason(url, error)}"
    else:
        cause = f"{reason(url, error)} Check the URL and the credentials, and that the database is running."
    return ConfigurationError(f"The database {masked(url)} failed with {type(error).__name__}. {cause}")


def reason(url: object, error: Any) -> str:
    """The driver's own words, without those that could be a password or state."""
    if sqlstate := getattr(error, "sqlstate", None):
        who, words = "PostgreSQL", error.diag.message_primary or sqlstate
        # The other classes quote names. This one, of bad data, quotes the value.
        if sqlstate.startswith("22") and sqlstate not in _ABOUT_AN_ENCODING:
            words = re.sub(r'(?s)".*"', '"***"', words)
    elif type(error).__module__ == "sqlite3":
        who, words = "SQLite", str(error).partition(" with text ")[0]
    else:
        # A driver quotes a document, a command, or after a slip in the URL, the password as the host.
        line = str(error).partition("\n")[0].rpartition("FATAL:")[2].partition(", full error")[0]
        # libpq's complaints about a connection quote only names, and give the cause after them.
        is_libpq = type(error).__name__ == "OperationalError"
        quoted = r'"[^"]*"?' if is_libpq else r"""(?<!\w)b?["'`{].*"""
        who, words = "The driver", re.sub(quoted, "***", line).strip()
    for secret in _secrets(url):
        words = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", words, flags=re.IGNORECASE)
    return f"{who} says: {words.rstrip('.')}."


def _secrets(url: object) -> list[str]:
    """The passwords in a URL, and the pieces that a driver may cut them into. The longest come first."""
    text = "" if kind(url) == "sqlite" else str(url)
    passwords = re.findall(r"(?s)://[^:]*:(.*)@", text) + re.findall(r"(?i)password=([^&]*)", text)
    passwords += map(unquote, passwords[:])
    pieces = [piece for password in passwords for piece in re.split(r"[@:/?#&=,\s]", password)]
    return sorted(filter(None, {*passwords, *pieces}), key=len, reverse=True)


@contextmanager
def explained(url: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_failure(error):
            raise
        raise failure(url, error) from None
