"""What each stream is timed on."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import SAMPLES
from echowatch.simulate.eiscat.files import Run, madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer, simulate
from echowatch.simulate.insects.files import netcdf_file
from echowatch.simulate.insects.radar import HPAR_SCAN_S, Recording, ScanPlan, record
from echowatch.simulate.ionograms.feed import sounding_picture
from echowatch.simulate.sar.landscape import simulate_landscape
from echowatch.simulate.sar.product import Swath, digital_numbers
from tests.land_cover.scenes import acquisition

JUNE = datetime(2021, 6, 1, tzinfo=UTC).timestamp()
EVENING = 1_629_021_600 // 66 * 66
SCENE_SIDE = 2000

Files = Iterator[tuple[str, bytes]]


class Workload(NamedTuple):
    stream: str
    what: str
    usual: int
    files: Callable[[int], Files]


def picture_sets() -> dict[str, list[bytes]]:
    sets = {"simulated 700x600": [sounding_picture(("range", None)[seed % 2], seed) for seed in range(40)]}
    for name in ("austin_didbase", "sao_luis_digisonde", "chillan_ips42"):
        if paths := sorted((SAMPLES / "ionograms" / name).glob("*")):
            sets[name] = [path.read_bytes() for path in paths]
    return sets


def mixed(sets: dict[str, list[bytes]]) -> list[bytes]:
    """Equal parts of each."""
    return [pictures[index % len(pictures)] for index in range(40) for pictures in sets.values()]


def soundings(pictures: list[bytes], count: int, year: int = 2001) -> Files:
    times = (datetime(year, 1, 1, tzinfo=UTC) + timedelta(minutes=15 * index) for index in range(count))
    return ((f"JI91J_{time:%Y%j%H%M%S}_IO.PNG", picture) for time, picture in zip(times, cycle(pictures)))


def day(number: int, record_s: float = 60, hours: int = 24) -> Run:
    """An echo that never stops, which is the most work."""
    layers = [Layer(0, 1440, 86), Layer(300, 900, 82.5)]
    sky = simulate(np.random.default_rng(number), round(hours * 3600 / record_s), layers, number % 2 == 1, 56, record_s)
    return Run(sky.altitude_km, sky.log_density, JUNE + 86_400 * number, record_s)


def night(number: int) -> Recording:
    return record(np.random.default_rng(number), ScanPlan(EVENING + number * 1309 * HPAR_SCAN_S, 12, faults=False))


def scenes(count: int) -> Files:
    rng, swath = np.random.default_rng(0), Swath(15.5, 58.5, (SCENE_SIDE, SCENE_SIDE))
    decibels = simulate_landscape(rng, swath.shape).decibels
    return ((f"{n:03}.zip", acquisition(n, swath=swath).zipped(digital_numbers(rng, decibels))) for n in range(count))


def workloads(pictures: list[bytes]) -> list[Workload]:
    return [
        Workload("spread-f", "pictures", 960, partial(soundings, pictures)),
        Workload("pmse", "days", 9, lambda count: ((f"{n:03}.hdf5", madrigal_file(day(n))) for n in range(count))),
        Workload("insects", "nights", 30, lambda count: ((f"{n:03}.nc", netcdf_file(night(n))) for n in range(count))),
        Workload("land-cover", "20 km scenes", 2, scenes),
    ]


def write(folder: Path, files: Files) -> list[Path]:
    folder.mkdir(parents=True)
    for name, content in files:
        (folder / name).write_bytes(content)
    return sorted(folder.iterdir())
