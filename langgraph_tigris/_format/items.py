"""Where the node cache's entries live. `_upgrade/` reads items of the same shape under STORE and STAMPS.

An item's *name* is its label path and key, without area or suffix.
"""

from langgraph_tigris._format import names

STORE, STAMPS, CACHE = "store/", "stamps/", "cache/"
SUFFIX = ".item"
_PATH = 480
_FOLDED = "!!!"


def path(namespace: tuple[str, ...]) -> str:
    start, exact = under(namespace)
    return start if exact else f"{start}{names.digest('/'.join(map(names.label, namespace)))}/"


def under(namespace: tuple[str, ...]) -> tuple[str, bool]:
    """The start of every name in or below the namespace, and whether no other name starts so."""
    start = ""
    for label in map(names.label, namespace):
        if len(start) + len(label) >= _PATH:
            return start + _FOLDED, False
        start += f"{label}/"
    return start, True


def name(namespace: tuple[str, ...], item_key: str) -> str:
    return path(namespace) + names.label(item_key)
