"""Telling what a thread holds now from what a fence has ended.

A *fence* is a marker at the top of the root namespace. A run sees it in its first listing, and stamps each seq that it
writes with the fence's last digits. A run that was already in flight knows nothing of the fence, so nothing that it
writes counts, however late it lands.

A *draft* is a marker that keeps its stamp from counting, until a fence with the same seq goes up.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from langgraph_tigris._format import keys, seqs
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.requests import ObjectMeta


@dataclass
class Fences:
    """What a listing shows of a thread's fences and drafts, by their seqs. The highest fence is the one that counts."""

    markers: dict[Seq, ObjectMeta] = field(default_factory=dict)
    fence: Seq = seqs.NONE
    drafts: dict[Seq, ObjectMeta] = field(default_factory=dict)
    # The server's time when they were listed, or 0 if that is not known.
    listed_at: float = 0

    def add(self, objects: Iterable[ObjectMeta]) -> None:
        for meta in objects:
            name = keys.parse_name(meta.key.rpartition("/")[2])
            if name and name.kind == keys.FENCE:
                self.markers[name.seq] = meta
                self.fence = max(self.fence, name.seq)
            elif name and name.kind == keys.DRAFT:
                self.drafts[name.seq] = meta

    def counts(self, seq: Seq, kind: str = "") -> bool:
        if self.is_of_the_fence(seq):
            return True
        if any(seqs.is_stamped(seq, draft) for draft in self.drafts):
            return False
        if not self.fence:
            return True
        # A fence without a body lets later objects count without its stamp, unless they are manifests.
        return self.markers[self.fence].size == 0 and kind != keys.MANIFEST and seq > self.fence

    @property
    def open_drafts(self) -> list[Seq]:
        """Those that can still become the thread. The fence of any other would be outranked."""
        return [draft for draft in self.drafts if draft > self.fence and not self.is_of_the_fence(draft)]

    def is_of_the_fence(self, seq: Seq) -> bool:
        return bool(self.fence) and seqs.is_stamped(seq, self.fence)

    def has_news_for(self, earlier: "Fences") -> bool:
        """Whether a fence or a draft has gone up since, which may have been while `earlier` was being listed."""
        return self.fence != earlier.fence or bool(self.drafts.keys() - earlier.drafts.keys())
