"""Which end an error came from, and whether it ends the migration or only skips one thread or item."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from langgraph.store.base import InvalidNamespaceError

from langgraph_tigris._databases import databases
from langgraph_tigris._errors import (
    ConfigurationError,
    DamagedObjectError,
    EncryptionError,
    TigrisError,
    UnavailableError,
    UnsupportedError,
)
from langgraph_tigris._reports import MigrateReport

T = TypeVar("T")
_JSON = "One of its values was refused. A database's JSON columns take no date, bytes or NUL character."
_NOTES = 100
# Their messages name the cause, and quote no state.
TELLING = (TigrisError, InvalidNamespaceError)


class MigrationSide(NamedTuple):
    name: Literal["source", "target"]
    # None when the caller opened this end, and so expects the errors of their own driver.
    url: object = None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            ours = self._ours(error)
            if ours is None:
                error.add_note(f"It came from the migration's {self.name}.")
                raise
            ours.args = (f"In the {self.name}: {ours}",)
            if ours is error:
                raise
            # The original may quote the password or the state.
            raise ours from None

    def each(self, read: Iterable[T]) -> Iterator[T]:
        """Blames what fails in the iterator, and not what fails in the loop over it."""
        with self.blamed():
            yield from read

    def _ours(self, error: Exception) -> TigrisError | None:
        if isinstance(error, TigrisError):
            return error
        # DataError is the class that every DB-API driver has for a bad value. The drivers are optional packages.
        is_data_error = any(kind.__name__ == "DataError" for kind in type(error).__mro__)
        if self.name == "target" and (isinstance(error, TypeError) or is_data_error):
            said = f" {databases.reason(self.url, error)}" if databases.is_failure(error) else ""
            return UnsupportedError(_JSON + said)
        if self.url is None or not databases.is_failure(error):
            return None
        if databases.is_about_a_row(error):
            said = databases.reason(self.url, error)
            kind = DamagedObjectError if self.name == "source" else UnsupportedError
            return kind(f"The database failed on one of its rows, with {type(error).__name__}. {said}")
        return databases.failure(self.url, error)


def is_fatal(error: Exception) -> bool:
    """Whether the next thread or item would fail in the same way."""
    if databases.is_failure(error):
        return not databases.is_about_a_row(error)
    shared = ConfigurationError | UnavailableError | OSError | MemoryError
    return isinstance(error, shared) and not isinstance(error, EncryptionError)


@dataclass
class MigrationSkips:
    report: MigrateReport
    first: Exception | None = None

    def thread(self, thread_id: str, error: Exception) -> None:
        self.report.skipped[thread_id] = self._reason(error)

    def item(self, name: str, error: Exception) -> None:
        self.report.skipped_items[name] = self._reason(error)

    def _reason(self, error: Exception) -> str:
        if is_fatal(error):
            raise error
        self.first = self.first or error
        if isinstance(error, TELLING):
            return str(error)
        # Its message may quote the state.
        return " ".join([f"It failed with {type(error).__name__}.", *getattr(error, "__notes__", ())[-1:]])

    def summary(self) -> str:
        both = (("thread", self.report.skipped), ("item", self.report.skipped_items))
        return " ".join(
            f"{len(names)} {noun}(s) were not migrated, among them {list(names)[:5]}; the rest were."
            for noun, names in both
            if names
        )

    def raise_first(self) -> None:
        """The first error keeps its type, since callers catch by type, and tells of all the others."""
        if self.first is None:
            return
        if isinstance(self.first, TigrisError):
            self.first.args = (f"{self.summary()} {self.first}",)
        else:
            self.first.add_note(self.summary())
        for name, why in [*self.report.skipped.items(), *self.report.skipped_items.items()][:_NOTES]:
            self.first.add_note(f"Skipped {name!r}. {why}")
        raise self.first
