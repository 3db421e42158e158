"""Checking that the bucket is there, and creating it when it is not."""

import re
import warnings

from langgraph_tigris._errors import ConfigurationError, InvalidArgumentError, NoBucketError
from langgraph_tigris._forks.snapshots import ENABLE_SNAPSHOT
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import CreateBucket, Op
from langgraph_tigris._threads.legacy import LEGACY_ADVICE, has_legacy_threads


def setup(ctx: Context, url: str, bucket: str, on_tigris: bool, location: str | None) -> Op[None]:
    if location is not None and not re.fullmatch("[a-z]{3}", location := location.strip().lower()):
        raise InvalidArgumentError(
            "location must be one Tigris region such as 'iad' (Single-region), or 'usa' or 'eur' (Multi-region). "
            "Global and Dual-region buckets can show a stale latest checkpoint in another region."
        )
    try:
        # Unlike HeadBucket, a LIST says why it failed, and works with a policy that is limited to the prefix.
        if (yield from has_legacy_threads(ctx)) and not ctx.importing:
            warnings.warn(LEGACY_ADVICE.format(url=url), stacklevel=1)
    except NoBucketError:
        if on_tigris and location is None:
            raise ConfigurationError(
                f"Bucket {bucket!r} does not exist. To create it, name its location: setup(location='iad') for "
                "Single-region, or 'usa' or 'eur' for Multi-region. Tigris's default, Global, can show a stale "
                "latest checkpoint in another region."
            ) from None
        yield [CreateBucket(bucket, {"x-tigris-regions": location, ENABLE_SNAPSHOT: "true"} if location else {})]
