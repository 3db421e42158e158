"""Checking the `ttl=` of a store and of a saver. LangGraph has one TTLConfig, and each can serve only part of it."""

import warnings

from langgraph.store.base import TTLConfig

from langgraph_tigris._errors import InvalidArgumentError
from langgraph_tigris._format.limits import check_minutes


class ThreadTTL(TTLConfig, total=False):
    spare_interrupted: bool


def store_ttl(ttl: TTLConfig | None) -> TTLConfig | None:
    ttl = _checked(ttl)
    if ttl and not ttl.get("omit_expired", True):
        warnings.warn("omit_expired=False has no effect: an expired item is never returned.", stacklevel=3)
    return ttl


def thread_ttl(ttl: TTLConfig | None) -> TTLConfig | None:
    ttl = _checked(ttl, ThreadTTL)
    if ttl and not isinstance(ttl.get("spare_interrupted"), bool | None):
        raise InvalidArgumentError("spare_interrupted must be True or False.")
    if ttl and ttl.get("refresh_on_read"):
        raise InvalidArgumentError("Reading a thread cannot refresh its TTL. Leave refresh_on_read out.")
    if ttl and ttl.get("omit_expired"):
        raise InvalidArgumentError("An idle thread can be read until it is collected. Leave omit_expired out.")
    return ttl


def _checked(ttl: TTLConfig | None, shape: type = TTLConfig) -> TTLConfig | None:
    if ttl is None:
        return None
    if not isinstance(ttl, dict) or ttl.keys() - shape.__annotations__.keys():
        raise InvalidArgumentError(f"ttl must be a dict with any of: {', '.join(shape.__annotations__)}.")
    check_minutes("default_ttl", ttl.get("default_ttl"))
    check_minutes("sweep_interval_minutes", ttl.get("sweep_interval_minutes"))
    return ttl.copy()
