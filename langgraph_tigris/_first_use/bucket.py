"""What can make a bucket unsafe to write to: its location, and its lifecycle rules."""

import logging
import re
from collections.abc import Iterable
from typing import Any, Literal

from langgraph_tigris._errors import ConfigurationError, NoBucketError
from langgraph_tigris._format import items, overlay_keys, pack_keys
from langgraph_tigris._io.context import Context
from langgraph_tigris._io.requests import Describe, Op
from langgraph_tigris._io.waves import both, one

logger = logging.getLogger("langgraph_tigris")

REGIONS = "x-tigris-regions"
GLOBAL = "global"
# The node cache is not among them, since a lost entry costs only a recomputation.
_LASTING = (
    "threads/",
    "index/",
    "recent/",
    "moved/",
    "origins/",
    "forks/",
    "forked/",
    "overlays/",
    "overlaid/",
    "snapshots/",
    "pins/",
    "kept/",
    items.STORE,
    items.STAMPS,
    pack_keys.ITEMS,
)
_ARCHIVES = ("GLACIER", "DEEP_ARCHIVE")


def check(ctx: Context) -> Op[None]:
    if ctx.bucket.is_local:
        return
    for fault in (yield from both(_location_fault(ctx), _lifecycle_fault(ctx))):
        if fault:
            raise ConfigurationError(f"{fault} Until then, the data can be read and deleted, but not written.")


def _location_fault(ctx: Context) -> Op[str | None]:
    if ctx.bucket.single_region or not ctx.bucket.may_be_tigris():
        return None
    described = yield from _ask(ctx, "location", "If it is on Tigris, check that it is Single-region or Multi-region.")
    location = _location_in(described)
    return stale_reads(ctx.bucket.name, location) if location else None


def _lifecycle_fault(ctx: Context) -> Op[str | None]:
    described = yield from _ask(ctx, "lifecycle", "Check that no rule expires objects under the prefix.")
    return expiry_by_rules(ctx, described.get("Rules", ()))


def _ask(ctx: Context, what: Literal["lifecycle", "location"], advice: str) -> Op[dict[str, Any]]:
    """A key that is limited to its prefix may not ask, and that is no reason to refuse it."""
    try:
        return (yield from one(Describe(what))) or {}
    except NoBucketError:
        raise
    except ConfigurationError:
        if what not in ctx.checks.logged:
            ctx.checks.logged.add(what)
            logger.warning("This key may not read the %s of bucket %r. %s", what, ctx.bucket.name, advice)
        return {}


def location_of_bucket() -> Op[str | None]:
    """One of "global", "iad" or the like, and "iad,ord" or the like. None if the server names no Tigris location."""
    try:
        return _location_in((yield from one(Describe("location"))) or {})
    except ConfigurationError:
        return None


def _location_in(described: dict[str, Any]) -> str | None:
    location = (described.get("LocationConstraint") or "").replace(" ", "").lower()
    return location if re.fullmatch(f"{GLOBAL}|[a-z]{{3}}(,[a-z]{{3}})*", location) else None


def stale_reads(bucket: str, location: str) -> str | None:
    """What is wrong with that location, and the cures."""
    if location != GLOBAL and "," not in location:
        return None
    return (
        f"Bucket {bucket!r} is {'Global' if location == GLOBAL else 'Dual-region'}, so a pod in another region can "
        "read an old checkpoint as the latest, and lose a turn. Change the bucket's type to Single-region or "
        "Multi-region in the Tigris dashboard. Or, if all your processes run in one region, pass single_region=True "
        "or set LANGGRAPH_TIGRIS_SINGLE_REGION=true."
    )


def expiry_by_rules(ctx: Context, rules: Iterable[dict[str, Any]]) -> str | None:
    """What is wrong with these lifecycle rules, and the cure."""
    # An overlay rests on its source's objects too.
    levels = {ctx.keys.prefix, overlay_keys.root_of(ctx.keys.prefix)}
    folders = [level + folder for level in levels for folder in _LASTING]
    harmful = []
    for rule in rules:
        scope = rule.get("Filter", {}).get("And") or rule.get("Filter") or rule
        prefix = scope.get("Prefix", "")
        expires = rule.get("Expiration", {}).keys() & {"Days", "Date"}
        archives = any(move.get("StorageClass") in _ARCHIVES for move in rule.get("Transitions", ()))
        # We set no object tags, so a rule that asks for one never applies.
        applies = rule.get("Status") == "Enabled" and not (scope.get("Tag") or scope.get("Tags"))
        overlaps = any(folder.startswith(prefix) or prefix.startswith(folder) for folder in folders)
        if (expires or archives) and applies and overlaps:
            harmful.append(repr(rule["ID"]) if rule.get("ID") else f"on {prefix!r}")
    if not harmful:
        return None
    return (
        f"The lifecycle rule {' and the rule '.join(harmful)} of bucket {ctx.bucket.name!r} would take objects that "
        "live threads and items still need. Remove the rule, or limit it to another prefix, and expire data with ttl=."
    )
