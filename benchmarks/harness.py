"""What the benchmarks share: a real daemon to time, and a way to print results."""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from echowatch.daemon.service import RELEASE_MEMORY_EVERY_S
from tests.support.daemon import COMMAND, DaemonProcess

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


def time_detect(stream: str, path: Path) -> float:
    """The whole command, from start to exit."""
    arguments = [*COMMAND, "detect", stream, str(path), "--json", "--backend", "cpu"]
    return seconds(lambda: subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL))


@contextmanager
def daemon() -> Iterator[DaemonProcess]:
    with tempfile.TemporaryDirectory() as folder:
        process = DaemonProcess(Path(folder, "home"), 'backend = "cpu"')
        try:
            yield process.wait_until_ready()
        finally:
            process.kill()


def wait_until_done(running: DaemonProcess, count: int, pause_s: float) -> None:
    """An input is marked done in the transaction that writes its rows."""
    with closing(sqlite3.connect(f"file:{running.home.catalog}?mode=ro", uri=True)) as db:
        while db.execute("SELECT total(count) FROM input_totals WHERE state = 'done'").fetchone()[0] < count:
            time.sleep(pause_s)


def time_backlog(running: DaemonProcess, stream: str, files: dict[str, bytes]) -> float:
    """From a folder of files being moved into the inbox to the last one's rows."""
    (staged := running.home.root / "staged").mkdir()
    for name, content in files.items():
        (staged / name).write_bytes(content)
    time.sleep(2)
    before, started = running.status()["inputs"]["done"], time.perf_counter()
    staged.rename(running.home.inbox(stream) / f"backlog{before}")
    wait_until_done(running, before + len(files), 0.02)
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
    time.sleep(RELEASE_MEMORY_EVERY_S + 1)
    return f"{running.metric('process_resident_memory_bytes') / 1e6:.0f} MB"
