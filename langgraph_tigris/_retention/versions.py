"""Purging the old versions of all that is deleted, for `sweep(purge_versions=True)`."""

from collections.abc import Callable

from langgraph_tigris._errors import UnsupportedError
from langgraph_tigris._forks import tigris
from langgraph_tigris._format import items, pack_keys
from langgraph_tigris._io.requests import HeadBucket, ListVersions, ObjectMeta, Op
from langgraph_tigris._io.versions import purge
from langgraph_tigris._io.waves import one

_AREAS = (
    "threads/",
    "deleted/",
    *("locks/", "moving/", "due/"),
    "forks/",
    "forked/",
    *("overlays/", "snapshots/", "pins/", "kept/"),
    items.STORE,
    items.STAMPS,
    items.CACHE,
    pack_keys.ITEMS,
)


def purge_deleted(bucket: str, prefix: str, grace: float, dry_run: bool) -> Op[int]:
    """Purge each of the library's keys that is deleted now. Gives how many versions held data."""
    headers = (yield from one(HeadBucket(bucket))) or {}
    if headers.get(tigris.IS_PARENT) == "true" or tigris.SOURCE in headers:
        raise UnsupportedError(
            f"Bucket {bucket!r} is a native fork or has one, and Tigris does not say what purging a shared version "
            "does to the other bucket. Drop the forks, and purge in their source."
        )
    if (first := (yield from one(ListVersions(prefix + "forks/")))) is None:
        return 0

    def is_data(marker: ObjectMeta) -> bool:
        return not (marker.key.startswith(prefix + "forked/") and "/index/" in marker.key[len(prefix) :])

    def is_settled(marker: ObjectMeta) -> bool:
        return grace <= 0 or first.now - marker.modified >= grace

    count = 0
    for area in _AREAS:
        count += yield from _purge_area(prefix + area, is_data, dry_run)
    # Erasure finds a deleted thread's old versions by the old versions of its index entry. So entries go last, and
    # not those of a thread that someone deleted after we had passed it.
    count += yield from _purge_area(prefix + "forked/", lambda each: not is_data(each) and is_settled(each), dry_run)
    count += yield from _purge_area(prefix + "recent/", lambda _: True, dry_run)
    return count + (yield from _purge_area(prefix + "index/", is_settled, dry_run))


def _purge_area(prefix: str, wanted: Callable[[ObjectMeta], bool], dry_run: bool) -> Op[int]:
    count, token = 0, None
    held: list[ObjectMeta] = []
    while page := (yield from one(ListVersions(prefix, token))):
        versions, token = held + page.objects, page.token
        # The last key's versions may go on in the next page, and its marker must outlive them all.
        last = max((meta.key for meta in versions), default=None) if token else None
        held = [meta for meta in versions if meta.key == last]
        # While versioning is suspended, a marker's version is "null", and so is that of an object put just now.
        markers = [meta for meta in versions if meta.latest and not meta.etag and meta.version != "null"]
        deleted = {marker.key for marker in markers if wanted(marker)} - {last}
        doomed = [meta for meta in versions if meta.key in deleted]
        count += sum(bool(meta.etag) for meta in doomed) if dry_run else (yield from purge(doomed))
        if token is None:
            break
    return count
