"""From a file's closing to its rows being visible, and the idle daemon's memory. `python -m benchmarks.latency`"""

import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from benchmarks import harness, workloads
from benchmarks.harness import latencies_ms, percentiles, report
from echowatch.daemon.supervisor import EXPECT_MORE_S
from echowatch.simulate.eiscat.files import guisdap_files
from echowatch.simulate.insects.files import netcdf_file
from echowatch.simulate.ionograms.feed import sounding_picture


def main() -> None:
    def timed(what: str, stream: str, files: Iterable[tuple[str, bytes]]) -> None:
        times = latencies_ms(daemon, stream, files)
        report(what, f"{percentiles(times)}; the first {times[0]:.0f} ms")

    pictures = [sounding_picture(("range", None)[seed % 2], seed) for seed in range(10)]
    started = time.perf_counter()
    with harness.daemon() as daemon, tempfile.TemporaryDirectory() as folder:
        report("ready, in a new home", f"{time.perf_counter() - started:.2f} s")
        report("idle, at the start", harness.resident_mb(daemon))
        timed("a picture", "spread-f", workloads.soundings(pictures, 200))
        records = list(guisdap_files(workloads.day(0)).items())
        timed("a 60 s EISCAT record, hour 1", "pmse", records[:60])
        harness.time_backlog(daemon, "pmse", workloads.write(Path(folder, "day"), iter(records[60:-60]))[0].parent)
        timed("a 60 s EISCAT record, hour 24", "pmse", records[-60:])
        timed("an insect night", "insects", ((f"{n}.nc", netcdf_file(workloads.night(n))) for n in range(20)))
        report("between inputs", harness.resident_mb(daemon))
        time.sleep(EXPECT_MORE_S)
        report("idle, afterwards", harness.resident_mb(daemon))


if __name__ == "__main__":
    main()
