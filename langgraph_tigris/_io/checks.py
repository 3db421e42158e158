"""Which first-use checks a process has passed on a bucket. `_first_use/` has the checks themselves."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from langgraph_tigris._io.requests import Op, Sleep
from langgraph_tigris._process import PerProcess

_POLL_SECONDS = 0.01
# A caller who was cancelled in the middle of a check never ends it, so the others wait no longer than this.
_POLLS = 200


@dataclass(frozen=True)
class BucketFacts:
    """What the connection string and the options say about the bucket."""

    name: str = ""
    # A folder or memory, which has no location and no lifecycle rules.
    is_local: bool = True
    may_be_tigris: Callable[[], bool] = bool
    single_region: bool = False


class Checks(PerProcess):
    """A refusal is not remembered, so a bucket that has been mended works without a restart."""

    def __init__(self) -> None:
        self._passed: set[Hashable] = set()
        self.logged: set[str] = set()
        super().__init__()

    def reset(self) -> None:
        super().reset()
        self._under_way: set[Hashable] = set()

    def has_passed(self, name: Hashable) -> bool:
        return name in self._passed

    def once(self, name: Hashable, check: Callable[[], Op[None]]) -> Op[None]:
        """Callers who arrive together, as in a pod's first second, share one check."""
        for _ in range(_POLLS):
            with self.lock:
                if name in self._passed:
                    return
                if name not in self._under_way:
                    self._under_way.add(name)
                    break
            yield [Sleep(_POLL_SECONDS)]
        try:
            yield from check()
            self._passed.add(name)
        finally:
            self._under_way.discard(name)
