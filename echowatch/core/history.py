"""A site's history of spread-F, as it passes from a file or the catalogue to the forecast."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class History(NamedTuple):
    """Usable observations of one site."""

    time: NDArray[np.floating]
    spread: NDArray[np.floating]
    """1 where there was spread-F, and 0 where there was none."""
    height_km: NDArray[np.floating]
    """h'F, or NaN."""

    def where(self, chosen: NDArray[np.bool_]) -> "History":
        """Return the chosen observations."""
        return History(*(column[chosen] for column in self))

    def before(self, time: float) -> "History":
        """Return what had been observed before a time."""
        return self.where(self.time < time)


NO_HISTORY = History(*np.empty((3, 0)))
