"""The real soundings that the shipped spread-F model learns from and is scored on."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from echowatch.core.stations import find_station
from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE, iso
from echowatch.errors import BadInput
from echowatch.ingest.compression import unpacked
from echowatch.ingest.ionograms.reader import MAX_FILE_BYTES, read_ionogram
from echowatch.ingest.ionograms.sounding import Echoes, Sounding, decode
from echowatch.training.datasets.store import night_of

OWN_LABELS = Path(__file__).with_name("chillan_labels.csv")
OWN_TROMSO_LABELS = Path(__file__).with_name("tromso_labels.csv")
LISTED_LABELS, LISTED_TROMSO_LABELS = "labels.csv", "tromso_dps4_labels.csv"
CHILLAN, TROMSO, MORE = "chillan_ips42", "tromso_dps4_days", "more_ionograms"


@dataclass(frozen=True)
class RealSounding:
    """A real ionogram, with its label if it has one."""

    name: str
    """Its path, followed by its time if the file has many soundings."""
    site: str
    time: float
    payload: bytes
    label: str | None
    listed: bool
    """Whether its label is from the data folder's own lists."""

    @property
    def echoes(self) -> Echoes:
        """Its echoes, which are too large to keep unpacked."""
        sounding = decode(self.payload)
        assert isinstance(sounding, Sounding)
        return sounding.echoes

    @property
    def local_time(self) -> float:
        """Its time, moved by the station's longitude."""
        station = find_station(self.site)
        return self.time + ((station.longitude or 0) * SECONDS_PER_DEGREE if station else 0)

    @property
    def is_auroral(self) -> bool:
        """Whether it is from Tromso."""
        return self.name.startswith(TROMSO)

    @property
    def is_learned(self) -> bool:
        """Whether it is for training. Tromso's listed labels are only for scoring."""
        return self.label is not None and not (self.is_auroral and self.listed)

    @property
    def day(self) -> int:
        """The number of the stretch that is held out with it: its UTC day at Tromso, and elsewhere its night."""
        return int((self.time if self.is_auroral else self.local_time + DAY_S / 2) // DAY_S)

    @property
    def group(self) -> str:
        """The name of its night, as datasets and cards give it."""
        return night_of(self.site, self.time)


def real_soundings(data: Path) -> list[RealSounding]:
    """Read all labelled ionograms, and Chillan's unlabelled ones, on which false alarms are counted."""
    listed = _read_labels(data / LISTED_LABELS, "path")
    frames = {path.relative_to(data).as_posix() for path in (data / CHILLAN).glob("*.png")}
    labels, soundings = _read_labels(OWN_LABELS, "path") | listed, []
    for path in sorted(frames | listed.keys()):
        (read,) = read_ionogram(data / path)
        soundings.append(RealSounding(path, read.site, read.start, read.payload, labels.get(path), path in listed))
    folder = next((folder for folder in (data, data.resolve().parent / MORE) if (folder / TROMSO).is_dir()), None)
    return soundings + (list(_tromso_soundings(folder)) if folder else [])


def _tromso_soundings(folder: Path) -> Iterator[RealSounding]:
    listed = _read_labels(folder / LISTED_TROMSO_LABELS, "time")
    labels = _read_labels(OWN_TROMSO_LABELS, "time") | listed
    for path in sorted((folder / TROMSO).iterdir()):
        with unpacked(path, MAX_FILE_BYTES) as plain:
            observations = read_ionogram(plain)
        for each in observations:
            if (time := iso(each.start // 60 * 60)) in labels:
                name = f"{TROMSO}/{path.name} {time}"
                yield RealSounding(name, each.site, each.start, each.payload, labels[time], time in listed)


def _read_labels(path: Path, key: str) -> dict[str, str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return {row[key]: row["label"] for row in csv.DictReader(file)}
    except (OSError, KeyError) as error:
        raise BadInput(f"{path}: not a readable list with the columns {key} and label ({error})") from error
