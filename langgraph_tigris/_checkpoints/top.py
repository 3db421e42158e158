"""The top of a thread, where its fences and drafts are. A listing that gets them by another request can be *torn*.

1. One request lists the top. 2. A restore opens its draft, and stores objects. 3. Another request lists checkpoints.
The draft's objects are among theirs, and nothing says that they do not count.
"""

from collections.abc import Iterable

from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.fences import Fences
from langgraph_tigris._checkpoints.listing import NamespaceListing
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import ObjectMeta, Op

# The server's times are rounded, and its gateways' clocks differ.
_MARGIN_SECONDS = 2


def list_top(namespace: NamespaceRef) -> Op[NamespaceListing]:
    """The thread's fences and activity."""
    pager, listing = Pager(namespace.root.folder + keys.TOP, limit=96), NamespaceListing(namespace.root)
    listing.add((yield from pager.rest()))
    listing.fences.listed_at = pager.now
    return listing


def may_be_of_a_draft(fences: Fences, objects: Iterable[ObjectMeta]) -> list[ObjectMeta]:
    """Those that may have been stored since the fences were listed, by someone who did not follow them."""
    young = (meta for meta in objects if meta.modified >= fences.listed_at - _MARGIN_SECONDS)
    return [meta for meta in young if not (keys.is_fence(meta.key) or fences.is_of_the_fence(seqs.of_key(meta.key)))]


def catch_up(namespace: NamespaceRef, fences: Fences) -> Op[bool]:
    """Keep what has been drafted since from counting, even if it is the thread by now. Gives whether it is."""
    now = (yield from list_top(namespace)).fences
    fences.drafts |= now.drafts | {seq: marker for seq, marker in now.markers.items() if seq > fences.fence}
    fences.listed_at = now.listed_at
    return now.fence != fences.fence
