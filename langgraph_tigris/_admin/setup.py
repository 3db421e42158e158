"""Creating the bucket when it is missing."""

import re
import warnings
from contextlib import suppress

from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError, NoBucketError
from langgraph_tigris._first_use.bucket import REGIONS, location_of_bucket
from langgraph_tigris._forks.tigris_snapshots import ENABLE_SNAPSHOT, enabled
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import exists
from langgraph_tigris._io.requests import CreateBucket, Op


def setup(
    ctx: Context, url: str, bucket: str, on_tigris: bool | None, location: str | None, snapshots: bool | None
) -> Op[None]:
    """`on_tigris` is None for an endpoint that could be anything, such as a proxy or the emulator."""
    if location is not None and not re.fullmatch("[a-z]{3}", location := str(location).strip().lower()):
        raise InvalidArgumentError(
            "location must be one Tigris region such as 'iad' (Single-region), or 'usa' or 'eur' (Multi-region). "
            "Global and Dual-region buckets can show a stale latest checkpoint in another region."
        )
    if not isinstance(snapshots, bool | None):
        raise InvalidArgumentError("snapshots must be True or False.")
    created = False
    try:
        # Unlike HeadBucket, a LIST says why it failed, and works with a policy that is limited to the prefix.
        yield from exists(ctx.keys.index)
    except NoBucketError:
        yield from _create(bucket, bool(on_tigris), location, snapshots)
        created = True
    if location is None and snapshots is None:
        return

    actual = (yield from location_of_bucket()) if on_tigris is None or (on_tigris and not created) else None
    if not (actual or on_tigris):
        if location or snapshots:
            _warn(f"location and snapshots are for Tigris buckets, and {url} does not answer as one.")
        return
    if actual and location and actual != location:
        _warn(f"Bucket {bucket!r} is in {actual!r}, not {location!r}. setup does not move a bucket.")
    if not created and snapshots is not None:
        with suppress(ConfigurationError):
            if (yield from enabled(bucket)) != snapshots:
                _warn(f"Bucket {bucket!r} has snapshots {'off' if snapshots else 'on'}. Change that in the dashboard.")


def _create(bucket: str, on_tigris: bool, location: str | None, snapshots: bool | None) -> Op[None]:
    if on_tigris and location is None:
        raise ConfigurationError(
            f"Bucket {bucket!r} does not exist. To create it, name its location: setup(location='iad') for "
            "Single-region, or 'usa' or 'eur' for Multi-region. Tigris's default, Global, can show a stale "
            "latest checkpoint in another region."
        ) from None
    headers = {REGIONS: location} if location else {}
    if snapshots:
        headers[ENABLE_SNAPSHOT] = "true"
    yield [CreateBucket(bucket, headers)]


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
