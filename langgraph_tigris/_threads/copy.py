"""Copying a thread, or a part of it, to an id that has none."""

from collections.abc import Callable

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.listing import CheckpointObjects
from langgraph_tigris._checkpoints.thread_listing import ThreadListing, list_thread
from langgraph_tigris._checkpoints.top import list_top
from langgraph_tigris._errors import ConflictError, MissingObjectError
from langgraph_tigris._format import seqs
from langgraph_tigris._io.context import Context, Place
from langgraph_tigris._io.requests import Op, Sleep
from langgraph_tigris._io.waves import both
from langgraph_tigris._threads import fencing, transfer
from langgraph_tigris._threads.draft import Draft
from langgraph_tigris._threads.transfer import Plan, Transfer

_ATTEMPTS = 8
# How long a copy waits to learn whether a rival has replaced it.
_PAUSES = (0.02, 0.1, 0.3, 1, 3)


class _SourceChanged(ConflictError):
    pass


def whole(listing: ThreadListing) -> Op[Plan]:
    yield from ()
    return transfer.whole(listing)


def copy_thread(ctx: Context, source_id: str, target_id: str) -> Op[None]:
    if source_id != target_id:
        yield from copy(ctx, source_id, ctx, target_id, whole)


def copy(
    ctx: Context, source_id: str, target_ctx: Context, target_id: str, make_plan: Callable[[ThreadListing], Op[Plan]]
) -> Op[None]:
    """It starts again if a removal takes something from the source meanwhile."""
    yield from target_ctx.moving(source_id, target_id)
    for attempt in range(1, _ATTEMPTS + 1):
        source, target = yield from both(list_thread(ctx, source_id), list_thread(target_ctx, target_id))
        try:
            return (yield from _copy(ctx, (yield from make_plan(source)), target_ctx, target))
        except (MissingObjectError, _SourceChanged):
            if attempt == _ATTEMPTS:
                raise


def _copy(ctx: Context, plan: Plan, target_ctx: Context, target: ThreadListing) -> Op[None]:
    if not plan.listed:
        return (yield from _check_the_source(ctx, plan))
    if there := _listed(target):
        if _manifests(there) != _manifests(plan.listed):
            raise _taken(target.thread_id)
        # An earlier call got as far as its commit.
        yield from fencing.clear_thread(target_ctx, target.thread_id)
        return
    draft, is_fork = Draft(target_ctx, target), target_ctx.keys != ctx.keys

    def fill() -> Op[None]:
        yield from Transfer(Place(ctx), plan, draft).run(is_fork and bool(plan.source.holds), is_new=not is_fork)
        now, _ = yield from both(draft.check(), _check_the_source(ctx, plan))
        if _listed(now) or max(now.fences.drafts) > draft.seq:
            raise _taken(target.thread_id)

    yield from draft.writing(fill())
    yield from draft.commit("copied")
    yield from _check_no_rival_has_won(draft)


def _listed(listing: ThreadListing) -> list[CheckpointObjects]:
    """Expiry hides the root first, so what a crash has left of the subgraphs is no thread."""
    root = listing.namespaces.get(listing.root)
    if root and root.hidden and not root.latest:
        return []
    return [checkpoint for checkpoints in listing.listed().values() for checkpoint in checkpoints]


def _manifests(checkpoints: list[CheckpointObjects]) -> set[tuple[str, str]]:
    return {(each.checkpoint_id, seqs.unstamped(each.manifest.seq)) for each in checkpoints}


def _taken(thread_id: str) -> ConflictError:
    return ConflictError(f"Thread {thread_id!r} already exists. Delete it first, or choose another id.")


def _check_the_source(ctx: Context, plan: Plan) -> Op[None]:
    """A listing is no snapshot, so the source must still be what it showed."""
    before = plan.source
    after = yield from list_thread(ctx, before.thread_id)
    known = {meta.key for meta in before.objects}
    has_expired = any(part.key not in known for namespace in after.namespaces.values() for part in namespace.hidden)
    # 1. Our listing passes the top of a namespace. 2. A run saves a checkpoint there. 3. A prune hides the one
    # before. The namespace then looked empty to us, and the plan has left it out.
    passed_over = after.listed().keys() - before.listed().keys()
    was_passed_over = any(each.manifests and each.namespace.folder in passed_over for each in before.checkpoints())
    if has_expired or was_passed_over or not after.confirms(before, plan.listed):
        raise _SourceChanged(f"Thread {before.thread_id!r} keeps changing as it is copied. Try again.")


def _check_no_rival_has_won(draft: Draft) -> Op[None]:
    """Of two copies at once to one id, the one with the higher draft may still replace the other.

    1. We make our last check. 2. The rival opens its draft, and makes its own check. 3. We commit. 4. It commits.
    Its draft was there before our commit, so we see it now, and wait for its fence or for it to give up.
    """
    for pause in _PAUSES:
        fences = (yield from list_top(NamespaceRef.of(draft.ctx, draft.thread_id, ""))).fences
        if fences.fence != draft.seq:
            raise draft.overtaken()
        if not fences.open_drafts:
            return
        yield [Sleep(pause)]
    raise ConflictError(f"Another call is writing to thread {draft.thread_id!r} too. Try again, to learn which won.")
