"""PMSE on the CPU, beside the paper's network. Run as `python -m benchmarks.pmse [SAMPLES]`."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import torch

from benchmarks import harness
from benchmarks.harness import report
from echowatch.ingest.eiscat.reader import read_eiscat
from echowatch.simulate.eiscat.files import Run, guisdap_files, level3_file, madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer, simulate
from echowatch.training.papers.unet import UNetPlusPlus

JUNE = datetime(2021, 6, 1, tzinfo=UTC).timestamp()
DAYS = 60
MADRIGAL_COLUMNS = ["ut1_unix", "ut2_unix", "recno", "kinst", "gdalt", "ne"]


def paper_rate() -> float:
    """The network alone, under ONNX Runtime on every core: the better of two batch sizes."""
    network, batch = UNetPlusPlus(3, 1, 64).eval(), torch.rand(8, 3, 64, 64)
    report("the paper's UNet++ (64)", f"{sum(p.numel() for p in network.parameters()) / 1e6:.1f} M weights")
    program = torch.onnx.export(network, (batch,), input_names=["x"], dynamic_shapes=({0: "batch"},), verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = harness.CORES
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    return max(64 * n / harness.seconds(lambda n=n: session.run(None, {"x": batch[:n].numpy()}), 5) for n in (1, 8))


def day(number: int, record_s: float = 60, hours: int = 24) -> Run:
    """An echo that never stops, which is the most work."""
    layers = [Layer(0, 1440, 86), Layer(300, 900, 82.5)]
    sky = simulate(np.random.default_rng(number), round(hours * 3600 / record_s), layers, number % 2 == 1, 56, record_s)
    return Run(sky.altitude_km, sky.log_density, JUNE + 86_400 * number, record_s)


def throughput(folder: Path) -> None:
    paper, files = paper_rate(), {f"{number}.hdf5": madrigal_file(day(number)) for number in range(DAYS)}
    report("the paper's network, model loaded", f"{paper:.0f} columns/s")
    for name, content in files.items():
        (folder / name).write_bytes(content)
    for label, path, days in (("one day", folder / "0.hdf5", 1), (f"{DAYS} days", folder, DAYS)):
        rate = 1440 * days / harness.time_detect("pmse", path)
        report(f"detect, {label}, start to exit", f"{rate:.0f} columns/s, {rate / paper:.1f}x")
    with harness.daemon() as daemon:
        rate = 1440 * DAYS / harness.time_backlog(daemon, "pmse", files)
        report(f"run, {DAYS} days, inbox to catalogue", f"{rate:.0f} columns/s, {rate / paper:.1f}x")
        report("resident when idle afterwards", harness.resident_mb(daemon))


def latency() -> None:
    with harness.daemon() as daemon:
        times = harness.latencies_ms(daemon, "pmse", guisdap_files(day(0)).items())
        for hour in (1, 12, 24):
            report(
                f"60 s record closed to rows visible, hour {hour}",
                harness.percentiles(times[60 * (hour - 1) : 60 * hour]),
            )
        results = list(guisdap_files(day(2, 4.8, hours=3)).items())
        harness.time_backlog(daemon, "pmse", dict(results[:-100]))
        report(
            "4.8 s record closed to rows visible, hour 3",
            harness.percentiles(harness.latencies_ms(daemon, "pmse", results[-100:])),
        )


def bare_read(path: Path) -> None:
    with h5py.File(path) as file:
        if "Data" in file:
            file["Data/Table Layout"].fields(MADRIGAL_COLUMNS)[()]
        else:
            # Times, gate counts, and the rows from altitude to density.
            _ = file["data/utime"][()], file["data/par0d"][()], file["data/par2d"][:3]


def reading(folder: Path) -> None:
    (folder / "madrigal.h5").write_bytes(madrigal_file(day(0)))
    (folder / "level3.h5").write_bytes(level3_file(day(0)))
    samples = harness.SAMPLES / "eiscat"
    groups = {
        "real Madrigal files": list(samples.rglob("MAD6400*.hdf5")),
        "real level-3 files": [path for path in samples.rglob("EISCAT*.hdf5") if "V216" not in path.name],
        "a simulated Madrigal day": [folder / "madrigal.h5"],
        "a simulated level-3 day": [folder / "level3.h5"],
    }
    for name, paths in groups.items():
        if paths:
            ours, bare = (
                np.array([harness.seconds(lambda p=p, f=f: f(p), 15) for p in paths]) for f in (read_eiscat, bare_read)
            )
            report(
                f"reading {name} ({len(paths)})",
                f"{ours.sum() / bare.sum():.2f}x bare h5py; the worst file {(ours / bare).max():.2f}x",
            )


def main() -> None:
    report("cores, for both sides", str(harness.CORES))
    with tempfile.TemporaryDirectory() as folder:
        throughput(Path(folder))
        reading(Path(folder))
    latency()


if __name__ == "__main__":
    main()
