"""Where a Tigris bucket keeps its objects, which decides whether every region reads the latest write."""

import re
from contextlib import suppress

from langgraph_tigris._errors import ConfigurationError
from langgraph_tigris._io.requests import Describe, Op
from langgraph_tigris._io.waves import one

REGIONS = "x-tigris-regions"
GLOBAL = "global"


def location_of_bucket() -> Op[str | None]:
    """One of "global", "iad" or the like, and "iad,ord" or the like. None if the server names no Tigris location."""
    with suppress(ConfigurationError):
        described = (yield from one(Describe("location"))) or {}
        location = (described.get("LocationConstraint") or "").replace(" ", "").lower()
        if re.fullmatch(f"{GLOBAL}|[a-z]{{3}}(,[a-z]{{3}})*", location):
            return location
    return None


def stale_reads(bucket: str, location: str) -> str | None:
    """What is wrong with that location, and the cure."""
    if location != GLOBAL and "," not in location:
        return None
    return (
        f"Bucket {bucket!r} is {'Global' if location == GLOBAL else 'Dual-region'}, so a pod in another region can "
        "read a stale latest checkpoint and lose a turn. Make it Single-region or Multi-region in the Tigris "
        "dashboard, or create a new bucket with setup(location='iad') and move there with `langgraph-tigris migrate`."
    )
