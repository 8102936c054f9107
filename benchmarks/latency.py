"""From a file's closing to its rows being visible, and the idle daemon's memory. `python -m benchmarks.latency`"""

import tempfile
import time
from pathlib import Path

from benchmarks import harness, workloads
from benchmarks.harness import latencies_ms, percentiles, report
from echowatch.simulate.eiscat.files import guisdap_files
from echowatch.simulate.insects.files import netcdf_file
from echowatch.simulate.ionograms.feed import sounding_picture


def main() -> None:
    pictures = [sounding_picture(("range", None)[seed % 2], seed) for seed in range(10)]
    started = time.perf_counter()
    with harness.daemon() as daemon, tempfile.TemporaryDirectory() as folder:
        report("ready, in a new home", f"{time.perf_counter() - started:.2f} s")
        report("idle, at the start", harness.resident_mb(daemon))
        report("a picture", percentiles(latencies_ms(daemon, "spread-f", workloads.soundings(pictures, 200))))
        records = list(guisdap_files(workloads.day(0)).items())
        report("a 60 s EISCAT record, hour 1", percentiles(latencies_ms(daemon, "pmse", records[:60])))
        harness.time_backlog(daemon, "pmse", workloads.write(Path(folder, "day"), iter(records[60:-60]))[0].parent)
        report("a 60 s EISCAT record, hour 24", percentiles(latencies_ms(daemon, "pmse", records[-60:])))
        nights = ((f"{number}.nc", netcdf_file(workloads.night(number))) for number in range(20))
        report("an insect night", percentiles(latencies_ms(daemon, "insects", nights)))
        report("idle, afterwards", harness.resident_mb(daemon))


if __name__ == "__main__":
    main()
