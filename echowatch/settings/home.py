"""The folder that holds one daemon's settings, inbox, downloads and catalogue."""

import fcntl
import json
import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from echowatch.errors import ConfigError

log = logging.getLogger(__name__)

# A report overwrites the last in place, so that it needs no new block of a full disk.
REPORT_BYTES, TROUBLE_CHARACTERS = 8192, 400
SILENT_AFTER_S = 30


class Home:
    """The paths in a home folder, and the lock that shows whether a daemon is running in it."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.config = self.root / "echowatch.toml"
        self.catalog = self.root / "catalog.db"
        self.downloads = self.root / "downloads"
        self.engine_cache = self.root / "engines"
        self._lock = self.root / "daemon.lock"
        self._refusal = self.root / "daemon.refused"

    def warn_if_new(self) -> None:
        """Warn before a catalogue is started in a folder that was not set up for one. Its name may be mistyped."""
        if not (self.catalog.exists() or self.config.exists()):
            log.warning(
                "%s has no catalogue or settings, so a new catalogue is started there: is --home right?", self.root
            )

    def inbox(self, stream: str) -> Path:
        """Return the folder that is always watched for a stream's files."""
        return self.root / "inbox" / stream

    def make_inbox(self, stream: str) -> None:
        """Make a stream's inbox, with the home's own permissions."""
        self.root.mkdir(parents=True, exist_ok=True)
        for folder in (self.inbox(stream).parent, self.inbox(stream)):
            with suppress(FileExistsError):
                folder.mkdir()
                shutil.copymode(self.root, folder)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Lock the home against a second daemon. The kernel releases the lock if the process dies."""
        self.root.mkdir(parents=True, exist_ok=True)
        with self._lock.open("a") as file:
            # `status` takes the lock for an instant to test it, so one refusal proves nothing.
            if not any(_try_lock(file.fileno(), fcntl.LOCK_EX, wait_s=0.05) for _ in range(10)):
                with suppress(OSError):
                    self._refusal.touch()
                raise ConfigError(f"another echowatch is already running in {self.root}")
            self.refused_another_daemon()
            self.report({})
            yield

    def refused_another_daemon(self) -> bool:
        """Return whether a second daemon was refused since the last call."""
        if found := self._refusal.exists():
            self._refusal.unlink()
        return found

    def report(self, troubles: Mapping[str, str]) -> None:
        """Write the daemon's current problems into the lock file, where `status` reads them."""
        brief = {subject: text[:TROUBLE_CHARACTERS] for subject, text in troubles.items()}
        with self._lock.open("r+b", buffering=0) as file:
            file.write(json.dumps([time.monotonic(), brief]).encode().ljust(REPORT_BYTES)[:REPORT_BYTES])

    def troubles(self) -> dict[str, str]:
        """Return the problems that the running daemon last reported. This works even if its server is stuck."""
        for _ in range(3 * self.is_claimed()):
            with suppress(ValueError):  # read in the middle of a write
                written, troubles = json.loads(self._lock.read_bytes())
                if (age_s := time.monotonic() - written) > SILENT_AFTER_S:
                    troubles["daemon"] = f"it has not reported for {age_s:.0f} s: it is starting, stopped or hung"
                return troubles
        return {}

    def is_claimed(self) -> bool:
        """Return whether a daemon is running in this home."""
        if not os.access(self._lock, os.R_OK):
            return False
        with self._lock.open() as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)


def user_cache() -> Path:
    """Return the cache folder for commands that have no home folder."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "echowatch"


def _try_lock(descriptor: int, mode: int, wait_s: float = 0) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        if wait_s:
            time.sleep(wait_s)
        return False
    return True
