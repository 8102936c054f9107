"""Replaying a network's many kernel launches as one. PyCUDA has no calls for graphs, so these go to the driver."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_ulonglong, c_void_p
from functools import cache
from typing import Self

# Other threads may go on using the GPU while this one records.
CAPTURE_THREAD_LOCAL = 1


@cache
def driver() -> ctypes.CDLL:
    """Load the CUDA driver's library."""
    return ctypes.CDLL("libcuda.so.1")


class Graph:
    """A recorded sequence of kernel launches on one CUDA stream."""

    def __init__(self, executable: c_void_p, stream: c_void_p) -> None:
        self._executable, self._stream = executable, stream

    @classmethod
    def record(cls, stream_handle: int, enqueue: Callable[[], bool]) -> Self | None:
        """Record what `enqueue` puts on the stream. Return None if it cannot be recorded."""
        stream, graph, executable = c_void_p(stream_handle), c_void_p(), c_void_p()
        if driver().cuStreamBeginCapture_v2(stream, CAPTURE_THREAD_LOCAL):
            return None
        try:
            enqueued = enqueue()
        finally:
            failed = driver().cuStreamEndCapture(stream, byref(graph))
        if failed:
            return None
        failed = not enqueued or driver().cuGraphInstantiateWithFlags(byref(executable), graph, c_ulonglong(0))
        driver().cuGraphDestroy(graph)
        return None if failed else cls(executable, stream)

    def launch(self) -> bool:
        """Put the recorded work on the stream, and return whether that succeeded."""
        return not driver().cuGraphLaunch(self._executable, self._stream)

    def close(self) -> None:
        """Free the graph."""
        driver().cuGraphExecDestroy(self._executable)
