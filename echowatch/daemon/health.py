"""Whether work is advancing, and telling systemd so."""

import logging
import os
import re
import socket
import time

log = logging.getLogger(__name__)

STALL_S = 120.0


class Pulse:
    """A worker's sign of life. It beats when it finishes a step, fails at one, or finds nothing to do."""

    def __init__(self) -> None:
        self.fault: str | None = None
        self.engine_failed = False
        self._last = time.monotonic()

    def beat(self) -> None:
        self._last = time.monotonic()

    def trouble(self) -> str | None:
        still_s = time.monotonic() - self._last
        return f"no progress for {still_s:.0f} s" if still_s > STALL_S else self.fault

    def needs_restart(self) -> bool:
        """Only a new process frees a thread that is stuck in native code, or a GPU driver that has failed."""
        return self.engine_failed or time.monotonic() - self._last > STALL_S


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
