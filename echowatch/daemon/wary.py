"""The crew for files that the last run left queued, since judging one of them may be what ended it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future

from echowatch.daemon.children import Children, Nursery
from echowatch.daemon.crews import LiveCrew
from echowatch.daemon.stages import Judged, Kit, judge_windows
from echowatch.engines.choice import Backend
from echowatch.engines.engine import Engine
from echowatch.records import Window


class WaryCrew(LiveCrew):
    """Judges in child processes too, until its first rest. Such a file is then set aside, and ends no second run."""

    def __init__(
        self, nursery: Nursery, kit: Kit, engine: Engine, hang_s: float, on_advance: Callable[[], None]
    ) -> None:
        super().__init__(nursery, kit, engine, hang_s, on_advance)
        # On a GPU each holds a context of its own.
        judges = self.width if kit.backend == Backend.CPU else 1
        self._apart = Children(nursery, judges, kit, hang_s, 0, on_advance)
        self._on_advance, self._is_wary = on_advance, True

    def judge(self, windows: Sequence[Window]) -> Future[Judged]:
        if not self._is_wary:
            return super().judge(windows)
        future = self._apart.submit(judge_windows, windows)
        # Giving up on a hung judge is progress too. The watchdog would otherwise cut the tries short.
        future.add_done_callback(lambda _: self._on_advance())
        return future

    def rest(self) -> None:
        super().rest()
        self._apart.rest()
        self._is_wary = False

    def close(self) -> None:
        super().close()
        self._apart.close()
