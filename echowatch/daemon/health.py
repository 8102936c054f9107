"""Whether work is advancing, and telling systemd so."""

import logging
import os
import re
import socket
import time
from math import inf

log = logging.getLogger(__name__)

STALL_S = 120.0


class Notice:
    """A trouble that is over in an instant, and stands for a while so that it can be seen."""

    def __init__(self) -> None:
        self._text, self._until = "", -inf

    def post(self, text: str, seconds: float) -> None:
        self._text, self._until = text, time.monotonic() + seconds

    def standing(self) -> str | None:
        return self._text if time.monotonic() < self._until else None


class Heartbeat:
    """A worker's sign of life. It beats when it finishes a step, fails at one, or finds nothing to do."""

    def __init__(self) -> None:
        self.fault: str | None = None
        self.notice = Notice()
        self._last = time.monotonic()

    def beat(self) -> None:
        self._last = time.monotonic()

    def report(self, fault: str | None) -> None:
        self.fault = fault
        self.beat()

    def trouble(self) -> str | None:
        if self.is_stalled():
            return f"no progress for {time.monotonic() - self._last:.0f} s"
        return self.fault or self.notice.standing()

    def is_stalled(self, grace_s: float = 0) -> bool:
        return time.monotonic() - self._last > STALL_S + grace_s


def notify_systemd(message: str) -> None:
    """The sd_notify protocol: one datagram to the socket that systemd names, if it names one."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, re.sub("^@", "\0", address))
        except OSError as error:
            log.warning("systemd could not be notified: %s", error)


def heartbeat_interval_s() -> float:
    return min(int(os.environ.get("WATCHDOG_USEC") or 20e6) / 4e6, 5.0)
