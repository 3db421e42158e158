"""One importer at a time for each thread and each namespace."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from langgraph_tigris._errors import ThreadBusyError, TigrisError, UnavailableError
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Call, Op, Wave
from langgraph_tigris._io.waves import delete, one, relayed
from langgraph_tigris._locks import locks

T = TypeVar("T")
LEASE_SECONDS, WAIT_SECONDS = 60, 300


def tickets_for(ctx: Context, marker: str) -> str:
    return f"{ctx.keys.moving}{marker.rpartition('/')[2]}/"


def exclusively(ctx: Context, marker: str, op: Op[T]) -> Op[T]:
    """`marker` is the key under moved/ of what is being imported. An importer that has lost its lease sends no more."""
    contender = locks.Contender(ctx, "", LEASE_SECONDS, tickets_for(ctx, marker))

    def renewing(wave: Wave) -> Op[Sequence[object]]:
        if lease.now()[0] - lease.since[0] > LEASE_SECONDS / 4:
            yield from locks.renew(lease)
        if lease.lapsed:
            raise UnavailableError(f"An import stood still for {LEASE_SECONDS} seconds, and was given up. Try again.")
        return (yield wave)

    def release() -> Op[None]:
        with suppress(TigrisError):
            yield from delete([contender.ticket] if contender.ticket else [])

    try:
        lease = yield from contender.acquire(WAIT_SECONDS)
        result = yield from relayed(op, renewing)
    except ThreadBusyError:
        raise UnavailableError(f"Others have been importing this for {WAIT_SECONDS} seconds. Try again.") from None
    except Exception:
        yield from release()
        raise
    yield from release()
    return result


def blocking(function: Callable[[], T]) -> Op[T]:
    """A call to the old side, which is kept off an event loop."""
    return one(Call(function))
