"""Noticing the threads that langgraph-checkpoint-tigris 0.1.0 left in the bucket."""

import re

from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager, exists
from langgraph_tigris._io.requests import Head, Op, Put
from langgraph_tigris._io.waves import both, delete, one

_LEGACY_KEY = re.compile(r"(?:[^/]+/){3}(?:manifest\.json|checkpoint\.bin|writes/[^/]+/\d+\.bin)")
ADVICE = (
    "This bucket holds threads written by langgraph-checkpoint-tigris, which this library does not read in place. "
    "Bring them over with `langgraph-tigris migrate URL URL`, giving this place's URL twice. Then delete the old "
    "objects under checkpoints/."
)


def legacy_prefix(ctx: Context) -> str:
    return f"{ctx.keys.prefix}checkpoints/"


def has_legacy_threads(ctx: Context) -> Op[bool]:
    prefix = legacy_prefix(ctx)
    objects = yield from Pager(prefix, limit=4).next()
    return any(_LEGACY_KEY.fullmatch(meta.key, len(prefix)) for meta in objects)


def _unconverted(ctx: Context) -> str:
    """It lies among the old objects, so that it goes when they are deleted."""
    return f"{legacy_prefix(ctx)}!unconverted"


def awaits_conversion(ctx: Context) -> Op[bool]:
    has_theirs, has_ours = yield from both(has_legacy_threads(ctx), exists(ctx.keys.threads))
    if not has_theirs:
        return False
    # In this order, since a migration stores the marker before its first thread.
    return not has_ours or (yield from one(Head(_unconverted(ctx))))


def begin_conversion(ctx: Context) -> Op[None]:
    """From here on, having threads of ours does not show that the old ones were converted."""
    yield [Put(_unconverted(ctx))]


def end_conversion(ctx: Context) -> Op[None]:
    yield from delete([_unconverted(ctx)])
