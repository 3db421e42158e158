"""Threads, sockets and locks do not survive os.fork. What holds them renews them in the child."""

import os
import threading
import weakref

_HOLDERS: "weakref.WeakSet[PerProcess]" = weakref.WeakSet()


class PerProcess:
    def __init__(self) -> None:
        self.reset()
        _HOLDERS.add(self)

    def reset(self) -> None:
        self.lock = threading.RLock()


def _after_fork() -> None:
    for holder in _HOLDERS:
        holder.reset()


# Windows has no fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
