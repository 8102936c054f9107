"""APScheduler, set up so that no run is dropped for lateness and no job can delay another or the exit."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from apscheduler.events import EVENT_JOB_MAX_INSTANCES, EVENT_JOB_MISSED
from apscheduler.executors.base import BaseExecutor, run_job
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger


class _ThreadPerRun(BaseExecutor):  # type: ignore[misc]
    """A pool would let a few stalled servers starve the rest, and would be waited for at exit."""

    def _do_submit_job(self, job: Any, run_times: list[datetime]) -> None:
        def run() -> None:
            self._run_job_success(job.id, run_job(job, job._jobstore_alias, run_times, self._logger.name))

        threading.Thread(target=run, name=job.name, daemon=True).start()


class _Interval(IntervalTrigger):  # type: ignore[misc]
    """Counts from now when it is behind. The library would go through every run of a year that the clock skipped."""

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        is_on_time = previous_fire_time and previous_fire_time + self.interval > now
        return super().get_next_fire_time(previous_fire_time if is_on_time else now, now)


class Scheduler:
    def __init__(self, on_missed: Callable[[], None]) -> None:
        self._scheduler = BackgroundScheduler(
            executors={"default": _ThreadPerRun()},
            job_defaults={"coalesce": True, "misfire_grace_time": None, "max_instances": 1},
            timezone=UTC,
        )
        self._scheduler.add_listener(lambda _: on_missed(), EVENT_JOB_MISSED | EVENT_JOB_MAX_INSTANCES)
        self._scheduler.start()

    def every(self, seconds: float, name: str, job: Callable[[], None]) -> None:
        """Run `job` now, and then at intervals."""
        trigger = _Interval(seconds=seconds, timezone=UTC)
        self._scheduler.add_job(job, trigger, name=name, next_run_time=datetime.now(UTC))

    def start_over(self) -> None:
        """Run every job now. After the clock is put back, they would otherwise wait for it to catch up."""
        for job in self._scheduler.get_jobs():
            job.modify(next_run_time=datetime.now(UTC))

    def stop(self) -> None:
        self._scheduler.shutdown(wait=False)
