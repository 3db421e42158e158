"""Noticing the threads that langgraph-checkpoint-tigris 0.1.0 left in the bucket."""

import re

from langgraph_tigris._io.context import Context
from langgraph_tigris._io.pager import Pager
from langgraph_tigris._io.requests import Op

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
