"""Memory and thread settings for a whole process. Commands apply them, and the Python API does not."""

import atexit
import ctypes
import gc
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune_process() -> None:
    """Set the allocator, the garbage collector and the numeric libraries for this work. Call it before NumPy loads."""
    # The work is spread over inputs, so BLAS threads would only spin, and cost time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator would keep what a large list needed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Most objects are made by imports and live to the end, so collecting often, or at exit, only costs time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if _glibc:
        # glibc otherwise returns each batch's buffers to the kernel, and faulting them in again is slow.
        _glibc.mallopt(M_TRIM_THRESHOLD, 128 * 2**20)
        _glibc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        # Only the main arena can be trimmed whole.
        _glibc.mallopt(M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Return the allocator's free memory to the system."""
    if _glibc:
        _glibc.malloc_trim(0)
