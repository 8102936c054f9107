"""Running jobs at intervals with APScheduler, so that no job can delay another or the exit."""

import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

log = logging.getLogger(__name__)


class _Interval(IntervalTrigger):  # type: ignore[misc]
    """Counts from now when it is late. Otherwise a clock that jumps a year would step through every run in it."""

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        is_on_time = previous_fire_time and previous_fire_time + self.interval > now
        return super().get_next_fire_time(previous_fire_time if is_on_time else now, now)


class Scheduler:
    """Gives each run its own thread. `on_missed` is called when a run is skipped because the last is not finished."""

    def __init__(self, on_missed: Callable[[], None]) -> None:
        self._on_missed = on_missed
        # This executor calls the job directly, and the job only starts a thread. With a thread pool, a few
        # stalled servers would block the other jobs, and Python would wait for them at exit.
        self._scheduler = BackgroundScheduler(
            executors={"default": DebugExecutor()},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
            timezone=UTC,
        )
        self._scheduler.start()

    def every(self, seconds: float, name: str, job: Callable[[], None]) -> None:
        """Run `job` now, and then at intervals."""
        running = threading.Lock()

        def run() -> None:
            try:
                job()
            except Exception:
                log.exception("the job %r failed", name)
            finally:
                running.release()

        def start() -> None:
            if running.acquire(blocking=False):
                threading.Thread(target=run, name=name, daemon=True).start()
            else:
                self._on_missed()

        trigger = _Interval(seconds=seconds, timezone=UTC)
        self._scheduler.add_job(start, trigger, name=name, next_run_time=datetime.now(UTC))

    def run_all_now(self) -> None:
        """Run every job now. After the clock is put back, they would otherwise wait for it to catch up."""
        for job in self._scheduler.get_jobs():
            job.modify(next_run_time=datetime.now(UTC))

    def stop(self) -> None:
        """Start no more runs, without waiting for those in progress."""
        self._scheduler.shutdown(wait=False)
