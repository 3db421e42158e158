"""The two public savers: one runs each operation, and the other awaits it."""

from __future__ import annotations

from langgraph.store.base import BaseStore, IndexConfig, TTLConfig

from langgraph_tigris._api.admin_methods import AdminMethods
from langgraph_tigris._api.methods import aiterated, awaited, blocking, iterated
from langgraph_tigris._api.stores import AsyncTigrisStore, TigrisStore
from langgraph_tigris._api.thread_methods import ThreadMethods


class BaseSaver(AdminMethods, ThreadMethods):
    """What the two savers share."""


class TigrisSaver(BaseSaver):
    """A LangGraph checkpointer on a Tigris or S3 bucket, a folder, or memory.

    It serves both the sync and the async methods of BaseCheckpointSaver. A method that visits many threads goes on past
    one that it cannot read, and names it in its report. If a request fails for one, it finishes the others and then
    raises.

    Metadata goes through the serializer, so it is encrypted with the state. Credentials in `configurable`, such as
    `api_key` or `access_token`, are not copied into it, though whatever you pass as `metadata` is. A run raises
    ConflictError if its checkpoint is from over five minutes in this host's future.

    `ttl` refuses `refresh_on_read` and `omit_expired=True`, since an idle thread stays readable until it expires.
    LangGraph's beta TranscriptChannel is refused too. With `add_messages`, each message is also stored only once.
    """

    setup = blocking(BaseSaver._setup)
    upgrade = blocking(BaseSaver._upgrade)
    fork = blocking(BaseSaver._fork)
    open_fork = blocking(BaseSaver._open_fork)
    drop_fork = blocking(BaseSaver._drop_fork)
    forks = blocking(BaseSaver._forks)
    snapshot = blocking(BaseSaver._snapshot)
    snapshots = blocking(BaseSaver._snapshots)
    drop_snapshot = blocking(BaseSaver._drop_snapshot)
    restore = blocking(BaseSaver._restore)
    changes = blocking(BaseSaver._changes)
    promote = blocking(BaseSaver._promote)
    branch = blocking(BaseSaver._branch)
    threads = iterated(BaseSaver._threads)
    search_threads = blocking(BaseSaver._search_threads)
    turns = iterated(BaseSaver._turns)
    export = iterated(BaseSaver._export)
    replay = blocking(BaseSaver._replay)
    get_thread = blocking(BaseSaver._get_thread)
    update_thread = blocking(BaseSaver._update_thread)
    hold = blocking(BaseSaver._hold)
    release = blocking(BaseSaver._release)
    sweep = blocking(BaseSaver._sweep)
    sweep_ttl = blocking(BaseSaver._sweep_ttl)
    start_ttl_sweeper = BaseSaver._start_ttl_sweeper
    stop_ttl_sweeper = BaseSaver._stop_ttl_sweeper
    erase = blocking(BaseSaver._erase)
    rekey = blocking(BaseSaver._rekey)
    verify = blocking(BaseSaver._verify)

    def store(
        self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None, fallback: BaseStore | None = None
    ) -> TigrisStore:
        """The store under the same prefix, on the same client and serializer. It needs a fallback of its own."""
        return TigrisStore(self._connection.shared(ctx=self._ctx), index=index, ttl=ttl, fallback=fallback)


class AsyncTigrisSaver(BaseSaver):
    """A TigrisSaver whose own methods are awaited. Inside `async with`, it uses aiohttp if installed."""

    setup = awaited(BaseSaver._setup)
    upgrade = awaited(BaseSaver._upgrade)
    fork = awaited(BaseSaver._fork)
    open_fork = awaited(BaseSaver._open_fork)
    drop_fork = awaited(BaseSaver._drop_fork)
    forks = awaited(BaseSaver._forks)
    snapshot = awaited(BaseSaver._snapshot)
    snapshots = awaited(BaseSaver._snapshots)
    drop_snapshot = awaited(BaseSaver._drop_snapshot)
    restore = awaited(BaseSaver._restore)
    changes = awaited(BaseSaver._changes)
    promote = awaited(BaseSaver._promote)
    branch = awaited(BaseSaver._branch)
    threads = aiterated(BaseSaver._threads)
    search_threads = awaited(BaseSaver._search_threads)
    turns = aiterated(BaseSaver._turns)
    export = aiterated(BaseSaver._export)
    replay = awaited(BaseSaver._replay)
    get_thread = awaited(BaseSaver._get_thread)
    update_thread = awaited(BaseSaver._update_thread)
    hold = awaited(BaseSaver._hold)
    release = awaited(BaseSaver._release)
    sweep = awaited(BaseSaver._sweep)
    sweep_ttl = awaited(BaseSaver._sweep_ttl)
    start_ttl_sweeper = BaseSaver._astart_ttl_sweeper
    stop_ttl_sweeper = BaseSaver._astop_ttl_sweeper
    erase = awaited(BaseSaver._erase)
    rekey = awaited(BaseSaver._rekey)
    verify = awaited(BaseSaver._verify)

    def store(
        self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None, fallback: BaseStore | None = None
    ) -> AsyncTigrisStore:
        """The store under the same prefix, on the same client and serializer. It needs a fallback of its own."""
        return AsyncTigrisStore(self._connection.shared(ctx=self._ctx), index=index, ttl=ttl, fallback=fallback)
