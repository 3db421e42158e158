"""The top of a thread, where its fences and drafts are. A listing that gets them by another request can be *torn*.

1. One request lists the top. 2. A restore opens its draft, and stores objects. 3. Another request lists checkpoints.
The draft's objects are among theirs, and nothing says that they do not count.
"""

from collections.abc import Iterable

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.fences import Fences
from langgraph_tigris._checkpoints.listing import NamespaceListing
from langgraph_tigris._errors import ConflictError
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import ObjectMeta, Op

# The server's times are rounded, and its gateways' clocks differ.
_MARGIN_SECONDS = 2


class TornError(ConflictError):
    pass


def list_top(namespace: NamespaceRef) -> Op[NamespaceListing]:
    """The thread's fences and activity."""
    pager, listing = Pager(namespace.root.folder + keys.TOP, limit=96), NamespaceListing(namespace.root)
    listing.add((yield from pager.rest()))
    listing.fences.listed_at = pager.now
    return listing


def may_be_of_a_draft(fences: Fences, objects: Iterable[ObjectMeta]) -> list[ObjectMeta]:
    """Those that may have been stored since the fences were listed, by someone who did not follow them."""
    young = (meta for meta in objects if meta.modified >= fences.listed_at - _MARGIN_SECONDS)
    return [meta for meta in young if not fences.is_of_the_fence(seqs.of_key(meta.key))]


def has_news(namespace: NamespaceRef, fences: Fences) -> Op[bool]:
    return (yield from list_top(namespace)).fences.has_news_for(fences)


def refuse_news(namespace: NamespaceRef, fences: Fences) -> Op[None]:
    if (yield from has_news(namespace, fences)):
        raise TornError(f"Thread {namespace.thread_id!r} was being replaced while it was read. Read it again.")
