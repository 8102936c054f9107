"""Insects on the CPU, beside Mask R-CNN. Run as `python -m benchmarks.insects`."""

import os
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torchvision.models.detection import maskrcnn_resnet50_fpn

from benchmarks import harness
from benchmarks.harness import report
from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from echowatch.simulate.insects.radar import HPAR_SCAN_S, Plan, Recording, record
from tests.support.daemon import COMMAND

EVENING = 1_629_021_600 // 66 * 66
NIGHTS, TARGETS, APPENDED_SCANS = 300, 20_000_000, 30


def night(number: int) -> Recording:
    return record(np.random.default_rng(number), Plan(EVENING + number * 1309 * HPAR_SCAN_S, 12, faults=False))


def peer_seconds() -> float:
    """At the paper's 645x175, with no enlarging, and with as few instances as a real heatmap has."""
    torch.manual_seed(0)
    options = {"min_size": 175, "max_size": 645, "box_detections_per_img": 10}
    network = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=4, **options).eval()
    picture = torch.rand(3, 175, 645)
    with torch.inference_mode():
        return harness.seconds(lambda: network([picture]), 5)


def heatmaps(folder: Path) -> None:
    peer, files = peer_seconds(), {f"{number}.nc": netcdf_file(night(number)) for number in range(NIGHTS)}
    report("Mask R-CNN (ResNet-50), model loaded", f"{1000 * peer:.0f} ms a heatmap")
    for name, content in files.items():
        (folder / name).write_bytes(content)
    results = {f"detect, {NIGHTS} nights, start to exit": harness.time_detect("insects", folder) / NIGHTS}
    with harness.daemon() as daemon:
        results[f"run, {NIGHTS} nights, inbox to catalogue"] = harness.time_backlog(daemon, "insects", files) / NIGHTS
        more = ((f"{number}.nc", netcdf_file(night(number))) for number in range(NIGHTS, NIGHTS + 20))
        results["run, one night, file closed to rows visible"] = (
            np.median(harness.latencies_ms(daemon, "insects", more)) / 1000
        )
    results["detect, one night, start to exit"] = harness.time_detect("insects", folder / "0.nc")
    for name, each in results.items():
        report(name, f"{1000 * each:.0f} ms a heatmap, {peer / each:.1f}x")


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
    peak_mb = 0.0
    while process.poll() is None:
        peak_mb = max(peak_mb, peak_resident_mb(process.pid))
        time.sleep(0.02)
    speed = rows / (time.perf_counter() - started) / 1e6
    report(f"detect, {rows / 1e6:.1f} M targets, start to exit", f"{speed:.1f} M rows/s, at most {peak_mb:.0f} MB")
    with harness.daemon() as daemon:
        os.link(path, daemon.home.inbox("insects") / path.name)
        harness.wait_until_done(daemon, 1, 0.1)
        scans = (target_rows(rng, recording, slice(s, s + 1)) for s in range(held_back, len(recording.start)))
        times = harness.latencies_ms(daemon, "insects", ((path.name, scan) for scan in scans))
        size = recording.values[held_back:].sum() / APPENDED_SCANS
        report(f"a scan of {size:.0f} rows appended to that list", harness.percentiles(times))
        report("resident when idle afterwards", harness.resident_mb(daemon))


def peak_resident_mb(pid: int) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields.get("VmHWM", "0").split()[0]) * 1024 / 1e6


def main() -> None:
    report("cores, for both sides", str(harness.CORES))
    with tempfile.TemporaryDirectory() as folder:
        heatmaps(Path(folder))
        target_list(Path(folder, "targets.csv"))


if __name__ == "__main__":
    main()
