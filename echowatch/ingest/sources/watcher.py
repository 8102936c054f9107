"""Watching one folder. Kernel events give speed, and regular scans guarantee that no file is missed."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from echowatch.errors import EchowatchError, SourceError
from echowatch.ingest.sources.folder import FileState, file_state, is_temporary, walk_files

log = logging.getLogger(__name__)

# How long a file must stay unchanged: after its writer closed it, and when it may still be open.
CLOSED_QUIET_S = 0.04
OPEN_QUIET_S = 1.5
# A log that is appended to without pause is reported this often all the same.
MAX_WAIT_S = 5.0
REPORT_BATCH = 500
# Opening and reading raise events too, several for every file that the daemon itself reads.
WATCHED_EVENTS: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileAttribEvent, events.FileClosedEvent),
    *(events.FileMovedEvent, events.DirCreatedEvent, events.DirMovedEvent, events.EventsLostEvent),
]

SettledFilesHandler = Callable[[list[tuple[Path, str]]], None]
"""Takes settled files, each with its signature."""


class _Wait(NamedTuple):
    deadline: float
    since: float
    state: FileState | None


class FolderWatcher(events.FileSystemEventHandler):
    """Reports the files in a folder once they have stopped changing."""

    def __init__(self, root: Path, on_settled: SettledFilesHandler) -> None:
        self._root, self._on_settled = root, on_settled
        self._observer: BaseObserver | None = None
        self._watched_folder: tuple[int, int] | None = None
        self._waiting: dict[Path, _Wait] = {}
        self._changed = threading.Condition()
        self._stopped = False
        threading.Thread(target=self._settle, name=f"settle {root.name}", daemon=True).start()

    def scan(self) -> None:
        """Report every file in the folder, and renew the watch if the folder was replaced or remounted."""
        errors: list[OSError] = []
        try:
            self._renew_watch()
        except OSError as error:
            errors.append(error)
        self._report_or_wait(walk_files(self._root, errors.append))
        if errors:
            raise SourceError(f"cannot watch {errors[0].filename or self._root}: {errors[0].strerror}")

    def stop(self) -> None:
        """Stop watching."""
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._stop_observer()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        """Wait for the file that an event names to stop changing."""
        path = Path(os.fsdecode(event.dest_path or event.src_path))
        if isinstance(event, events.EventsLostEvent):
            self._wait_for(self._root, OPEN_QUIET_S)
        else:
            self._wait_for(path, OPEN_QUIET_S if isinstance(event, events.FileModifiedEvent) else CLOSED_QUIET_S)

    def _renew_watch(self) -> None:
        status = self._root.stat()
        alive = self._observer and all(emitter.is_alive() for emitter in self._observer.emitters)
        if self._stopped or (alive and self._watched_folder == (status.st_dev, status.st_ino)):
            return
        self._stop_observer()
        observer = Observer()
        observer.schedule(self, self._root, recursive=True, event_filter=WATCHED_EVENTS)
        observer.start()
        self._observer, self._watched_folder = observer, (status.st_dev, status.st_ino)

    def _stop_observer(self) -> None:
        observer, self._observer = self._observer, None
        if observer:
            observer.stop()
            observer.join()

    def _report_or_wait(self, paths: Iterable[Path]) -> None:
        settled = []
        for path in paths:
            if (state := file_state(path)) and state.age_s > OPEN_QUIET_S:
                settled.append((path, state.signature))
            elif state and path not in self._waiting:
                self._wait_for(path, OPEN_QUIET_S - state.age_s)
            if len(settled) == REPORT_BATCH:
                self._on_settled(settled)
                settled = []
        self._on_settled(settled)

    def _wait_for(self, path: Path, quiet_s: float, since: float | None = None) -> None:
        if path.is_relative_to(self._root) and not any(map(is_temporary, path.relative_to(self._root).parts)):
            now, state = time.monotonic(), file_state(path)
            with self._changed:
                if not self._waiting:
                    self._changed.notify()
                since = self._waiting[path].since if path in self._waiting else since or now
                self._waiting[path] = _Wait(min(now + quiet_s, since + MAX_WAIT_S), since, state)

    def _settle(self) -> None:
        while (due := self._next_due()) is not None:
            try:
                self._check(due)
            except EchowatchError as error:
                log.warning("%s: files are left for the next scan: %s", self._root, error)

    def _next_due(self) -> dict[Path, _Wait] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopped)
            self._changed.wait(CLOSED_QUIET_S / 2)
            now = time.monotonic()
            due = [path for path, wait in self._waiting.items() if wait.deadline <= now]
            return None if self._stopped else {path: self._waiting.pop(path) for path in due}

    def _check(self, due: dict[Path, _Wait]) -> None:
        settled = []
        for path, (deadline, since, before) in due.items():
            if (state := file_state(path)) is None:
                # Perhaps a folder that was moved in whole. The next scan reports any that cannot be read.
                self._report_or_wait(walk_files(path, lambda _: None))
            elif (before and before.signature == state.signature) or deadline >= since + MAX_WAIT_S:
                settled.append((path, state.signature))
            elif path not in self._waiting:
                self._wait_for(path, OPEN_QUIET_S, since)
        self._on_settled(settled)
