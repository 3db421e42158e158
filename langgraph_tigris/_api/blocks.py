"""The `with` blocks that are open on one saver, store or cache, and the sweeper that they share."""

from langgraph_tigris._api.sweeper import Sweeper
from langgraph_tigris._process import PerProcess


class Blocks(PerProcess):
    def reset(self) -> None:
        """A forked child has none of its parent's threads, so it starts with no block and no sweeper."""
        super().reset()
        self._open = 0
        self.sweeper: Sweeper | None = None

    def enter(self) -> None:
        with self.lock:
            self._open += 1

    def leave(self) -> bool:
        """Whether that was the last block. If so, the sweeper is told to stop."""
        with self.lock:
            # A forked child may leave a block that its parent entered.
            self._open = max(0, self._open - 1)
            if not self._open and self.sweeper:
                self.sweeper.stop(0)
            return not self._open
