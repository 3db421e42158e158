"""The check that comes before a process's first write to the threads, the store or the node cache of a prefix.

Reads and deletes do not make it, so data can always be taken out of a place that is refused.
"""

from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._first_use import bucket, encryption, legacy
from langgraph_tigris._first_use.encryption import CACHE, THREADS
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import exists
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import both


def before_writing(ctx: Context, area: str) -> Op[None]:
    def check_and_mark() -> Op[None]:
        seals, _ = yield from both(examine(ctx, area), ctx.view.look(ctx, area))
        yield from both(encryption.mark(ctx, area, seals), ctx.view.prepare(ctx, area, may_be_new=seals is None))

    return ctx.checks.once((ctx.keys.prefix, area), check_and_mark)


def before_deleting_items(ctx: Context) -> Op[None]:
    """A store's delete is an entry in a log, which the other processes must be able to open."""
    if not ctx.checks.has_passed((ctx.keys.prefix, encryption.STORE)):
        yield from ctx.checks.once((ctx.keys.prefix, "deletes"), lambda: check_store_key(ctx))


def check_store_key(ctx: Context) -> Op[None]:
    seals = yield from encryption.read_seals(ctx, encryption.STORE)
    yield from encryption.check(ctx, encryption.STORE, seals)


def examine(ctx: Context, area: str) -> Op[list[bytes] | None]:
    """Raise if writing would be unsafe. It changes nothing, and gives the seals of the area's marker."""
    if area == CACHE:
        seals = yield from encryption.read_seals(ctx, area)
    else:
        _, seals = yield from both(check_bucket(ctx), encryption.read_seals(ctx, area))
    if area == THREADS and seals is None and not ctx.importing:
        yield from both(encryption.check(ctx, area, seals), _check_nothing_awaits_migration(ctx))
    else:
        yield from encryption.check(ctx, area, seals)
    return seals


def check_bucket(ctx: Context) -> Op[None]:
    return ctx.checks.once((ctx.keys.prefix, "bucket"), lambda: bucket.check(ctx))


def _check_nothing_awaits_migration(ctx: Context) -> Op[None]:
    """Each conversation of the earlier saver would start again from nothing."""
    has_theirs, has_ours = yield from both(legacy.has_legacy_threads(ctx), exists(ctx.keys.threads))
    if has_theirs and not has_ours:
        raise ConfigurationError(legacy.ADVICE)
