"""A pool of processes, any of which can die or hang without harm to the rest."""

import gc
import os
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from math import ceil
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, TypeVar

from echowatch.core.times import DAY_S
from echowatch.errors import EchowatchError
from echowatch.workers.fork_server import ADVANCED, RAISED, take_orders

T = TypeVar("T")
LOOK_UP_EVERY_S = 0.2
# Whatever a library leaks goes with its process.
LIFETIME_S = DAY_S


class WorkerLost(Exception):
    """A process ended, or had to be ended, in the middle of a call."""


class ForkServer:
    """Starting one afresh takes half a second. A child then takes milliseconds."""

    def __init__(self, by_forking: bool = False) -> None:
        """Forking saves that, in a process that has imported the readers and has no threads or catalogue yet."""
        self._lock = threading.Lock()
        self._start(by_forking)

    def fork(self) -> Connection:
        ours, theirs = Pipe()
        with self._lock, theirs:
            try:
                socket.send_fds(self._orders, [b"!"], [theirs.fileno()])
            except ConnectionError:
                self.close()
                self._start(by_forking=False)
                socket.send_fds(self._orders, [b"!"], [theirs.fileno()])
        return ours

    def close(self) -> None:
        self._orders.close()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)

    def _start(self, by_forking: bool) -> None:
        self._orders, theirs = socket.socketpair()
        with theirs:
            self._pid = _forked(self._orders, theirs) if by_forking else _spawned(theirs)


def _forked(ours: socket.socket, theirs: socket.socket) -> int:
    gc.freeze()  # a collection would write to every page, and so end their sharing
    if not (pid := os.fork()):
        try:
            ours.close()
            os.dup2(2, 1)
            take_orders(theirs)
        finally:
            os._exit(0)
    return pid


def _spawned(theirs: socket.socket) -> int:
    program = f"import sys; sys.path[:] = {sys.path!r}; from echowatch.workers.fork_server import main; main()"
    streams = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    return os.posix_spawn(sys.executable, [sys.executable, "-P", "-c", program], os.environ, file_actions=streams)


class _Child(NamedTuple):
    pipe: Connection
    pid: int
    retires_at: float

    def end(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        self.pipe.close()


class ProcessPool:
    def __init__(
        self,
        fork_server: ForkServer,
        size: int,
        shared: object,
        patience_s: float,
        niceness: int = 0,
        on_advance: Callable[[], None] = lambda: None,
    ) -> None:
        """A call is given up once it has not advanced for `patience_s`. Children are made as they are needed."""
        self._nursery, self.shared, self._niceness = fork_server, shared, niceness
        self._patience_s, self._on_advance = patience_s, on_advance
        self._threads = ThreadPoolExecutor(size, "child")
        self._idle: list[_Child] = []
        self._lock, self._closed = threading.Lock(), False

    def submit(self, function: Callable[[Any, Any], T], argument: object, patience_s: float | None = None) -> Future[T]:
        """Runs `function(shared, argument)`."""
        return self._threads.submit(self._call, function, argument, patience_s or self._patience_s)

    def rest(self, keep: int = 0) -> None:
        """Let the idle ones go, and their memory with them."""
        with self._lock:
            while len(self._idle) > keep:
                self._idle.pop(0).pipe.close()

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)
        self.rest()

    def _call(self, function: Callable[[Any, Any], T], argument: object, patience_s: float) -> T:
        child = self._take()
        try:
            child.pipe.send((function, argument))
            while (message := self._receive(child.pipe, patience_s))[0] == ADVANCED:
                self._on_advance()
        except (EOFError, ConnectionError):
            child.pipe.close()
            raise WorkerLost("died") from None
        except BlockingIOError:
            child.end()
            raise _hung(self._patience_s) from None
        except OSError:
            child.end()
            raise WorkerLost("died") from None
        except BaseException:
            child.end()
            raise
        with self._lock:
            self._idle.append(child)
        if message[0] == RAISED:
            raise message[1]
        return message[1]

    def _take(self) -> _Child:
        with self._lock:
            while self._idle:
                # An idle child has nothing to say, so one that can be read from has been killed.
                if not (taken := self._idle.pop()).pipe.poll() and time.monotonic() < taken.retires_at:
                    return taken
                taken.pipe.close()
        try:
            child = _with_timeout(self._nursery.fork(), self._patience_s)
            pid = self._receive(child, self._patience_s)
            child.send((self.shared, self._niceness))
        except (OSError, EOFError, WorkerLost) as error:
            raise EchowatchError(f"no process could be started to do the work: {error!r}") from error
        return _Child(child, pid, time.monotonic() + LIFETIME_S)

    def _receive(self, child: Connection, patience_s: float) -> Any:
        deadline = time.monotonic() + patience_s
        while not self._closed:
            if child.poll(LOOK_UP_EVERY_S):
                return child.recv()
            if time.monotonic() > deadline:
                raise _hung(patience_s)
        raise EchowatchError("the work was called off")


def _hung(seconds: float) -> WorkerLost:
    return WorkerLost(f"hung for {seconds:g} s")


def _with_timeout(pipe: Connection, seconds: float) -> Connection:
    """A process that freezes in the middle of a long message would otherwise hold its caller for ever."""
    with socket.fromfd(pipe.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as twin:
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            twin.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", ceil(seconds), 0))
    return pipe
