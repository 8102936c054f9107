"""A process that imports the readers once, and forks a child for each socket that it is sent.

Unlike multiprocessing's fork server it needs no file in /tmp, which a daemon would outlive, and nothing survives it.
"""

import ctypes
import faulthandler
import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from echowatch.core import progress
from echowatch.errors import EchowatchError
from echowatch.workers.process import release_free_memory, tune_process

PR_SET_PDEATHSIG = 1
ADVANCED, RETURNED, RAISED = "advanced", "returned", "raised"


def main() -> None:
    """In an interpreter of its own, with the orders on standard input."""
    _ignore_signals()
    tune_process()
    import importlib

    importlib.import_module("echowatch.pipeline.infer")

    take_orders(socket.socket(fileno=0))


def take_orders(orders: socket.socket) -> None:
    _ignore_signals()
    while descriptors := socket.recv_fds(orders, 1, 1)[1]:
        if not os.fork():
            try:
                orders.close()
                _serve(Connection(descriptors[0]))
            finally:
                os._exit(0)
        os.close(descriptors[0])


def _ignore_signals() -> None:
    """Ctrl-C and systemd signal the whole group. The parent decides what is to be finished first."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)


def _serve(parent: Connection) -> None:
    """The first message is a value that every later call is given as its first argument."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    faulthandler.enable()
    lock = threading.Lock()

    def send(kind: str, value: object = None) -> None:
        with lock:
            parent.send((kind, value))

    progress.listeners.append(lambda: send(ADVANCED))
    parent.send(os.getpid())
    shared, niceness = parent.recv()
    with suppress(OSError):
        os.nice(niceness)
    while True:
        if not parent.poll(2):
            release_free_memory()
        function, argument = parent.recv()
        try:
            send(RETURNED, function(shared, argument))
        except (EchowatchError, OSError) as error:
            send(RAISED, error)
        except Exception as error:
            failure = RuntimeError(repr(error))
            failure.add_note(traceback.format_exc())
            send(RAISED, failure)
        del argument
