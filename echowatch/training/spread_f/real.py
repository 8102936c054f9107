"""Real ionograms with their labels, and the nights by which they are split."""

import csv
from dataclasses import dataclass
from pathlib import Path

from echowatch.core.stations import find_station
from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE
from echowatch.errors import BadInput
from echowatch.ingest.ionograms.reader import read_ionogram
from echowatch.ingest.ionograms.sounding import EchoGrid, Sounding, decode
from echowatch.training.datasets.splits import night_of

OWN_LABELS = Path(__file__).with_name("chillan_labels.csv")
LISTED_LABELS = "labels.csv"
CHILLAN = "chillan_ips42"


@dataclass(frozen=True)
class RealSounding:
    path: str
    site: str
    local_time: float
    grid: EchoGrid
    label: str | None
    listed: bool
    """Whether its label is from the data folder's own list."""

    @property
    def night(self) -> int:
        """Counted from local noon to local noon."""
        return int((self.local_time + DAY_S / 2) // DAY_S)

    @property
    def group(self) -> str:
        return night_of(self.site, self.local_time, longitude=0)

    @property
    def local_hour(self) -> float:
        return self.local_time % DAY_S / 3600


def real_soundings(data: Path) -> list[RealSounding]:
    """Everything labelled, and the rest of Chillan's frames, on which false alarms are counted."""
    listed = _read_labels(data / LISTED_LABELS)
    frames = {path.relative_to(data).as_posix() for path in (data / CHILLAN).glob("*.png")}
    labels = _read_labels(OWN_LABELS) | listed
    return [_read(data, path, labels.get(path), path in listed) for path in sorted(frames | listed.keys())]


def _read_labels(path: Path) -> dict[str, str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return {row["path"]: row["label"] for row in csv.DictReader(file)}
    except (OSError, KeyError) as error:
        raise BadInput(f"{path}: not a readable list with the columns path and label ({error})") from error


def _read(data: Path, path: str, label: str | None, listed: bool) -> RealSounding:
    (observation,) = read_ionogram(data / path)
    sounding, station = decode(observation.payload), find_station(observation.site)
    assert isinstance(sounding, Sounding)
    offset = (station.longitude or 0) * SECONDS_PER_DEGREE if station else 0
    return RealSounding(path, observation.site, observation.start + offset, sounding.echoes.grid, label, listed)
