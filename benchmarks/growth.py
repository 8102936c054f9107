"""What a file costs when it grows scan by scan, and how fast the catalogue grows for one station.

python -m benchmarks.growth [SAMPLES]
"""

import sqlite3
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.harness import SAMPLES, report
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from echowatch.workers.process import tune_process
from tests.pmse.runs import part_of
from tests.support.stepped_home import SteppedHome


def used_bytes(home: SteppedHome) -> int:
    """SQLite fills its free pages again before it makes the file longer, so they are not counted."""
    with closing(sqlite3.connect(home.home.catalog)) as db:
        pages, free, size = (
            db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


def new_home(work: Path, stream: str) -> SteppedHome:
    return SteppedHome(Path(tempfile.mkdtemp(dir=work)), stream).start()


def grow(work: Path, stream: str, name: str, versions: Iterable[bytes]) -> None:
    with closing(new_home(work, stream)) as grown, closing(new_home(work, stream)) as once:
        empty, times = used_bytes(grown), []
        for content in versions:
            (grown.home.inbox(stream) / name).write_bytes(content)
            started = time.process_time()
            grown.scan()
            times.append(1000 * (time.process_time() - started))
        once.write({f"inbox/{stream}/{name}": content})
        sizes = [(used_bytes(home) - empty) / 1000 for home in (grown, once)]
    files = [home.home.catalog.stat().st_size / 1000 for home in (grown, once)]
    # One scan in an hour starts a window, so single scans are noisy.
    early, late = np.mean(times[9:69]), np.mean(times[-60:])
    report(
        f"{name}, {len(times)} versions",
        f"{sizes[0]:.0f} kB against {sizes[1]:.0f} kB (whole files {files[0]:.0f} and {files[1]:.0f} kB); "
        f"CPU for the tenth {times[9]:.0f} ms and the last {times[-1]:.0f} ms; "
        f"means of 60 there {early:.0f} and {late:.0f} ms",
    )


def growth_per_year(work: Path, stream: str, what: str, files: workloads.Files, per_year: float) -> None:
    with closing(new_home(work, stream)) as home:
        empty, files = used_bytes(home), {f"inbox/{stream}/{name}": content for name, content in files}
        each = (used_bytes(home.write(files)) - empty) / len(files)
    report(what, f"{each / 1000:.1f} kB each, {each * per_year / 1e6:.0f} MB for {per_year:.0f}")


def main() -> None:
    tune_process()
    night, day, rng = workloads.night(0), workloads.day(0, hours=12), np.random.default_rng(0)
    scans = range(2, len(night.start) + 1)
    rows = [TARGET_HEADER, *(target_rows(rng, night, slice(n, n + 1)) for n in range(len(night.start)))]
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        matrices = (replace(night, start=night.start[:n], values=night.values[:n], rain=night.rain[:n]) for n in scans)
        grow(work, "insects", "matrix.nc", map(netcdf_file, matrices))
        grow(work, "insects", "targets.csv", (b"".join(rows[: n + 1]) for n in scans))
        grow(work, "pmse", "madrigal.hdf5", (madrigal_file(part_of(day, 0, n)) for n in range(1, 721)))
        for name, pictures in workloads.picture_sets().items():
            growth_per_year(work, "spread-f", f"pictures of {name}", workloads.soundings(pictures, 960), 96 * 365)
        _, pmse, insects, _ = workloads.workloads([])
        growth_per_year(work, "pmse", "days of 60 s records", pmse.files(5), 365)
        growth_per_year(work, "insects", "12-hour nights of counts", insects.files(10), 365)
        if days := sorted((SAMPLES / "insects/cloudnet").glob("*.nc")):
            growth_per_year(work, "insects", "Cloudnet days", ((day.name, day.read_bytes()) for day in days), 365)


if __name__ == "__main__":
    main()
