"""Settings for the whole process, which a library has no business making but a command has."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    # The work is spread over inputs, so BLAS threads would only spin, and cost time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator would keep what a large list needed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        # glibc otherwise returns each picture's buffers to the kernel, and faulting them in again is slow.
        libc.mallopt(M_TRIM_THRESHOLD, 12 * 2**20)
        libc.mallopt(M_MMAP_THRESHOLD, 6 * 2**20)
