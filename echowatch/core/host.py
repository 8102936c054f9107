"""Facts about this machine: its cores, its priorities, its own addresses and the installed version."""

import os
import tempfile
from functools import cache
from ipaddress import ip_address

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
LOWEST_PRIORITY = 19


@cache
def echowatch_version() -> str:
    """Return the version of echowatch that is installed."""
    from importlib.metadata import version  # slow to import

    return version("echowatch")


def is_loopback(host: str) -> bool:
    """Return whether only this machine can reach the address."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def scratch_folder() -> str:
    """Return a folder on disk for large temporary files, since /tmp is often held in memory."""
    return os.environ.get("TMPDIR") or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir())
