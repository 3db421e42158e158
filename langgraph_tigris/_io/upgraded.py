"""The empty objects that say that a part of the prefix is upgraded, so that no call need look for format 1."""

import logging

from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Op, Put

logger = logging.getLogger("langgraph_tigris")
_RECHECK_SECONDS = 60


def is_known(ctx: Context, marker: str) -> bool:
    return ctx.cache.get(ctx.keys.prefix + marker) is True


def is_marked(ctx: Context, marker: str, fresh: bool = True) -> Op[bool]:
    """The cache holds True, or when the marker was last found absent."""
    seen = ctx.cache.get(key := ctx.keys.prefix + marker)
    if seen is not True and (fresh or seen is None or abs(ctx.clock() - seen) > _RECHECK_SECONDS):
        # A LIST, since a new client's first HEAD costs two trips.
        first = yield from Pager(key, limit=1).next()
        ctx.cache.set(key, seen := [meta.key for meta in first] == [key] or ctx.clock())
    return seen is True


def mark(ctx: Context, marker: str) -> Op[None]:
    yield [Put(ctx.keys.prefix + marker)]
    ctx.cache.set(ctx.keys.prefix + marker, True)


def say_it_is_slower(ctx: Context, level: int, what: str, why: str) -> None:
    if not ctx.cache.get(said := f"{ctx.keys.prefix} {what} {level}"):
        ctx.cache.set(said, True)
        logger.log(
            level,
            "%s under %r is slower than it could be, since %s. Once no pod runs version 0.1, call upgrade() or run "
            "`langgraph-tigris upgrade`.",
            *(what, ctx.keys.prefix, why),
        )
