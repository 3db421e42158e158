"""A saver's methods that look after the whole prefix. Each gives an operation, which a saver runs or awaits."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta

from langgraph_tigris._admin.rekey import Rekeying
from langgraph_tigris._admin.verify import Verification
from langgraph_tigris._api.fork_methods import ForkMethods
from langgraph_tigris._first_use.encryption import STORE, THREADS
from langgraph_tigris._format.limits import GRACE_SECONDS
from langgraph_tigris._io.context import USER_ID
from langgraph_tigris._io.requests import Op
from langgraph_tigris._reports import (
    EraseReport,
    RekeyReport,
    SweepReport,
    UpgradeReport,
    VerifyReport,
)
from langgraph_tigris._retention.erase import Erasure
from langgraph_tigris._retention.prune import Removal
from langgraph_tigris._retention.sweep import Sweep


class AdminMethods(ForkMethods):
    def _upgrade(self, *, progress: Callable[[UpgradeReport], None] | None = None) -> Op[UpgradeReport]:
        """Upgrade what earlier releases stored, now. A process's first write starts that in the background.

        It is safe beside traffic, and to stop and call again. `progress` gets the report so far.

        It indexes the threads, packs the store items of 0.1, and clears 0.2's records of deleted threads. It rewrites
        no checkpoint, and any number of pods can run it at once. Runs and store calls never wait for it, while `erase`,
        `fork`, `snapshot` and `rekey` do. A read never starts it, and a read-only key reads everything, though more
        slowly.

        The end of a `with` block stops the background upgrade, and the next process starts the threads from the
        beginning. So call this if the bucket is large and processes are short-lived. A fork has an upgrade of its own,
        and so has a store with another prefix or key. Snapshots stay as they are, and stay readable.

        Put a skipped item again or delete it, and call this once more. Until then `fork` and `snapshot` refuse.
        """
        return self._connection.upgrades.upgrade(self._ctx, [STORE, THREADS], progress)

    def _sweep(
        self,
        older_than: timedelta | float | None = None,
        *,
        dry_run: bool = False,
        grace_seconds: float = GRACE_SECONDS,
        purge_versions: bool = False,
        spare_interrupted: bool = False,
    ) -> Op[SweepReport]:
        """Expire the threads idle for `older_than` (a timedelta or seconds), and collect the garbage that is due.

        An expired thread reads as absent at once, and a sweep `grace_seconds` later deletes its objects.
        Lower that only when no graph is running. `purge_versions` also removes the old versions of every deleted
        object, from snapshots too. `spare_interrupted` keeps the threads that wait at an interrupt.

        It is a full pass, at one LIST or more for each 1,000 objects. Writers do the same in the background, in shares.
        After a write, a saver looks for overdue garbage at most every 90 seconds, a store every 5 minutes and a node
        cache every 10, and a look that finds none is one LIST. Expiry under `ttl=` is late by up to a twentieth of the
        TTL or six hours, whichever is less.

        A purge can leave incomplete threads in Tigris's earlier snapshots. A bucket that is a native fork, or has one,
        is not purged, and `skipped` says so.
        """
        purge_in = self._connection.address.name if purge_versions else None
        return Sweep(Removal(self._ctx, grace_seconds, dry_run), older_than, spare_interrupted).run(purge_in)

    def _sweep_ttl(self) -> Op[int]:
        """Sweep with the `default_ttl` of `ttl=`, and give the number of threads that expired."""
        idle, spare = self._expiry()
        return len((yield from self._sweep(idle, spare_interrupted=spare)).threads)

    def _erase(
        self, user_id: object, *, field: str = USER_ID, scan: bool = False, dry_run: bool = False
    ) -> Op[EraseReport]:
        """Delete this user's threads and the node cache, old versions too. Read the report's `unreached`.

        `scan` also reads every checkpoint's metadata, to find threads that the index lacks.

        A scan reports the threads that name no user at all. This method leaves the store alone: see
        `Persistence.erase`.

        A run in flight gets ConflictError from its next put, which also removes what the run has saved meanwhile. Until
        then its nodes can still put store items.

        A marker with the thread's id in its key stays for about a day, or an hour if you sweep. One with a store
        namespace's labels stays for a week. With a fallback, hashes of the user's id, thread ids and namespaces stay
        for good, so that they are not imported again.
        """
        erasure = Erasure(self._ctx, dry_run)
        if not dry_run:
            # It puts back index entries through which we find the user's threads.
            skipped = (yield from self._finish_upgrade(THREADS)).skipped
            erasure.report.unreached += [f"Thread {name!r}, if it is theirs. {why}" for name, why in skipped.items()]
        yield from erasure.threads(field, user_id, scan)
        yield from erasure.cache()
        copied = self.fork_kind in ("link", "copy", "overlay")
        yield from erasure.note_unreached(self._connection.address.name, ["The source of this fork."] if copied else [])
        return erasure.report

    def _rekey(self, *, progress: Callable[[RekeyReport], None] | None = None) -> Op[RekeyReport]:
        """Rewrite what is unencrypted or under an older key, so that the old key can go. Read `unreached`.

        Give every pod the new key first. It is safe beside traffic, and to stop and call again. It refuses while
        an overlay or a snapshot exists. Run no prune or sweep with a shortened grace period beside it.

        A new overlay or snapshot is refused while it runs, and for ten minutes after it has crashed. It covers the
        threads and the store under the prefix, and deletes the node cache entries that are under an old key. It changes
        modification times, so `promote` from an older copied or native fork then refuses a rewritten thread.

        This is what to do about each thing that the report names:

        - A skipped object is damaged, or none of the keys opens it. Add its key, or `allow_unencrypted=True`.
        - A copied or native fork needs a `rekey` of its own. The source's report names it for as long as it exists.
        - Tigris's own snapshots, and threads in a database, cannot be rewritten. Keep the old key while you keep them.
        - Old versions stay under the old key, and `purge_versions` leaves them, since their objects are not deleted.
          Use a lifecycle rule for noncurrent versions, or migrate to a new bucket.
        - A pod that writes without the new key needs that key, and then `rekey` must run again.
        """
        rekeying = Rekeying(self._forking(), progress)
        threads = yield from self._finish_upgrade(THREADS)
        store = yield from self._finish_upgrade(STORE)
        rekeying.report.objects += store.items
        return (yield from rekeying.run(with_threads=True, skipped=threads.skipped | store.skipped))

    def _verify(self, thread_id: str | None = None, *, repair: bool = False) -> Op[VerifyReport]:
        """Read one thread, or everything, and report missing, damaged and orphaned objects.

        `repair` removes the checkpoints that cannot be read, so their threads resume from an earlier one.

        Of a damaged store object it keeps the parts that can be read. An item whose newest version was lost then reads
        as it was before that version.
        """
        verification = Verification(self._ctx, repair)
        yield from verification.threads(None if thread_id is None else str(thread_id))
        if thread_id is None:
            yield from verification.items()
        return verification.finish()
