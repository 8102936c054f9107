"""Progress with an estimate: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from datetime import timedelta

LOG_EVERY_S, REDRAW_EVERY_S = 30, 0.2
# The rate is taken over about this long, so that what a resumed run skips at its start is soon forgotten.
MEMORY_S = 30
BAR = 24


class Meter:
    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty()
        self._unit, self._total, self._is_drawn = "", 0, False
        self._marks: list[tuple[float, int]] = []
        self._shown = 0.0

    def begin(self, unit: str, total: int) -> None:
        self.close()
        self._unit, self._total, self._shown = unit, total, time.monotonic()
        self._marks = [(self._shown, 0)]

    def show(self, completed: int) -> None:
        now = time.monotonic()
        if now - self._shown < (REDRAW_EVERY_S if self._is_live else LOG_EVERY_S):
            return
        while len(self._marks) > 1 and now - self._marks[1][0] > MEMORY_S and self._marks[1][1] < completed:
            del self._marks[0]
        rate = (completed - self._marks[0][1]) / (now - self._marks[0][0])
        self._marks.append((now, completed))
        left = timedelta(seconds=round(max(self._total - completed, 0) / rate)) if rate else "?"
        line = f"{completed:,} of {self._total:,} {self._unit}, {rate:,.1f} a second, {left} to go"
        if self._is_live:
            # It leaves the cursor at the start, for a warning to write over it.
            filled = min(BAR * completed // max(self._total, 1), BAR)
            line = f"\x1b[K[{'#' * filled:-<{BAR}}] {line}"
        print(line, end="\r" if self._is_live else "\n", file=sys.stderr, flush=True)
        self._shown, self._is_drawn = now, self._is_live

    def close(self) -> None:
        if self._is_drawn:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
