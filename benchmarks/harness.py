"""What the benchmarks share: a real daemon to time, and a way to print results."""

import os
import sqlite3
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from echowatch.daemon.service import RELEASE_MEMORY_EVERY_S
from echowatch.daemon.supervisor import STOP_IDLE_AFTER_S
from tests.support.daemon import DaemonProcess

SAMPLES = Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[2] / "shared/data")
CORES = len(os.sched_getaffinity(0))


def report(name: str, result: str) -> None:
    print(f"{name:<62}{result}", flush=True)


def seconds(action: Callable[[], object], repeats: int = 3) -> float:
    """The median of several runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def memory_mb(pid: int) -> float:
    """Of a process and all below it, with what they share counted once."""
    total = 0
    with suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            total += process.memory_full_info().pss
    return total / 1e6


@contextmanager
def watching_memory(pid: int) -> Iterator[list[float]]:
    readings, over = [0.0], threading.Event()

    def watch() -> None:
        while not over.wait(0.1 if len(readings) < 10 else 1):
            readings.append(memory_mb(pid))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield readings
    finally:
        over.set()


@contextmanager
def daemon(settings: str = 'backend = "cpu"') -> Iterator[DaemonProcess]:
    with tempfile.TemporaryDirectory() as folder:
        process = DaemonProcess(Path(folder, "home"), settings)
        try:
            yield process.wait_until_ready()
        finally:
            process.kill()


def wait_until_done(running: DaemonProcess, count: int, pause_s: float) -> None:
    """An input is marked done in the transaction that writes its rows."""
    with closing(sqlite3.connect(f"file:{running.home.catalog}?mode=ro", uri=True)) as db:
        while db.execute("SELECT total(count) FROM input_totals WHERE state = 'done'").fetchone()[0] < count:
            time.sleep(pause_s)


def time_backlog(running: DaemonProcess, stream: str, staged: Path) -> float:
    """From a folder of files being moved into the inbox to the last one's rows."""
    count = len(list(staged.iterdir()))
    time.sleep(2)
    before, started = running.status()["inputs"]["done"], time.perf_counter()
    staged.rename(running.home.inbox(stream) / f"backlog{before}")
    wait_until_done(running, before + count, 0.02)
    return time.perf_counter() - started


def latencies_ms(running: DaemonProcess, stream: str, files: Iterable[tuple[str, bytes]]) -> np.ndarray:
    """For each file in turn, new or appended to: from its closing to its rows being visible to a reader."""
    times = []
    for count, (name, content) in enumerate(files, running.status()["inputs"]["done"] + 1):
        with (running.home.inbox(stream) / name).open("ab") as file:
            file.write(content)
        started = time.perf_counter()
        wait_until_done(running, count, 0.002)
        times.append(time.perf_counter() - started)
    return 1000 * np.array(times)


def percentiles(times_ms: np.ndarray) -> str:
    return f"median {np.median(times_ms):.0f} ms, 95th percentile {np.percentile(times_ms, 95):.0f} ms"


def resident_mb(running: DaemonProcess) -> str:
    time.sleep(STOP_IDLE_AFTER_S + RELEASE_MEMORY_EVERY_S + 1)
    return f"{memory_mb(running.process.pid):.0f} MB"
