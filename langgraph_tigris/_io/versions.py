"""Old versions. In a bucket with versioning or snapshots, a DELETE only hides an object behind a delete marker."""

from collections.abc import Collection
from contextlib import suppress

from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._io.pager import delete_under
from langgraph_tigris._io.requests import PAGE, Delete, ListVersions, ObjectMeta, Op
from langgraph_tigris._io.waves import batches, one, raw


def list_versions(prefix: str) -> Op[list[ObjectMeta] | None]:
    """Every version and delete marker under the prefix, or None where the server has no such notion."""
    versions: list[ObjectMeta] = []
    token = None
    while page := (yield from one(ListVersions(prefix, token))):
        versions += page.objects
        if (token := page.token) is None:
            return versions
    return None


def purge(versions: list[ObjectMeta]) -> Op[int]:
    """Delete these versions of each key that has a delete marker among them. Gives how many held data."""
    markers = [meta for meta in versions if not meta.etag]
    marked = {meta.key for meta in markers}
    hidden = [meta for meta in versions if meta.etag and meta.key in marked]
    # Markers go last: without its marker, a version would be current again.
    for stage in (hidden, markers):
        for batch in batches(stage, PAGE):
            yield [Delete([meta.key for meta in batch], [meta.version for meta in batch])]
    return len(hidden)


def purge_keys(prefix: str, keys: Collection[str]) -> Op[None]:
    """Purge these deleted keys, which all start so, if the bucket has versions and we may."""
    with suppress(ConfigurationError):
        wanted = set(keys)
        versions = (yield from list_versions(prefix)) if wanted else None
        yield from purge([meta for meta in versions or () if meta.key in wanted])


def delete_for_good(prefix: str) -> Op[int]:
    """Delete all that is under the prefix, and its old versions too, which no erasure would find afterwards."""
    count = yield from raw(delete_under(prefix))
    with suppress(ConfigurationError):
        yield from purge((yield from list_versions(prefix)) or [])
    return count
