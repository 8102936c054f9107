"""The timeline's axis: where a time lies on it, its ticks, and its days or months."""

import time
from typing import NamedTuple

import numpy as np

from echowatch.core.times import DAY_S

WIDTH = 10_000
MAX_TICKS = 10
MOST_DAILY_BINS = 200
# The unit, the number of units between ticks, and the form of a label.
STEPS = (
    *(("m", count, "%H:%M") for count in (1, 5, 15, 30)),
    *(("h", count, "%H:%M") for count in (1, 3, 6, 12)),
    *(("D", count, "%d %b") for count in (1, 2, 4, 7)),
    *(("M", count, "%b") for count in (1, 2, 3, 6)),
    *(("Y", count, "%Y") for count in (1, 2, 5, 10, 50, 200)),
)


class Tick(NamedTuple):
    """A mark on the axis."""

    percent: float
    label: str
    below: str
    """The date or the year, where it is not that of the tick before."""


class TimeAxis(NamedTuple):
    """A span of time, drawn `WIDTH` units wide."""

    start: float
    end: float

    def x(self, seconds: float) -> int:
        """Return the position of a time."""
        return int(WIDTH * (seconds - self.start) / (self.end - self.start))

    def ticks(self) -> list[Tick]:
        """Return the ticks, at round times."""
        for unit, count, form in STEPS:  # noqa: B007
            if len(steps := self._steps(unit, count)) <= MAX_TICKS + 1:
                break
        # A label nearer to the end would be cut off.
        ticks, last, latest = [], "", self.end - (self.end - self.start) / 20
        for seconds in (each for each in _as_seconds(steps, unit) if self.start <= each < latest):
            below = time.strftime({"D": "%Y", "M": "%Y", "Y": ""}.get(unit, "%d %b %Y"), utc := time.gmtime(seconds))
            ticks.append(Tick(100 * self.x(seconds) / WIDTH, time.strftime(form, utc), below * (below != last)))
            last = below
        return ticks

    def bins(self) -> tuple[list[str], list[int]]:
        """Return the names of the days or months that it touches, and the times of their edges."""
        unit = "D" if self.end - self.start <= MOST_DAILY_BINS * DAY_S else "M"
        steps = self._steps(unit, 1)
        return np.array(steps[:-1], f"datetime64[{unit}]").astype(str).tolist(), _as_seconds(steps, unit)

    def _steps(self, unit: str, count: int) -> range:
        """Return every `count`th unit since 1970, from the one before the start to the one after the end."""
        edges = np.array([self.start, self.end - 1], "int64").astype("datetime64[s]")
        first, last = edges.astype(f"datetime64[{unit}]").astype("int64").tolist()
        return range(first // count * count, last + count + 1, count)


def _as_seconds(steps: range, unit: str) -> list[int]:
    return np.array(steps, f"datetime64[{unit}]").astype("datetime64[s]").astype("int64").tolist()
