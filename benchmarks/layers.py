"""How well layer heights and heating ratios are recovered from simulation, and how long a season takes to measure.

python -m benchmarks.layers
"""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import report
from echowatch.api import Catalogue, open_catalog
from echowatch.core.times import DAY_S, iso
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.simulate.insects.files import netcdf_file
from echowatch.streams.registry import STREAMS
from echowatch.workers.process import tune_process
from tests.insects import nights
from tests.layers.skies import FIRST_ON, GATE_M, OFF_S, ON_S, heated_run
from tests.pmse.runs import LATE_EVENING, run_of, sky
from tests.support.bench import Bench
from tests.support.stepped_home import engine_of

SEASON_DAYS = 92
SEEDS = range(100, 120)


@contextmanager
def catalogue_of(stream: str, files: Iterable[bytes]) -> Iterator[Catalogue]:
    with tempfile.TemporaryDirectory() as folder:
        with closing(Bench(Path(folder, "home"), STREAMS[stream], engine_of(stream))) as bench:
            for number, content in enumerate(files):
                bench.feed({f"file{number}": content})
        with open_catalog(bench.folder) as catalogue:
            yield catalogue


def report_errors(name: str, errors_in_cells: list[list[float]]) -> None:
    shares = (np.abs(errors_in_cells) <= 1.005).mean(axis=0)
    report(f"{name}: base, top, mean within one cell", ", ".join(f"{s:.0%}" for s in shares))


def pmse_heights() -> None:
    errors = []
    for seed in SEEDS:
        truth = sky([Layer(10, 110, 84.5, 1 + seed % 3, 11.4 + seed % 4 / 4)], seed=seed)
        with catalogue_of("pmse", [madrigal_file(run_of(truth))]) as catalogue:
            for row in catalogue.layers():
                heights_m = (
                    1000 * truth.altitude_km[truth.pmse[:, round((row["start"].timestamp() - LATE_EVENING) / 60)]]
                )
                if len(heights_m):
                    low, high = heights_m[0] - GATE_M / 2, heights_m[-1] + GATE_M / 2
                    found = row["bottom_m"] - low, row["top_m"] - high, row["mean_height_m"] - (low + high) / 2
                    errors.append([each / GATE_M for each in found])
    report_errors("PMSE", errors)


def insect_heights() -> None:
    errors = []
    for seed in SEEDS:
        height_m, depth_m, drift = 400 + 35 * (seed % 20), 60 + 30 * (seed % 3), 20 * (seed % 5 - 2)
        night = nights.night(nights.layer(nights.hours(6), 2, 5, height_m, depth_m, drift=drift), seed)
        with catalogue_of("insects", [netcdf_file(night)]) as catalogue:
            for row in catalogue.layers(kind="insect-layer"):
                centre_m = height_m + drift * ((row["start"].timestamp() - nights.EVENING) / 3600 - 2)
                truth = {"bottom_m": centre_m - depth_m / 2, "top_m": centre_m + depth_m / 2, "mean_height_m": centre_m}
                errors.append([(row[name] - value) / 8 for name, value in truth.items()])
    report_errors("insects", errors)


def heating() -> None:
    for ratio, record_s, log_peak in ((0.5, 24, 11.5), (0.1, 4.8, 11.5), (0.1, 24, 11.0)):
        found = []
        for seed in SEEDS:
            run = heated_run(ratio, record_s, first_on=FIRST_ON + seed % 7, log_peak=log_peak, seed=seed)
            with catalogue_of("pmse", [madrigal_file(run)]) as catalogue:
                found += catalogue.heating(start=iso(FIRST_ON + seed % 7), on=ON_S, off=OFF_S, by="total")
        close = sum(abs(each["ratio"] / ratio - 1) <= 0.1 for each in found)
        held = sum(each["low"] <= ratio <= each["high"] for each in found)
        mean = np.mean([each["ratio"] for each in found])
        result = f"mean {mean:.3f}; of {len(found)} runs, {close} within 10% and {held} within their interval"
        report(f"ratio {ratio}, records of {record_s} s, echo of 10^{log_peak}", result)


def time_season(
    stream: str, files: Iterable[bytes], tables: dict[str, Callable[[Catalogue], Iterable[object]]]
) -> None:
    with catalogue_of(stream, files) as catalogue:
        for name, table in tables.items():
            started = time.process_time()
            deque(table(catalogue), maxlen=0)
            report(f"{stream}, {SEASON_DAYS} days: {name}", f"{time.process_time() - started:.1f} s of CPU")


def seasons() -> None:
    tables = {"occurrence by day of season": lambda c: c.occurrence("day-of-season"), "layers": Catalogue.layers}
    run = run_of(sky([Layer(100, 700, 84), Layer(500, 1100, 88)], records=1440))
    offsets_s = DAY_S * np.arange(SEASON_DAYS)
    time_season(
        "pmse", (madrigal_file(replace(run, start=run.start - 31 * DAY_S + each)) for each in offsets_s), tables
    )
    t = nights.hours(23.98)
    night = nights.night(nights.take_off(t, 0.7) + nights.layer(t, 1.5, 8, 600) + nights.layer(t, 3, 7, 1100))
    files = (netcdf_file(replace(night, start=night.start + each)) for each in offsets_s)
    time_season("insects", files, tables | {"activity": Catalogue.activity})


if __name__ == "__main__":
    tune_process()
    for part in (pmse_heights, insect_heights, heating, seasons):
        part()
