"""Which rank holds which of a sequence's tokens."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvsift._library import PAGE_TOKENS


class Layout(NamedTuple):
    """Pages are dealt in rounds, in each of which this rank takes one run. Units are tokens."""

    round: int
    first: int
    run: int
    shift: int = 0  # Where in the round the sequence begins.

    @staticmethod
    def of(shares: tuple[int, ...], rank: int) -> "Layout":
        return Layout(*(PAGE_TOKENS * n for n in (sum(shares), sum(shares[:rank]), shares[rank])))

    def rotated(self, pages: int) -> "Layout":
        return self._replace(shift=pages * PAGE_TOKENS % self.round)

    def held(self, position: int) -> int:
        """Counts this rank's tokens before a position."""
        return self._dealt(position + self.shift) - self._dealt(self.shift)

    def positions(self, start: int, stop: int) -> NDArray[np.int64]:
        """Returns the positions of this rank's tokens `start:stop`."""
        dealt = np.arange(start, stop, dtype=np.int64) + self._dealt(self.shift)
        rounds, rest = np.divmod(dealt, self.run or 1)
        return np.asarray(rounds * self.round + self.first + rest - self.shift)

    def _dealt(self, position: int) -> int:
        rounds, rest = divmod(position, self.round)
        return rounds * self.run + min(max(rest - self.first, 0), self.run)
