"""Whole backfills of each stream on the GPU and on the CPU of the same machine, with the share of time the GPU idles.

python -m benchmarks.gpu_backfill
"""

import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.harness import CORES, report
from benchmarks.interfaces import Interfaces

# Multiples of each workload's usual size.
SIZES = {"spread-f": 20, "pmse": 40, "insects": 10, "land-cover": 4}
SAMPLE_UTILISATION = "nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-lms=100"


def write_workload(index: int, folder: Path) -> tuple[str, str, list[Path]]:
    workload = workloads.workloads(workloads.mixed(workloads.picture_sets()))[index]
    files = workload.files(SIZES[workload.stream] * workload.usual)
    return workload.stream, workload.what, workloads.write(folder / workload.stream, files)


def compare(stream: str, what: str, files: list[Path], work: Path) -> None:
    whole, engines = Interfaces(stream, files, work), work / "engines"
    Interfaces(stream, files[:1], work).backfill("--backend", "tensorrt", engines=engines)
    cpu_s, rest = whole.backfill()
    report(f"{stream}: {len(files)} {what}, CPU", f"{cpu_s:6.2f} s {'':17}{rest}")
    with subprocess.Popen(SAMPLE_UTILISATION, stdout=subprocess.PIPE, text=True) as sampler:
        try:
            gpu_s, rest = whole.backfill("--backend", "tensorrt", engines=engines)
        finally:
            sampler.terminate()
        idle = 100 - np.mean([float(line) for line in sampler.stdout if line.strip().isdecimal()] or np.nan)
    report(f"{stream}: {len(files)} {what}, GPU", f"{gpu_s:6.2f} s {cpu_s / gpu_s:4.1f}x, {idle:3.0f}% idle {rest}")


def main() -> None:
    report("cores", str(CORES))
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(len(SIZES), get_context("spawn")) as pool:
        Path(folder, "engines").mkdir()
        for workload in list(pool.map(write_workload, range(len(SIZES)), repeat(Path(folder)))):
            compare(*workload, Path(folder))


if __name__ == "__main__":
    main()
