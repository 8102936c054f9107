"""All that is wrong with a running daemon, as `status`, /healthz and the metrics tell it."""

import logging
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from echowatch.daemon.health import Notice
from echowatch.daemon.polling import Feeds
from echowatch.daemon.supervisor import Shared, StreamSupervisor

log = logging.getLogger(__name__)

SUBJECTS = DISK, CATALOGUE, CLOCK, HOME = "disk", "catalogue", "clock", "home"
LOOK_EVERY_S = 0.5
FULL_DISK_BYTES = 10 * 10**6
# The log is cut back at each checkpoint, unless a reader keeps a transaction open.
HELD_WAL_BYTES = 512 * 2**20
CLOCK_JUMP_S = 60


class Troubles:
    def __init__(self, shared: Shared, lines: Sequence[StreamSupervisor], feeds: Feeds) -> None:
        self._shared, self._feeds = shared, feeds
        self._pulses = {line.stream.name: line.heartbeat for line in lines}
        self._notices = {CLOCK: Notice(), HOME: Notice()}
        self._clock_offset_s = time.time() - time.monotonic()

    def find(self) -> dict[str, str]:
        """By stream, or by one of `SUBJECTS`."""
        found = {name: heartbeat.trouble() or self._feeds.trouble(name) for name, heartbeat in self._pulses.items()}
        found |= {subject: notice.standing() for subject, notice in self._notices.items()}
        found |= {DISK: self._disk(), CATALOGUE: self._shared.catalog.write_fault or self._held_wal()}
        return {subject: text for subject, text in found.items() if text}

    def watch(self, on_clock_jump: Callable[[], None]) -> None:
        """Until the daemon stops. Not a scheduled job, since those go by the clock."""
        home = self._shared.home
        while not self._shared.stop.wait(LOOK_EVERY_S):
            before, self._clock_offset_s = self._clock_offset_s, time.time() - time.monotonic()
            if abs(jump_s := self._clock_offset_s - before) > CLOCK_JUMP_S:
                self._notice(CLOCK, f"it jumped by {jump_s:+.0f} s")
                on_clock_jump()
            with suppress(OSError):  # `status` then says that the reports have stopped
                if home.has_turned_away():
                    self._notice(HOME, "a second daemon tried to start in it, and was refused")
                home.report(self.find())

    def _notice(self, subject: str, text: str) -> None:
        log.warning("%s: %s", subject, text)
        self._notices[subject].post(text, self._shared.config.notice_seconds)

    def _disk(self) -> str | None:
        try:
            free = shutil.disk_usage(self._shared.home.root).free
        except OSError as error:
            return str(error)
        return f"it is full: {free / 1e6:.1f} MB are left" if free < FULL_DISK_BYTES else None

    def _held_wal(self) -> str | None:
        with suppress(OSError):
            if (size := self._shared.home.catalog.with_suffix(".db-wal").stat().st_size) > HELD_WAL_BYTES:
                return f"its log has grown to {size / 1e6:.0f} MB: some reader is keeping a transaction open"
        return None
