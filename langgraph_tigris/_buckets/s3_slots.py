"""Keeps the requests in flight within `max_connections`. Beyond that, each would open a connection.

Ordinary requests may take three quarters of the slots, so that a lease is renewed however many large uploads there are.
Urgent requests may take any. With a limit of one, they have a second slot.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

S = TypeVar("S")


class Slots(Generic[S]):
    """An ordinary request takes one of `ordinary` and then one of `all`."""

    def __init__(self, size: int, semaphore: Callable[[int], S]) -> None:
        ordinary = max(size * 3 // 4, 1)
        self.ordinary, self.all = semaphore(ordinary), semaphore(max(size, 2))
