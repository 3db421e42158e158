"""From a URL, keywords and settings to an opened checkpointer, store and cache."""

import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, TypeVar

from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.store.base import IndexConfig, TTLConfig

from langgraph_tigris._api import settings
from langgraph_tigris._api.connected import Connected
from langgraph_tigris._api.connection import ConnString, Options
from langgraph_tigris._api.environment import PREFIX
from langgraph_tigris._api.fallbacks import Opened
from langgraph_tigris._api.persistence import AsyncPersistence, Persistence
from langgraph_tigris._api.saver import AsyncTigrisSaver, BaseSaver, TigrisSaver
from langgraph_tigris._api.stores import AsyncTigrisStore, TigrisCache, TigrisStore
from langgraph_tigris._api.ttl import ThreadTTL
from langgraph_tigris._databases import databases
from langgraph_tigris._errors import InvalidArgumentError, UnsupportedError

T = TypeVar("T")
logger = logging.getLogger("langgraph_tigris")


class PersistenceOptions(Options, total=False):
    store_url: ConnString | None
    fallback: ConnString | None
    index: IndexConfig | None
    store_ttl: TTLConfig | None
    thread_ttl: TTLConfig | ThreadTTL | None
    index_fields: Sequence[str] | None
    wait_seconds: float | None
    location: str | None
    setup: bool


class Opening:
    """What to open. Keywords win over settings, and a given URL over both of the settings' URLs."""

    def __init__(
        self, url: ConnString | None, options: PersistenceOptions, opaque: SerializerProtocol | None = None
    ) -> None:
        if unknown := options.keys() - PersistenceOptions.__annotations__.keys():
            raise InvalidArgumentError(f"Unknown option {min(unknown)!r}. docs/reference.md lists the options.")
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        configured = settings.load()
        store_url = given.pop("store_url", None)
        if url is None:
            url, store_url = configured.reveal("url"), store_url or configured.reveal("store_url")
        if url is None:
            settings.environment().refuse_if_empty(f"{PREFIX}URL")
            url = settings.LOCAL_FOLDER
            logger.warning("%sURL is not set, so state goes to the local folder %s", PREFIX, url)
        self.url, self.store_url = url, store_url or url

        def ttl(minutes: float | None, interval: int | None) -> Any:
            return (minutes or interval) and {"default_ttl": minutes, "sweep_interval_minutes": interval}

        # A sweep has work without a default TTL too: what a prune hid, and items with a TTL of their own.
        interval = configured.sweep_interval_minutes
        thread_ttl = ttl(configured.thread_ttl_minutes, None if databases.kind(url) else interval)
        if thread_ttl and configured.spare_interrupted:
            thread_ttl["spare_interrupted"] = True
        self.thread_ttl = given.pop("thread_ttl", thread_ttl)
        self.store_ttl = given.pop("store_ttl", ttl(configured.store_ttl_minutes, interval))
        self.index = given.pop("index", configured.embed and {"embed": configured.embed, "dims": configured.embed_dims})
        self.index_fields = given.pop("index_fields", None)
        self.wait_seconds = given.pop("wait_seconds", configured.wait_seconds)
        self.location = given.pop("location", configured.location)
        # The command names it only where it removes things, so that merely looking moves nothing.
        self.fallback_url = given.pop("fallback", None if opaque else configured.reveal("fallback_url"))
        self.setup = given.pop("setup", True)
        self.options: dict[str, Any] = {"serde": opaque} | given
        # Our own classes work this out themselves. LangGraph's are handed it.
        self.serde = configured.serde(self.options["serde"], given.get("allow"))

    def check(self) -> None:
        if databases.kind(self.url) and self.thread_ttl:
            raise UnsupportedError("LangGraph's database savers cannot expire threads. Leave thread_ttl out.")
        if databases.kind(self.url) and self.wait_seconds is not None:
            raise UnsupportedError("LangGraph's database savers do not make runs wait. Leave wait_seconds out.")
        if databases.kind(self.store_url) and isinstance(self.serde, EncryptedSerializer):
            raise UnsupportedError("LangGraph's database stores cannot encrypt. Give store_url a bucket or a folder.")
        databases.refuse_unmet(
            self.url, self.store_url, serde=self.serde, setup=self.setup, index=self.index, ttl=self.store_ttl
        )

    def database(self, url: ConnString, what: str, asynchronous: bool, **options: Any) -> Any:
        return databases.opener(url, what, asynchronous, **options)

    def saver(self, old: Persistence | None, asynchronous: bool) -> Any:
        if databases.kind(self.url):
            return self.database(self.url, "saver", asynchronous)
        cls = AsyncTigrisSaver if asynchronous else TigrisSaver
        fallback: Any = Opened(old.checkpointer, self.fallback_url) if old else None
        return cls(
            self.url,
            ttl=self.thread_ttl,
            index_fields=self.index_fields,
            wait_seconds=self.wait_seconds,
            fallback=fallback,
            **self.options,
        )

    def store(self, saver: Any, old: Persistence | None, asynchronous: bool) -> Any:
        own: dict[str, Any] = {"index": self.index, "ttl": self.store_ttl}
        if databases.kind(self.store_url):
            return self.database(self.store_url, "store", asynchronous, **own)
        own["fallback"] = Opened(old.store, self.fallback_url) if old else None
        if self.store_url == self.url:
            return saver.store(**own)
        return (AsyncTigrisStore if asynchronous else TigrisStore)(self.store_url, **own, **self.options)

    def set_up(self, opened: Any) -> None:
        """Unlike `setup`, it does not refuse a bucket that is unsafe to write to, which can still be read."""
        if self.setup and not isinstance(opened, Connected):
            opened.setup()
        elif self.setup and opened._connection.owned:
            opened._run(opened._create_if_missing(self.location, None), "setup")

    async def aset_up(self, opened: Any) -> None:
        if self.setup and not isinstance(opened, Connected):
            await opened.setup()
        elif self.setup and opened._connection.owned:
            await opened._arun(opened._create_if_missing(self.location, None), "setup")

    @property
    def sweeps_database(self) -> bool:
        """Whether the store's sweeper has to be started here. Our own stores start theirs in a `with` block."""
        has_sweeper = databases.kind(self.store_url) in ("sqlite", "postgres")
        return has_sweeper and bool((self.store_ttl or {}).get("sweep_interval_minutes"))

    def parts(self, saver: Any, store: Any) -> tuple[Any, Any, Any]:
        if isinstance(saver, BaseSaver):
            return saver, store, saver.cache()
        saver.serde = self.serde or saver.serde
        if hasattr(store, "_connection"):
            return saver, store, TigrisCache(store._connection.shared())
        return saver, store, InMemoryCache(serde=self.serde)


@contextmanager
def opened(opening: Opening, old: Persistence | None) -> Iterator[Persistence]:
    """`old` is the bundle at its `fallback_url`."""
    with ExitStack() as stack:

        def enter(url: ConnString, manager: AbstractContextManager[T]) -> T:
            with databases.explained(url):
                entered = stack.enter_context(manager)
                opening.set_up(entered)
            return entered

        saver = enter(opening.url, opening.saver(old, asynchronous=False))
        store = enter(opening.store_url, opening.store(saver, old, asynchronous=False))
        if opening.sweeps_database:
            store.start_ttl_sweeper()
            stack.callback(store.stop_ttl_sweeper)
        yield Persistence(*opening.parts(saver, store))


@asynccontextmanager
async def aopened(opening: Opening, old: Persistence | None) -> AsyncIterator[AsyncPersistence]:
    async with AsyncExitStack() as stack:

        async def enter(url: ConnString, manager: AbstractAsyncContextManager[T]) -> T:
            with databases.explained(url):
                entered = await stack.enter_async_context(manager)
                await opening.aset_up(entered)
            return entered

        saver = await enter(opening.url, opening.saver(old, asynchronous=True))
        store = await enter(opening.store_url, opening.store(saver, old, asynchronous=True))
        if opening.sweeps_database:
            await store.start_ttl_sweeper()
            stack.push_async_callback(store.stop_ttl_sweeper)
        yield AsyncPersistence(*opening.parts(saver, store))
