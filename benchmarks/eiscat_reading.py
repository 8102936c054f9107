"""Reading EISCAT files, beside bare h5py. Run as `python -m benchmarks.eiscat_reading [SAMPLES]`."""

import tempfile
from pathlib import Path

import h5py
import numpy as np

from benchmarks import harness
from benchmarks.harness import report
from benchmarks.workloads import day
from echowatch.ingest.eiscat.reader import read_eiscat
from echowatch.simulate.eiscat.files import level3_file, madrigal_file

MADRIGAL_COLUMNS = ["ut1_unix", "ut2_unix", "recno", "kinst", "gdalt", "ne"]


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
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder))


if __name__ == "__main__":
    main()
