"""A very long list of insect targets, whole and appended to. Run as `python -m benchmarks.target_list`."""

import os
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import report
from benchmarks.workloads import night
from echowatch.simulate.insects.files import TARGET_HEADER, target_rows
from tests.support.daemon import COMMAND

TARGETS, APPENDED_SCANS = 20_000_000, 30


def target_list(path: Path) -> None:
    rng, recording = np.random.default_rng(0), night(1)
    recording = replace(
        recording, values=rng.poisson(recording.values * TARGETS / recording.values.sum()).astype(float)
    )
    held_back = len(recording.start) - APPENDED_SCANS
    with path.open("wb") as file:
        file.write(TARGET_HEADER)
        file.writelines(target_rows(rng, recording, slice(scan, scan + 1)) for scan in range(held_back))
    rows, started = recording.values[:held_back].sum(), time.perf_counter()
    process = subprocess.Popen([*COMMAND, "detect", "insects", path, "--backend", "cpu"], stdout=subprocess.DEVNULL)
    with harness.watching_memory(process.pid) as peak:
        process.wait()
        speed, peak_mb = rows / (time.perf_counter() - started) / 1e6, max(peak)
    report(f"detect, {rows / 1e6:.1f} M targets, start to exit", f"{speed:.1f} M rows/s, at most {peak_mb:.0f} MB")
    with harness.daemon() as daemon:
        os.link(path, daemon.home.inbox("insects") / path.name)
        harness.wait_until_done(daemon, 1, 0.1)
        scans = (target_rows(rng, recording, slice(s, s + 1)) for s in range(held_back, len(recording.start)))
        times = harness.latencies_ms(daemon, "insects", ((path.name, scan) for scan in scans))
        size = recording.values[held_back:].sum() / APPENDED_SCANS
        report(f"a scan of {size:.0f} rows appended to that list", harness.percentiles(times))
        report("resident when idle afterwards", harness.resident_mb(daemon))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        target_list(Path(folder, "targets.csv"))


if __name__ == "__main__":
    main()
