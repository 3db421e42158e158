"""A set of keys that finds those under a prefix without looking at the others."""

from bisect import bisect_left, bisect_right, insort

_RUN = 512


class SortedKeys:
    """Kept in short sorted runs. In one long list, each insertion would move half of the keys."""

    def __init__(self) -> None:
        self._runs: list[list[str]] = [[]]
        # The lowest key that each run after the first may hold.
        self._bounds: list[str] = []

    def add(self, key: str) -> None:
        """The key must be new."""
        run = self._runs[at := bisect_right(self._bounds, key)]
        insort(run, key)
        if len(run) == 2 * _RUN:
            self._runs[at : at + 1] = run[:_RUN], run[_RUN:]
            self._bounds.insert(at, run[_RUN])

    def remove(self, key: str) -> None:
        """The key must be present."""
        run = self._runs[at := bisect_right(self._bounds, key)]
        del run[bisect_left(run, key)]
        if at and not run:
            del self._runs[at], self._bounds[at - 1]

    def under(self, prefix: str) -> list[str]:
        matching: list[str] = []
        for at in range(bisect_right(self._bounds, prefix), len(self._runs)):
            run = self._runs[at]
            for key in run[bisect_left(run, prefix) :]:
                if not key.startswith(prefix):
                    return matching
                matching.append(key)
        return matching
