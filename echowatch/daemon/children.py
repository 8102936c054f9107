"""A pool of processes, any of which can die or hang without harm to the rest."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from echowatch.daemon.nursery import ADVANCED, RAISED
from echowatch.errors import EchowatchError

T = TypeVar("T")
LOOK_UP_EVERY_S = 0.2


class Died(Exception):
    """A process ended, or had to be ended, in the middle of a call."""


class Nursery:
    """Starting it takes half a second, so do that early. A child then takes milliseconds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start()

    def fork(self) -> Connection:
        ours, theirs = Pipe()
        with self._lock, theirs:
            if self._process.poll() is not None:
                self.close()
                self._start()
            socket.send_fds(self._orders, [b"!"], [theirs.fileno()])
        return ours

    def close(self) -> None:
        self._orders.close()
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._orders, theirs = socket.socketpair()
        program = f"import sys; sys.path[:] = {sys.path!r}; from echowatch.daemon.nursery import main; main()"
        with theirs:
            self._process = subprocess.Popen([sys.executable, "-P", "-c", program], stdin=theirs.fileno(), stdout=2)


class Children:
    def __init__(
        self,
        nursery: Nursery,
        size: int,
        shared: object,
        patience_s: float,
        niceness: int,
        on_advance: Callable[[], None],
    ) -> None:
        """A call is given up once it has not advanced for `patience_s`. Children are made as they are needed."""
        self._nursery, self._greeting = nursery, (shared, niceness)
        self._patience_s, self._on_advance = patience_s, on_advance
        self._threads = ThreadPoolExecutor(size, "child")
        self._idle: list[tuple[Connection, int]] = []
        self._lock, self._closed = threading.Lock(), False

    def submit(self, function: Callable[[Any, Any], T], argument: object) -> Future[T]:
        """Runs `function(shared, argument)`."""
        return self._threads.submit(self._call, function, argument)

    def rest(self) -> None:
        """Let the idle ones go, and their memory with them."""
        with self._lock:
            while self._idle:
                self._idle.pop()[0].close()

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)
        self.rest()

    def _call(self, function: Callable[[Any, Any], T], argument: object) -> T:
        child, pid = self._take()
        try:
            child.send((function, argument))
            while (message := self._receive(child))[0] == ADVANCED:
                self._on_advance()
        except BaseException as error:
            is_gone = isinstance(error, EOFError | OSError)
            if not is_gone:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            child.close()
            raise Died("died") if is_gone else error from None
        with self._lock:
            self._idle.append((child, pid))
        if message[0] == RAISED:
            raise message[1]
        return message[1]

    def _take(self) -> tuple[Connection, int]:
        with self._lock:
            while self._idle:
                # An idle child has nothing to say, so one that can be read from has been killed.
                if not (taken := self._idle.pop())[0].poll():
                    return taken
                taken[0].close()
        try:
            child = self._nursery.fork()
            pid = self._receive(child)
            child.send(self._greeting)
        except (OSError, EOFError, Died) as error:
            raise EchowatchError(f"no process could be started to do the work: {error!r}") from error
        return child, pid

    def _receive(self, child: Connection) -> Any:
        deadline = time.monotonic() + self._patience_s
        while not self._closed:
            if child.poll(LOOK_UP_EVERY_S):
                return child.recv()
            if time.monotonic() > deadline:
                raise Died(f"hung for {self._patience_s:g} s")
        raise EchowatchError("the work was called off")
