"""How a process sees its bucket. This class takes what is stored as it stands, and `_upgrade/` has the one in use."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from langgraph_tigris._io.requests import Op
from langgraph_tigris._io.waves import G

if TYPE_CHECKING:
    from langgraph_tigris._io.context import Context

S = TypeVar("S")


class BucketView:
    # Further folders that may hold store items, under the names of `_format/items.py`.
    item_folders: tuple[str, ...] = ()

    def around(self, ctx: "Context", op: G) -> G:
        """Every operation runs inside this."""
        return op

    def look(self, ctx: "Context", area: str) -> Op[None]:
        """Beside the first-use check. It changes nothing."""
        yield from ()

    def prepare(self, ctx: "Context", area: str, may_be_new: bool) -> Op[None]:
        """After that check, and before the process's first write to the area."""
        yield from ()

    def has_entries(self, ctx: "Context") -> Op[bool]:
        """Whether the lists under recent/ can be relied on to have every thread."""
        yield from ()
        return True

    def blind_spots(self, ctx: "Context", field: str, value: object) -> Op[list[str]]:
        """Notes on any threads with this value that its index entries may not lead to."""
        yield from ()
        return []

    def scan_items(
        self, ctx: "Context", namespace: tuple[str, ...], item_keys: Sequence[bytes] | None, begin: Callable[[], Op[S]]
    ) -> Op[S]:
        """The ItemScan that `begin` gives, for those keys of the namespace, or else for all in and below it."""
        return begin()

    def close(self) -> None:
        """End what it does in the background."""
