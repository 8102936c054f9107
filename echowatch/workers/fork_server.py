"""The fork server: a process that imports the readers once, and then forks each worker process.

Python's own fork server needs a file in /tmp, which is cleaned away while a daemon runs. This one needs none, and
no process outlives it.
"""

import ctypes
import faulthandler
import gc
import importlib
import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from echowatch.core import progress
from echowatch.errors import EchowatchError
from echowatch.workers.process import release_free_memory, tune_process

PR_SET_PDEATHSIG = 1
# The kinds of message that a worker sends.
PROGRESS, RETURNED, RAISED = "progress", "returned", "raised"


class ForkServer:
    """Starts worker processes in milliseconds.

    Make it before the process has threads or a catalogue, since it begins as a fork of the process. If it is
    killed, or `is_fork` is false, it is started as a new interpreter that imports the module `preload`.
    """

    def __init__(self, preload: str, is_fork: bool = True) -> None:
        self._preload, self._lock = preload, threading.Lock()
        if not is_fork:
            self._spawn()
            return
        importlib.import_module(preload)
        self._requests, theirs = socket.socketpair()
        gc.freeze()  # a collection would write to every page, and so end their sharing
        if not (pid := os.fork()):
            try:
                self._requests.close()
                os.dup2(2, 1)
                _fork_on_request(theirs)
            finally:
                os._exit(0)
        theirs.close()
        self._pid = pid

    def fork(self) -> Connection:
        """Start a worker process, and return the connection to it."""
        ours, theirs = Pipe()
        with self._lock, theirs:
            try:
                socket.send_fds(self._requests, [b"!"], [theirs.fileno()])
            except ConnectionError:
                self.close()
                self._spawn()
                socket.send_fds(self._requests, [b"!"], [theirs.fileno()])
        return ours

    def close(self) -> None:
        """End the server, and with it every worker process."""
        self._requests.close()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)

    def _spawn(self) -> None:
        self._requests, theirs = socket.socketpair()
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import main; main({self._preload!r})"
        with theirs:
            streams = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
            arguments = [sys.executable, "-P", "-c", program]
            self._pid = os.posix_spawn(sys.executable, arguments, os.environ, file_actions=streams)


def main(preload: str) -> None:
    """Run a fork server in a new interpreter, with its requests on standard input."""
    _ignore_signals()
    tune_process()
    importlib.import_module(preload)
    _fork_on_request(socket.socket(fileno=0))


def _fork_on_request(requests: socket.socket) -> None:
    _ignore_signals()
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        if not os.fork():
            try:
                requests.close()
                _run_worker(Connection(descriptors[0]))
            finally:
                os._exit(0)
        os.close(descriptors[0])


def _ignore_signals() -> None:
    """Ctrl-C and systemd signal the whole group, but the parent decides what must be finished first."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)


def _run_worker(parent: Connection) -> None:
    """Call the functions that the parent sends. Its first message is the first argument of every call."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    faulthandler.enable()
    lock = threading.Lock()

    def send(kind: str, value: object = None) -> None:
        with lock:
            parent.send((kind, value))

    progress.listeners.append(lambda: send(PROGRESS))
    parent.send(os.getpid())
    context, niceness = parent.recv()
    with suppress(OSError):
        os.nice(niceness)
    while True:
        if not parent.poll(2):
            release_free_memory()
        function, argument = parent.recv()
        try:
            send(RETURNED, function(context, argument))
        except (EchowatchError, OSError) as error:
            send(RAISED, error)
        except Exception as error:
            # Not every exception can be pickled.
            failure = RuntimeError(repr(error))
            failure.add_note(traceback.format_exc())
            send(RAISED, failure)
        del argument
