"""Making a thread what it is in a snapshot or a fork."""

from typing import Literal

from langgraph_tigris._checkpoints.thread_listing import ThreadListing
from langgraph_tigris._io.context import Context, Place
from langgraph_tigris._io.requests import Op
from langgraph_tigris._threads.draft import Draft
from langgraph_tigris._threads.transfer import Transfer, whole


def replace(
    source: Place,
    wanted: ThreadListing,
    ctx: Context,
    there: ThreadListing,
    reason: Literal["restored", "promoted"],
    last_check: Op[None] | None = None,
) -> Op[None]:
    """A restore overrules whatever has been written since `there` was listed. A promotion gives way to it."""
    draft = Draft(ctx, there)

    def fill() -> Op[None]:
        if wanted.listed():
            yield from Transfer(source, whole(wanted), draft).run(is_held=bool(wanted.holds or there.holds))
        now = yield from draft.check()
        if reason == "promoted" and now.contents != there.contents:
            raise draft.overtaken()
        yield from last_check or ()

    yield from draft.writing(fill())
    yield from draft.commit(reason)
