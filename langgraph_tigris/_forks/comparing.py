"""Walking the threads and the namespaces of several places side by side."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from langgraph_tigris._checkpoints.thread_listing import ThreadListing, ThreadScan, list_thread
from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format import items, limits, names, overlay_keys, pack_keys
from langgraph_tigris._io.context import Place, many
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Op, Sleep
from langgraph_tigris._io.skips import Skips, log_skipped
from langgraph_tigris._io.waves import batches, gather, raw
from langgraph_tigris._reports import Changed, Changes
from langgraph_tigris._store.compare import Pairs
from langgraph_tigris._store.listing import ItemListing, list_folder, list_under

T = TypeVar("T")
Namespace = tuple[str, ...]
_WIDTH = 8
# Their changes are held in memory meanwhile.
_NAMESPACES_A_WAIT = 64


@dataclass(frozen=True)
class Selection:
    """None stands for all. A namespace stands for those below it too."""

    thread_ids: list[str] | None = None
    namespaces: list[Namespace] | None = None

    @classmethod
    def of(cls, thread_ids: Sequence[str] | None, namespaces: Sequence[Namespace] | None) -> "Selection":
        """Naming only threads chooses no namespace, and the reverse."""
        if thread_ids is None and namespaces is None:
            return cls()
        return cls(many("thread_ids", thread_ids or ()), outermost(namespaces or ()))


def outermost(namespaces: Sequence[Sequence[str]]) -> list[Namespace]:
    """Checked, and without those that lie below another of them."""
    for namespace in namespaces:
        if isinstance(namespace, str) or not namespace or not all(isinstance(each, str) and each for each in namespace):
            raise InvalidArgumentError('namespaces takes a list of tuples of labels, such as [("memories", user_id)].')
        if not (items.under(tuple(namespace))[1] and pack_keys.under("", tuple(namespace))[1]):
            raise InvalidArgumentError("That namespace is too deep to be chosen by itself. Name one above it.")
    named = set(map(tuple, namespaces))
    return sorted(each for each in named if not any(each[:depth] in named for depth in range(len(each))))


def note(changed: Changed[T], name: T, before: object, after: object) -> None:
    (changed.added if not before else changed.changed if after else changed.deleted).append(name)


def note_items(report: Changes, namespace: Namespace, pairs: Pairs) -> None:
    for key, pair in pairs.items():
        note(report.items, (namespace, names.to_text(key)), *pair)


def finish(report: Changes, skips: Skips) -> Changes:
    log_skipped(report.skipped)
    skips.finish()
    for changed in (*vars(report.threads).values(), *vars(report.items).values()):
        changed.sort()
    return report


def each_thread(
    places: Sequence[Place],
    thread_ids: list[str] | None,
    skips: Skips,
    visit: Callable[..., Op[None]],
    also: Collection[str] = (),
) -> Op[None]:
    """`visit` gets the thread's listing in each place. With no ids given, it visits those that differ, and `also`."""

    def one(thread_id: str) -> Op[None]:
        yield from visit(*(yield from gather(place.do(list_thread(place.ctx, thread_id)) for place in places)))

    chosen = thread_ids if thread_ids is not None else sorted({*also, *(yield from _differing(*places[:2]))})
    for batch in batches(chosen, 1000):
        yield from gather((skips.attempt(thread_id, one(thread_id)) for thread_id in batch), _WIDTH)


def _differing(*places: Place) -> Op[list[str]]:
    """Two scans in step, since both are in the order of the keys. A crash may have left something to tidy up."""
    scans, thread_ids = [ThreadScan(place.ctx) for place in places], []
    heads = yield from gather(place.do(scan.next()) for place, scan in zip(places, scans, strict=True))
    while any(heads):
        thread_id = min((head.thread_id for head in heads if head), key=lambda each: names.thread(each) + "/")
        here = [head if head and head.thread_id == thread_id else None for head in heads]
        if len({head.contents if head else frozenset() for head in here}) > 1 or any(map(_was_cut_short, here)):
            thread_ids.append(thread_id)
        for at in (at for at, head in enumerate(here) if head):
            heads[at] = yield from places[at].do(scans[at].next())
    return thread_ids


def _was_cut_short(listing: ThreadListing | None) -> bool:
    return bool(listing and listing.fences.fence and (listing.fences.drafts or len(listing.fences.markers) > 1))


def written_in(overlay: Place) -> Op[tuple[list[str], list[str]]]:
    """The ids of the threads, and the folders of the namespaces, in which the overlay has written or deleted."""
    thread_ids, folders, prefix = set[str | None](), set[str](), overlay.ctx.keys.prefix
    for start in (prefix, prefix + overlay_keys.GONE):
        threads, packs = Pager(start + "threads/"), Pager(start + pack_keys.ITEMS)
        while page := (yield from raw(threads.next())):
            thread_ids.update(overlay.ctx.keys.thread_id(prefix + meta.key[len(start) :]) for meta in page)
        while page := (yield from raw(packs.next())):
            folders.update(split[0] for meta in page if (split := pack_keys.split(meta.key[len(start) :])))
    return sorted(each for each in thread_ids if each is not None), sorted(folders)


def each_namespace(
    places: Sequence[Place],
    namespaces: list[Namespace] | None,
    skips: Skips,
    visit: Callable[..., Op[Op[None] | None]],
    only: list[str] | None = None,
) -> Op[None]:
    """`visit` gets the namespace's listing in each place. `only` has the folders that can differ, if that is known.

    A visit that begins a `TakeOver` gives the rest of it, which runs after the wait that it needs.
    """
    chosen: list[Namespace] = [()] if namespaces is None else namespaces
    if only is not None:
        starts = tuple(pack_keys.under("", namespace)[0] for namespace in chosen)
        folders = [folder for folder in only if folder.startswith(starts)]
        by_place: list[dict[str, ItemListing]] = []
    else:
        by_place = yield from gather(place.do(_list_under(place, chosen)) for place in places)
        folders = sorted({folder for listings in by_place for folder in listings})

    def start(folder: str) -> Op[Op[None] | None]:
        if only is not None:
            listing = (place.do(list_folder(place.ctx, place.ctx.keys.prefix + folder)) for place in places)
            return (yield from visit(*(yield from gather(listing))))
        empty = (ItemListing(place.ctx, place.ctx.keys.prefix + folder) for place in places)
        return (yield from visit(*(listings.pop(folder, none) for listings, none in zip(by_place, empty, strict=True))))

    for batch in batches(folders, _NAMESPACES_A_WAIT):
        rests = yield from gather((skips.attempt(_name_of(folder), start(folder)) for folder in batch), _WIDTH)
        finishing = [skips.attempt(_name_of(folder), rest) for folder, rest in zip(batch, rests, strict=True) if rest]
        if finishing:
            yield [Sleep(limits.SLOW_WRITE_SECONDS)]
            yield from gather(finishing, _WIDTH)


def _name_of(folder: str) -> str:
    return ".".join(pack_keys.parse_folder("", folder) or [folder])


def _list_under(place: Place, namespaces: list[Namespace]) -> Op[dict[str, ItemListing]]:
    by_folder: dict[str, ItemListing] = {}
    for listings in (yield from gather(list_under(place.ctx, each) for each in namespaces)):
        by_folder |= {listing.folder[len(place.ctx.keys.prefix) :]: listing for listing in listings}
    return by_folder
