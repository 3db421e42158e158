"""Everything that a thread has in the bucket, from listings alone."""

from collections import deque
from collections.abc import Iterable, Iterator

from langgraph_tigris._checkpoints import top
from langgraph_tigris._checkpoints.config import NamespaceRef
from langgraph_tigris._checkpoints.fences import Fences
from langgraph_tigris._checkpoints.listing import CheckpointObjects, CheckpointPart, NamespaceListing
from langgraph_tigris._format import keys, seqs
from langgraph_tigris._format.activity import Activity
from langgraph_tigris._format.keys import Tag
from langgraph_tigris._format.seqs import Seq
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import ObjectMeta, Op


class ThreadListing:
    def __init__(self, ctx: Context, thread_id: str, objects: list[ObjectMeta], now: float) -> None:
        self.thread_id = thread_id
        self.thread = ctx.keys.thread(thread_id)
        self.fences = Fences(listed_at=now)
        self.now = now
        self.namespaces: dict[str, NamespaceListing] = {}
        self.values: list[ObjectMeta] = []
        self.tags: dict[Tag, ObjectMeta] = {}
        # By seq and time. See keys.imported.
        self.imports: dict[tuple[Seq, float], ObjectMeta] = {}
        self.holds: list[ObjectMeta] = []
        self.receipts: list[ObjectMeta] = []
        for meta in objects:
            name = meta.key[len(self.thread) :]
            if folder := keys.namespace_of(self.thread, meta.key):
                if folder not in self.namespaces:
                    self.namespaces[folder] = NamespaceListing(
                        NamespaceRef(thread_id, self.thread, folder), self.fences
                    )
                self.namespaces[folder].add([meta])
            elif name.startswith(keys.VALUES) and not keys.is_temporary(name):
                self.values.append(meta)
            elif name.startswith(keys.TAGS) and (tag := Tag.parse(name[len(keys.TAGS) :])):
                self.tags[tag] = meta
            elif imported := keys.parse_imported(name):
                self.imports[imported] = meta
            elif name.startswith(keys.HELD):
                self.holds.append(meta)
            elif name.startswith(keys.RECEIPT):
                self.receipts.append(meta)
        # Fences and drafts are not the thread's own: they outlast a delete.
        self.objects = [meta for meta in objects if not keys.is_fence(meta.key)]
        if self.fences.fence or self.fences.drafts:
            self.tags = {tag: meta for tag, meta in self.tags.items() if self.fences.counts(tag.seq)}
            self.imports = {mark: meta for mark, meta in self.imports.items() if self.fences.counts(mark[0])}
            self.values, self.holds, self.receipts = (
                [meta for meta in metas if self.fences.counts(seqs.of_key(meta.key))]
                for metas in (self.values, self.holds, self.receipts)
            )

    @property
    def root(self) -> str:
        return keys.namespace(self.thread, "")

    @property
    def latest(self) -> CheckpointObjects | None:
        return self.namespaces[self.root].latest if self.root in self.namespaces else None

    @property
    def activity(self) -> list[Activity]:
        return self.namespaces[self.root].activity if self.root in self.namespaces else []

    @property
    def top(self) -> NamespaceListing:
        """The root's listing, which is empty if the root has nothing."""
        empty = NamespaceListing(NamespaceRef(self.thread_id, self.thread, self.root), self.fences)
        return self.namespaces.get(self.root, empty)

    @property
    def record(self) -> list[CheckpointPart]:
        return self.top.record

    def checkpoints(self) -> Iterator[CheckpointObjects]:
        for namespace in self.namespaces.values():
            yield from namespace.checkpoints

    def objects_of(self, draft: Seq) -> list[ObjectMeta]:
        return [meta for meta in self.objects if seqs.is_stamped(meta.key, draft)]

    def listed(self) -> dict[str, list[CheckpointObjects]]:
        """The checkpoints of each namespace that has any, newest first. The root comes first."""
        by_folder = {
            folder: [c for c in namespace.checkpoints if c.listed] for folder, namespace in self.namespaces.items()
        }
        return {folder: checkpoints for folder, checkpoints in by_folder.items() if checkpoints}

    @property
    def last_activity(self) -> float:
        written = [part.meta for checkpoint in self.checkpoints() for part in checkpoint.writes + checkpoint.manifests]
        return max(map(self.written_at, written + self.values), default=0.0)

    def written_at(self, meta: ObjectMeta) -> float:
        """A migration and a rekey leave a marker that says when the objects that they store count as written."""
        seq, saved_at = max(self.imports, default=("", 0.0))
        return min(meta.modified, saved_at) if (seqs.of_key(meta.key) or keys.END) <= seq else meta.modified

    @property
    def contents(self) -> frozenset[tuple[object, ...]]:
        """Equal for two threads that read the same because they have the same origin."""
        listed = self.listed()
        record = {(part.kind, seqs.unstamped(part.seq)) for part in self.record if listed}
        return frozenset(record) | frozenset(
            (c.namespace.folder[len(self.thread) :], c.checkpoint_id, c.listed, part.kind, seqs.unstamped(part.seq))
            for c in self.checkpoints()
            if c.readable and c.namespace.folder in listed
            for part in (c.manifest, *c.pending)
        )

    def confirms(self, earlier: "ThreadListing", checkpoints: Iterable[CheckpointObjects]) -> bool:
        """Whether these checkpoints of an earlier listing are still there, and no restore has begun since.

        A listing is no snapshot. If a restore starts when it has passed the top, it shows both the old and the new.
        """
        present = {meta.key for meta in self.objects}
        return not self.fences.has_news_for(earlier.fences) and all(c.manifest.key in present for c in checkpoints)

    def older(self, meta: ObjectMeta, seconds: float) -> bool:
        # Listing times are rounded, so a new object can seem to come from the future.
        return seconds <= 0 or self.now - meta.modified >= seconds


def list_thread(ctx: Context, thread_id: str) -> Op[ThreadListing]:
    while True:
        pager = Pager(ctx.keys.thread(thread_id))
        first, later = (yield from pager.next()), (yield from pager.rest())
        listing = ThreadListing(ctx, thread_id, first + later, pager.now)
        if not (yield from _is_torn(listing, later)):
            return listing


def _is_torn(listing: ThreadListing, later: list[ObjectMeta]) -> Op[bool]:
    """`later` has the objects that came in pages after the thread's first."""
    if not top.may_be_of_a_draft(listing.fences, later):
        return False
    return (yield from top.list_top(listing.top.namespace)).fences.has_news_for(listing.fences)


class ThreadScan:
    """Every thread in key order, at one LIST for each thousand objects."""

    def __init__(self, ctx: Context, start: str = "") -> None:
        """With `start`, only those whose keys begin so."""
        self._ctx = ctx
        self._pager = Pager(ctx.keys.threads + start)
        self._ahead: deque[ObjectMeta] = deque()

    def next(self) -> Op[ThreadListing | None]:
        thread_id, thread = None, ""
        # Those of the page on which the thread begins, and those of later pages.
        first, later = list[ObjectMeta](), list[ObjectMeta]()
        objects = first
        while True:
            if not self._ahead:
                self._ahead.extend((yield from self._pager.next()))
                objects = later if first else first
            if not self._ahead or not self._ahead[0].key.startswith(thread):
                break
            meta = self._ahead.popleft()
            if thread_id is None:
                if (thread_id := self._ctx.keys.thread_id(meta.key)) is None:
                    continue
                thread = self._ctx.keys.thread(thread_id)
            objects.append(meta)
        if thread_id is None:
            return None
        listing = ThreadListing(self._ctx, thread_id, first + later, self._pager.now)
        return (yield from list_thread(self._ctx, thread_id)) if (yield from _is_torn(listing, later)) else listing

    def batch(self, size: int = 16, objects: int = 0) -> Op[list[ThreadListing]]:
        """The next `size` threads, and more until they hold that many objects."""
        listings: list[ThreadListing] = []
        while (len(listings) < size or objects > 0) and (listing := (yield from self.next())):
            listings.append(listing)
            objects -= len(listing.objects)
        return listings
