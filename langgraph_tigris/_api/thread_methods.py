"""A saver's methods for finding, naming and reading threads. Each gives an operation, which a saver runs or awaits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig

from langgraph_tigris._api.checkpointer import Checkpointer
from langgraph_tigris._conversations import turns, words
from langgraph_tigris._conversations.export import Export
from langgraph_tigris._index import lookup, summary
from langgraph_tigris._index.search import Before, ThreadSearch
from langgraph_tigris._io.requests import Op, Stream
from langgraph_tigris._reports import (
    Status,
    ThreadInfo,
    ThreadSummary,
    Turn,
)
from langgraph_tigris._runs import running
from langgraph_tigris._threads import branch, holds, update


class ThreadMethods(Checkpointer):
    def _branch(self, config: RunnableConfig, new_thread_id: str) -> Op[RunnableConfig]:
        """Start a new thread from one checkpoint, with its interrupts and subgraphs. Gives the new config.

        A step that the source has since finished runs again in the branch.
        """
        return branch.branch(self._ctx, config, str(new_thread_id))

    def _threads(self, /, **where: object) -> Stream[ThreadInfo]:
        """Every thread, lazily, or those that have ever had these values: `threads(user_id="ann")`."""
        return lookup.threads(self._ctx, where)

    def _search_threads(
        self,
        metadata: Mapping[str, object] | None = None,
        status: Status | None = None,
        limit: int = 20,
        before: Before = None,
        values: Sequence[str] | None = None,
        thread_ids: Sequence[str] | None = None,
        *,
        query: str | None = None,
        since: datetime | None = None,
    ) -> Op[list[ThreadSummary]]:
        """A page of threads, newest first, with that status and these values of indexed fields.

        For the next page, pass the last summary, or its `cursor`, as `before`. `values` names channels to include.
        `thread_ids` keeps the search to those threads, and `since` to those that were active since then.
        `query` finds threads that have all its words, by reading the others' turns, so narrow it where you can.

        An indexed field comes from a run's `configurable`, `metadata` or `context`. It is indexed as text, and a list
        by its members. It keeps its value until a run with new input gives it another, so a thread stays Ann's when a
        manager answers its interrupt or edits its state.

        `query` looks in titles, messages, questions and errors. It ignores case, and a part of a word counts. There is
        no index of text: it reads 16 candidates at a time until the page is full, so a word that no thread has reads
        them all.

        `limit` is at most 1,000, and `before` also takes a datetime. `values` refuses a DeltaChannel, whose value only
        its graph can build. A page is sorted by `updated_at`, and from one page to the next the order is accurate to a
        minute. No thread is repeated or left out, unless it is written to while you page.

        A row costs one LIST, and a GET each for its checkpoint, its pending writes and its own metadata, unless they
        are cached. A DeltaChannel's last message adds a LIST, and about two GETs for each step back. A thread that
        release 0.2 began adds a listing and a GET. A search lists every candidate, and not just a page of them, if it
        is by `run_id` or if older data has yet to be upgraded.
        """
        ctx = self._ctx
        ours, matches = running.tickets_here(ctx), words.matcher(ctx, query)
        search = ThreadSearch(ctx, metadata, status, limit, before, values, thread_ids, ours, False, since, matches)
        return search.run()

    def _turns(self, thread_id: str) -> Stream[Turn]:
        """The thread's runs and updates, oldest first and lazily, on every branch. It needs no graph.

        It takes one GET for each stored object, which is five for a turn of one node, and holds the thread's compressed
        checkpoints in memory. After a prune, the first turn has the messages of the turns that are gone.
        """
        return turns.turns(self._ctx, str(thread_id))

    def _export(
        self, user_id: object = None, *, since: datetime | None = None, until: datetime | None = None
    ) -> Stream[str]:
        """A line of JSON for each turn, of one user or of all, in that span of time. The store has an `export` too.

        It imports no type that the data names. If a thread does not open, it raises after the last line.

        A user gets the whole of their own threads. From a thread that they share, or in which they only approved a
        step, they get only their own turns, and an empty `thread_metadata`. They get none of the state that pruned
        turns have left.

        Every line has the same fields, and its `type` is "turn" or "item". A turn has the fields of a Turn, with
        `updates` in the place of `steps`, checkpoint ids for `before` and `after`, and what `update_thread` has set in
        `thread_metadata`. An item has `namespace`, `key` and `value`, and its times are in `started_at` and `ended_at`.
        Whatever the application chose the shape of, such as `input`, is JSON text. If only some thread ids are UUIDs,
        DuckDB needs `read_json('turns.jsonl', sample_size = -1)`.
        """
        return Export(self._ctx, user_id, since, until).threads()

    def _get_thread(self, thread_id: str) -> Op[ThreadSummary | None]:
        """One thread's summary, or None if it has no checkpoint."""
        return summary.get_thread(self._ctx, str(thread_id), running.tickets_here(self._ctx))

    def _update_thread(self, thread_id: str, changes: Mapping[str, Any]) -> Op[None]:
        """Merge JSON values, such as a title, into the thread's own metadata. None removes a key.

        It writes no checkpoint and waits for no run, so a pending approval stays as it is.

        The thread also keeps its place in the order, and its idle time. Updates of different keys at the same moment
        all stay, and for one key the later wins. It costs two LISTs, a PUT, and a GET and a delete of the version that
        it replaces.

        - A thread's own metadata holds up to 16 KiB.
        - An indexed field that is set here overrules a run's value, and `erase` finds the thread by it. A thread that
          lacks a field matches no value of it.
        - On a thread with no checkpoint, the metadata waits a week for the first run. Forks, restores and migrations
          leave it out meanwhile.
        - It raises ConflictError, and leaves nothing, if it meets a delete, an expiry or a restore of the thread, or if
          the thread has just been erased.
        - The metadata is encrypted, copied, forked, restored, expired and erased with its thread. `migrate` takes it to
          another bucket, but a database has no place for it.
        """
        return update.update_thread(self._ctx, str(thread_id), changes)

    def _hold(self, thread_id: str) -> Op[None]:
        """Exempt a thread from expiry, until `release`. It can still be pruned, deleted and erased."""
        return holds.hold(self._ctx, str(thread_id))

    def _release(self, thread_id: str) -> Op[None]:
        """End a hold, if there is one."""
        return holds.release(self._ctx, str(thread_id))
