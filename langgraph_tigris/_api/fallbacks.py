"""From the `fallback=` of a saver or a store to what moves its data over."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import BaseStore

from langgraph_tigris._api.connection import refuse_unmet
from langgraph_tigris._databases import databases
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._migrate.importers.copies import FallbackOrigin
from langgraph_tigris._migrate.importers.item_import import ItemFallback
from langgraph_tigris._migrate.importers.old_threads import OldThreads
from langgraph_tigris._migrate.importers.thread_fallback import ThreadFallback
from langgraph_tigris._migrate.readers.choice import reader_of
from langgraph_tigris._migrate.readers.layouts import carrying

Guard = Callable[[], AbstractContextManager[object]]


class Opened(NamedTuple):
    """A saver or a store that we opened from a URL, and whose errors we therefore explain."""

    holder: object
    url: object


def _unpacked(given: object, kind: type) -> tuple[Any, Guard]:
    old = given
    guard: Guard = nullcontext
    if isinstance(given, Opened):
        old, guard = given.holder, partial(databases.explained, given.url)
    if not isinstance(old, kind):
        raise InvalidArgumentError(
            f"fallback takes an opened {kind.__name__}. Only open_persistence takes a URL there, as does open_graph."
        )
    return old, guard


def for_threads(given: object, serde: SerializerProtocol) -> ThreadFallback:
    old, guard = _unpacked(given, BaseCheckpointSaver)
    theirs, origin = carrying(old.serde), FallbackOrigin(old, "checkpoints", guard)
    if theirs is None or carrying(serde) is None:
        return ThreadFallback(OldThreads(partial(reader_of, old), guard), origin, lambda ours: ours)
    old = copy.copy(old)
    old.serde = theirs
    return ThreadFallback(OldThreads(partial(reader_of, old), guard), origin, lambda ours: carrying(ours) or ours)


def for_items(given: object) -> ItemFallback:
    old, guard = _unpacked(given, BaseStore)
    return ItemFallback(old, guard, FallbackOrigin(old, "store", guard))


def taken_from(options: Any, conn_string: object) -> Any:
    """The `fallback` among a constructor's options."""
    refuse_unmet("fallback_url", "fallback", options, conn_string, "what has yet to move over would look empty")
    return options.pop("fallback", None)
