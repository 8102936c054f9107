"""A pool of worker processes, any of which can die or hang without harm to the rest."""

import os
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from math import ceil
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

from echowatch.core.times import DAY_S
from echowatch.errors import EchowatchError
from echowatch.workers.fork_server import PROGRESS, RAISED, ForkServer

T = TypeVar("T")
POLL_EVERY_S = 0.2
# A fork server that is a new interpreter must first import the readers.
START_WITHIN_S = 60
# Workers are replaced this often, in case a library leaks memory.
LIFETIME_S = DAY_S


class WorkerLost(Exception):
    """A worker process died or hung in the middle of a call. The message says which."""


class _Worker(NamedTuple):
    pipe: Connection
    pid: int
    expires: float

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        self.pipe.close()


class ProcessPool:
    """Runs functions in up to `size` worker processes, which are started when they are needed.

    A call fails with `WorkerLost` if its process dies, or reports no progress for `timeout_s`.
    """

    def __init__(
        self,
        fork_server: ForkServer,
        size: int,
        context: object,
        timeout_s: float,
        niceness: int = 0,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self._fork_server, self.context, self._niceness = fork_server, context, niceness
        self._timeout_s, self._on_progress = timeout_s, on_progress
        self._threads = ThreadPoolExecutor(size, "worker")
        self._idle: list[_Worker] = []
        self._lock, self._closed = threading.Lock(), False

    def submit(self, function: Callable[[Any, Any], T], argument: object, timeout_s: float | None = None) -> Future[T]:
        """Run `function(context, argument)` in a worker process."""
        return self._threads.submit(self._call, function, argument, timeout_s or self._timeout_s)

    def resize(self, size: int) -> None:
        """Change the most processes that work at once. Those that are running are kept."""
        self._threads.shutdown()
        self._threads = ThreadPoolExecutor(size, "worker")

    def stop_idle(self, keep: int = 0) -> None:
        """End all but `keep` of the idle processes, to free their memory."""
        with self._lock:
            while len(self._idle) > keep:
                self._idle.pop(0).pipe.close()

    def close(self) -> None:
        """Cancel the calls that are not finished, and end every process."""
        self._closed = True
        self._threads.shutdown(cancel_futures=True)
        self.stop_idle()

    def _call(self, function: Callable[[Any, Any], T], argument: object, timeout_s: float) -> T:
        worker = self._idle_worker() or self._new_worker()
        try:
            worker.pipe.send((function, argument))
            while (message := self._receive(worker.pipe, timeout_s))[0] == PROGRESS:
                self._on_progress()
        except (EOFError, ConnectionError):
            worker.pipe.close()
            raise WorkerLost("died") from None
        except BlockingIOError:
            worker.kill()
            raise _hung(self._timeout_s) from None
        except OSError:
            worker.kill()
            raise WorkerLost("died") from None
        except BaseException:
            worker.kill()
            raise
        with self._lock:
            self._idle.append(worker)
        if message[0] == RAISED:
            raise message[1]
        return message[1]

    def _idle_worker(self) -> _Worker | None:
        with self._lock:
            while self._idle:
                # An idle worker sends nothing, so a pipe that can be read means that it was killed.
                if not (worker := self._idle.pop()).pipe.poll() and time.monotonic() < worker.expires:
                    return worker
                worker.pipe.close()
        return None

    def _new_worker(self) -> _Worker:
        try:
            pipe = _with_timeout(self._fork_server.fork(), self._timeout_s)
            pid = self._receive(pipe, max(self._timeout_s, START_WITHIN_S))
            pipe.send((self.context, self._niceness))
        except (OSError, EOFError, WorkerLost) as error:
            raise EchowatchError(f"no process could be started to do the work: {error!r}") from error
        return _Worker(pipe, pid, time.monotonic() + LIFETIME_S)

    def _receive(self, pipe: Connection, timeout_s: float) -> Any:
        deadline = time.monotonic() + timeout_s
        while not self._closed:
            if pipe.poll(POLL_EVERY_S):
                return pipe.recv()
            if time.monotonic() > deadline:
                raise _hung(timeout_s)
        raise EchowatchError("the work was cancelled")


def _hung(seconds: float) -> WorkerLost:
    return WorkerLost(f"hung for {seconds:g} s")


def _with_timeout(pipe: Connection, seconds: float) -> Connection:
    """Without this, a process that freezes in the middle of a long message would block its caller for ever."""
    with socket.fromfd(pipe.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as duplicate:
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            duplicate.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", ceil(seconds), 0))
    return pipe
