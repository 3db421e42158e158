"""When a run looks at its thread: before, beside and after its writes. And what it takes back once it is stopped."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import filterfalse
from typing import TypeVar

from langgraph_tigris._checkpoints.top import list_top
from langgraph_tigris._errors import LateError, TigrisError
from langgraph_tigris._first_use import check as first_use
from langgraph_tigris._first_use.encryption import THREADS
from langgraph_tigris._format import keys, limits
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io import notes
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op, Put, Settle
from langgraph_tigris._io.versions import purge_keys
from langgraph_tigris._io.waves import delete, one, raw
from langgraph_tigris._runs.looks import check, look
from langgraph_tigris._runs.regaining import regain
from langgraph_tigris._runs.run import Run
from langgraph_tigris._threads import fencing

T = TypeVar("T")
# How long a look at the bucket spares a write from looking first.
FRESH_SECONDS = 60
# For this long after a listing, a HEAD of the witness does in place of another. It is a tenth of the price.
_WITNESS_SECONDS = 2
_ATTEMPTS = 8


def again_if_late(write: Callable[[], Op[T]]) -> Op[T]:
    """A write that was held back starts again, and so looks at the thread afresh."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(LateError):
            return (yield from write())
    return (yield from write())


def before_writing(ctx: Context, run: Run, needs_the_lease: bool = True) -> Op[None]:
    run.raise_if_stopped()
    holder = run.holder
    holder.check_the_lock()
    if run.fences is None:
        at, top = ctx.clock(), (yield from list_top(run.root))
        ctx.sequencer.observe(top.fences.fence)
        run.has_listed(top, None, at)
    elif run.chain and not holder.holds and needs_the_lease:
        yield from regain(ctx, run)
    elif holder.is_outwritten:
        holder.is_outwritten = False
        yield from look(ctx, run)
    elif not 0 <= ctx.clock() - run.checked_at < FRESH_SECONDS:
        # After a long sleep, the fence that stopped us may be gone, and what we wrote would count.
        yield from check(ctx, run)
    yield from first_use.before_writing(ctx, THREADS)
    holder.will_write()


def before_the_commit(ctx: Context, run: Run) -> Op[None]:
    """Building and uploading may have taken longer than the lease."""
    run.holder.check_the_lock()
    if run.holder.tenure and run.holder.tenure.lease.lapsed:
        yield from regain(ctx, run)


def after_the_commit(ctx: Context, run: Run, storing: str | None, started: float) -> Op[None]:
    """1. Our check is answered at once. 2. Our PUT stalls. 3. Another writer comes and goes. 4. The PUT lands."""
    if run.holder.tenure and run.holder.tenure.lease.lapsed:
        yield from regain(ctx, run, storing)
    elif storing and ctx.clock() - started > limits.SLOW_WRITE_SECONDS and not ctx.importing:
        yield from look(ctx, run, storing)


def beside_a_put(ctx: Context, run: Run, storing: str | None, is_last: bool, is_input: bool) -> Op[None]:
    """`storing` is the id of a root's checkpoint. A run's last put always lists, since its caller then hears back."""
    is_recent = 0 <= ctx.clock() - run.listed_at < _WITNESS_SECONDS
    if storing and (is_last or not is_recent):
        yield from look(ctx, run, storing)
    elif not (storing and is_input):
        # Another put follows the input's at once.
        yield from check(ctx, run, storing)


def take_back(ctx: Context, run: Run, sent: list[str]) -> Op[None]:
    """Remove what a stopped run has written since the fence. A sweep removes what this fails to."""
    with suppress(TigrisError):
        if (yield from one(Settle())):
            yield from _retire(ctx, run, filter(fencing.is_manifest, sent))
        # By their keys first, since no listing leads to an index entry whose tag the delete took.
        # With no fence, a manifest can be read for as long as it is there, so it goes before what it names.
        yield from raw(delete(filter(fencing.is_manifest, sent)))
        yield from raw(delete(filterfalse(fencing.is_manifest, sent)))
        yield from purge_keys(run.root.thread, sent)
        for key in sent:
            yield from purge_keys(key, [] if key.startswith(run.root.thread) else [key])
        yield from fencing.clear_thread(ctx, run.root.thread_id)


def _retire(ctx: Context, run: Run, manifests: Iterable[str]) -> Op[None]:
    """A second copy may land after our DELETE. If the thread has expired, no fence keeps that from being read."""
    fences = (yield from list_top(run.root)).fences
    for folder, _, segment in (key.rpartition("/") for key in manifests):
        if (name := keys.parse_name(segment)) and fences.counts(name.seq, keys.MANIFEST):
            yield from notes.leave(ctx, notes.THREADS, run.root.thread)
            yield [Put(keys.part(f"{folder}/", name.checkpoint_id, keys.RETIRED, name.seq))]


def once(run: Run, is_late: Callable[[], bool], key: str, seq: Seq, body: bytes = b"") -> Put:
    """A PUT of an object that never changes, which the driver may therefore send twice."""

    def undo_if_ended() -> Op[None]:
        # Both copies created the object, so something deleted it in between.
        if not (yield from list_top(run.root)).fences.counts(seq, keys.MANIFEST):
            # It is no object that a snapshot taken meanwhile should keep.
            yield from raw(delete([key]))

    return Put(key, body, immutable=True, if_repeated=undo_if_ended, is_late=is_late)
