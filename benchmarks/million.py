"""A backfill of a million small inputs: GUISDAP results of one record each. It needs 10 GB of temporary space.

python -m benchmarks.million
"""

import sqlite3
import struct
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import memory_mb, report
from echowatch.simulate.eiscat.files import guisdap_files
from tests.support.daemon import COMMAND

COUNT, RECORD_S, PER_FOLDER = 1_000_000, 6, 14_400


def times_of(start: float) -> bytes:
    """As a result file stores them: year to second, for its start and its end in turn."""
    edges = [datetime.fromtimestamp(start + offset, UTC).timetuple()[:6] for offset in (0, RECORD_S)]
    return struct.pack("<12d", *(value for pair in zip(*edges, strict=True) for value in pair))


def write_archive(folder: Path) -> None:
    """One simulated hour, over and over, with its times rewritten."""
    hour = list(guisdap_files(workloads.day(0, RECORD_S, hours=1)).values())
    around = [content.split(times_of(workloads.JUNE + RECORD_S * index)) for index, content in enumerate(hour)]
    for index in range(COUNT):
        if not index % PER_FOLDER:
            (day := folder / f"{index // PER_FOLDER:03}@vhf").mkdir(parents=True)
        before, after = around[index % len(hour)]
        (day / f"{RECORD_S * index:08}.mat").write_bytes(before + times_of(workloads.JUNE + RECORD_S * index) + after)


def done(home: Path) -> int:
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{home}/catalog.db?mode=ro", uri=True)) as db:
        return int(db.execute("SELECT total(count) FROM input_totals WHERE state = 'done'").fetchone()[0])
    return 0


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_archive(archive := Path(folder, "archive"))
        process = subprocess.Popen([*COMMAND, "backfill", "pmse", archive, "--home", folder, "--backend", "cpu"])
        mark, since, peak = 0, time.perf_counter(), 0.0
        while mark < COUNT and (process.poll() is None or done(Path(folder)) > mark):
            time.sleep(1)
            peak, count = max(peak, memory_mb(process.pid)), done(Path(folder))
            if count >= mark + COUNT // 10 or process.poll() is not None:
                report(
                    f"up to {count:,}", f"{(count - mark) / (time.perf_counter() - since):.0f} a second, {peak:.0f} MB"
                )
                mark, since, peak = count, time.perf_counter(), 0.0
        assert process.wait() == 0


if __name__ == "__main__":
    main()
