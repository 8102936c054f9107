"""The folder that holds one daemon's settings, inbox, downloads and catalogue."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from echowatch.errors import ConfigError


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.config = self.root / "echowatch.toml"
        self.catalog = self.root / "catalog.db"
        self.downloads = self.root / "downloads"
        self.engine_cache = self.root / "engines"
        self._lock = self.root / "daemon.lock"

    def inbox(self, stream: str) -> Path:
        return self.root / "inbox" / stream

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the home against a second daemon. The kernel lets go when the process dies."""
        self.root.mkdir(parents=True, exist_ok=True)
        with self._lock.open("a") as file:
            # `status` takes the lock for an instant to test it, so one refusal proves nothing.
            if not any(_try_lock(file.fileno(), fcntl.LOCK_EX, wait_s=0.05) for _ in range(10)):
                raise ConfigError(f"another echowatch is already running in {self.root}")
            yield

    def is_claimed(self) -> bool:
        if not os.access(self._lock, os.R_OK):
            return False
        with self._lock.open() as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)


def user_cache() -> Path:
    """For commands that have no home folder."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "echowatch"


def _try_lock(descriptor: int, mode: int, wait_s: float = 0) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        time.sleep(wait_s)
        return False
    return True
