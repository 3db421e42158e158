"""The check that comes before a process's first write to the threads, the store or the node cache of a prefix.

Reads and deletes do not make it, so data can always be taken out of a place that is refused.
"""

from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._first_use import bucket, encryption, legacy
from langgraph_tigris._first_use.encryption import CACHE, THREADS
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import both


def before_writing(ctx: Context, area: str) -> Op[None]:
    def check_and_mark() -> Op[None]:
        seals, _ = yield from both(examine(ctx, area), ctx.view.look(ctx, area))
        yield from both(mark(seals), ctx.view.prepare(ctx, area, may_be_new=seals is None))

    def mark(seals: list[bytes] | None) -> Op[None]:
        if ctx.importing and seals is None and (yield from legacy.awaits_conversion(ctx)):
            # The encryption marker stays absent, since it would spare other writers their look at the old threads.
            yield from legacy.begin_conversion(ctx)
        else:
            yield from encryption.mark(ctx, area, seals)

    if ctx.importing and not ctx.checks.has_passed((ctx.keys.prefix, area)):
        # Under a name of its own, since the saver that was given to `migrate` may still have to be refused.
        return ctx.checks.once((ctx.keys.prefix, area, "import"), check_and_mark)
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
    if (yield from legacy.awaits_conversion(ctx)):
        raise ConfigurationError(legacy.ADVICE)
