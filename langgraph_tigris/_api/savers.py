"""The two public savers: LangGraph's interface plus our own methods, which the async one awaits."""

from dataclasses import replace
from datetime import timedelta
from typing import Self

from langchain_core.runnables import RunnableConfig
from langgraph.store.base import IndexConfig, TTLConfig

from langgraph_tigris._admin.verify import Verification
from langgraph_tigris._api.connected import aiterated, awaited, blocking, iterated
from langgraph_tigris._api.saver import Saver
from langgraph_tigris._api.stores import AsyncTigrisStore, TigrisCache, TigrisStore
from langgraph_tigris._forks import snapshots
from langgraph_tigris._forks.forks import Fork, Forks, Mode, Progress
from langgraph_tigris._io.context import USER_ID
from langgraph_tigris._io.requests import Op
from langgraph_tigris._reports import EraseReport, Snapshot, SweepReport, ThreadInfo, VerifyReport
from langgraph_tigris._retention import sweep
from langgraph_tigris._retention.collect import GRACE_SECONDS
from langgraph_tigris._retention.erase import Erasure
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._threads import branch, search


class BucketSaver(Saver):
    @property
    def fork_kind(self) -> str | None:
        """How `fork` or `open_fork` got this saver: "native", "link" or "copy". Otherwise None."""
        return self._connection.fork_kind

    def cache(self) -> TigrisCache:
        """The node cache under the same prefix, on the same client and serializer."""
        return TigrisCache(self._connection.shared(ctx=self._ctx))

    def _forking(self) -> Forks:
        address = self._connection.address
        return Forks(self._ctx, address.name, address.scheme == "file")

    def _on(self, fork: Fork) -> Self:
        address = replace(self._connection.address, name=fork.bucket, prefix=fork.prefix)
        connection = replace(self._connection.shared(address, self._ctx), fork_kind=fork.kind)
        return type(self)(connection, ttl=self.ttl_config)

    def _fork(
        self,
        name: str,
        *,
        mode: Mode = "auto",
        snapshot: Snapshot | str | None = None,
        progress: Progress | None = None,
    ) -> Op[Self]:
        """A saver on an isolated fork of everything under the prefix, as it is now or at a snapshot.

        A Tigris snapshot bucket forks natively, and a folder by hard links. Any other bucket is copied, with
        calls of `progress(done, total)`: never with mode="native", and past 10,000 objects only with "copy".
        """
        return self._on((yield from self._forking().create(name, mode, snapshot, progress)))

    def _open_fork(self, name: str) -> Op[Self]:
        """A saver on an existing fork."""
        return self._on((yield from self._forking().open(name)))

    def _drop_fork(self, name: str) -> Op[None]:
        """Delete a fork and all that it holds. Refuses anything that is not a fork of this saver."""
        return self._forking().drop(name)

    def _forks(self) -> Op[list[str]]:
        """The names of this saver's forks."""
        return self._forking().names()

    def _snapshot(self, name: str) -> Op[Snapshot]:
        """Take a snapshot of the whole Tigris bucket, for forks to start from."""
        return snapshots.snapshot(self._connection.address.name, name)

    def _snapshots(self) -> Op[list[Snapshot]]:
        """The Tigris bucket's snapshots, newest first."""
        return snapshots.snapshots(self._connection.address.name)

    def _branch(self, config: RunnableConfig, new_thread_id: str) -> Op[RunnableConfig]:
        """Start a new thread from one checkpoint, with its interrupts and subgraphs. Gives the new config.

        A step that the source has since finished runs again in the branch.
        """
        return branch.branch(self._ctx, config, str(new_thread_id))

    def _threads(self, /, **where: object) -> Op[None]:
        """Every thread, lazily, or those that have ever had these values: `threads(user_id="ann")`."""
        return search.threads(self._ctx, where)

    def _sweep(
        self,
        older_than: timedelta | float | None = None,
        *,
        dry_run: bool = False,
        grace_seconds: float = GRACE_SECONDS,
    ) -> Op[SweepReport]:
        """Expire the threads idle for `older_than` (a timedelta or seconds), and free what has waited.

        An expired thread reads as absent at once, and a sweep `grace_seconds` later deletes its objects.
        Lower that only when no graph is running.
        """
        return sweep.sweep(Removal(self._ctx, grace_seconds, dry_run), older_than)

    def _sweep_ttl(self) -> Op[int]:
        """Sweep with the `default_ttl` of `ttl=`, and give the number of threads that expired."""
        minutes = (self.ttl_config or {}).get("default_ttl")
        return len((yield from self._sweep(minutes and minutes * 60)).threads)

    def _erase(
        self, user_id: object, *, field: str = USER_ID, scan: bool = False, dry_run: bool = False
    ) -> Op[EraseReport]:
        """Delete every thread that this user was in, old versions too. Read the report's `unreached`.

        `scan` also reads every checkpoint's metadata, to find threads that the index lacks.
        """
        erasure = Erasure(self._ctx, dry_run)
        yield from erasure.threads(field, user_id, scan)
        copied = self.fork_kind in ("link", "copy")
        yield from erasure.note_unreached(self._connection.address.name, ["The source of this fork."] * copied)
        return erasure.report

    def _verify(self, thread_id: str | None = None, *, repair: bool = False) -> Op[VerifyReport]:
        """Read one thread, or everything, and report missing, damaged and orphaned objects.

        `repair` removes the checkpoints that cannot be read, so their threads resume from an earlier one.
        """
        verification = Verification(self._ctx, repair)
        yield from verification.threads(None if thread_id is None else str(thread_id))
        if thread_id is None:
            yield from verification.items()
        return verification.report


class TigrisSaver(BucketSaver):
    """A LangGraph checkpointer on a Tigris or S3 bucket, a folder, or memory."""

    setup = blocking(BucketSaver._setup)
    fork = blocking(BucketSaver._fork)
    open_fork = blocking(BucketSaver._open_fork)
    drop_fork = blocking(BucketSaver._drop_fork)
    forks = blocking(BucketSaver._forks)
    snapshot = blocking(BucketSaver._snapshot)
    snapshots = blocking(BucketSaver._snapshots)
    branch = blocking(BucketSaver._branch)
    threads = iterated(BucketSaver._threads, ThreadInfo)
    sweep = blocking(BucketSaver._sweep)
    sweep_ttl = blocking(BucketSaver._sweep_ttl)
    start_ttl_sweeper = BucketSaver._start_ttl_sweeper
    stop_ttl_sweeper = BucketSaver._stop_ttl_sweeper
    erase = blocking(BucketSaver._erase)
    verify = blocking(BucketSaver._verify)

    def store(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> TigrisStore:
        """The store under the same prefix, on the same client and serializer."""
        return TigrisStore(self._connection.shared(ctx=self._ctx), index=index, ttl=ttl)


class AsyncTigrisSaver(BucketSaver):
    """A TigrisSaver whose own methods are awaited. Inside `async with`, it uses aioboto3 if installed."""

    setup = awaited(BucketSaver._setup)
    fork = awaited(BucketSaver._fork)
    open_fork = awaited(BucketSaver._open_fork)
    drop_fork = awaited(BucketSaver._drop_fork)
    forks = awaited(BucketSaver._forks)
    snapshot = awaited(BucketSaver._snapshot)
    snapshots = awaited(BucketSaver._snapshots)
    branch = awaited(BucketSaver._branch)
    threads = aiterated(BucketSaver._threads, ThreadInfo)
    sweep = awaited(BucketSaver._sweep)
    sweep_ttl = awaited(BucketSaver._sweep_ttl)
    start_ttl_sweeper = BucketSaver._astart_ttl_sweeper
    stop_ttl_sweeper = BucketSaver._astop_ttl_sweeper
    erase = awaited(BucketSaver._erase)
    verify = awaited(BucketSaver._verify)

    def store(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> AsyncTigrisStore:
        """The store under the same prefix, on the same client and serializer."""
        return AsyncTigrisStore(self._connection.shared(ctx=self._ctx), index=index, ttl=ttl)
