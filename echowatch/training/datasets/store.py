"""Labelled samples, their splits, and a dataset on disk: an index, and one file of arrays for each sample."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from echowatch.core.atomic import atomic_write
from echowatch.core.stations import find_station
from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE
from echowatch.engines.bundle import Array
from echowatch.errors import BadInput
from echowatch.streams.registry import STREAMS

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
# In a PMSE mask, a cell that nobody labelled.
UNLABELLED = 255
# Only a dataset with generated samples has version 2, so that no older echowatch can move them to a test split.
FORMAT_VERSION = 2
INDEX, ARRAYS = "dataset.json", "samples"
TEST_SHARE, VALIDATION_SHARE = 0.2, 0.1


@dataclass(frozen=True)
class Sample:
    """One labelled network input. docs/training.md lists each stream's arrays."""

    name: str
    group: str
    """Its night, day or area. A group is never divided between splits."""
    arrays: Mapping[str, Array]
    """`input`, as the stream's detector gives it to the network, and the targets."""
    label: str | None = None
    """Its class, for a stream that classifies whole inputs."""
    split: str | None = None
    """With None, the split is chosen when the dataset is written."""
    parents: Sequence[str] = ()
    """For a generated sample, the groups that its generator learned from."""

    @property
    def input(self) -> Array:
        """The array that the network takes."""
        return self.arrays["input"]


@dataclass(frozen=True)
class Dataset:
    """The labelled samples of one stream, each in a split."""

    folder: Path
    stream: str
    about: Mapping[str, Any]
    """What it is, who labelled it and under what licence, for the cards of the models that learn from it."""
    samples: Sequence[Sample]
    sha256: str

    def check_stream(self, stream: str) -> None:
        """Raise an error if the dataset is for another stream."""
        if stream != self.stream:
            raise BadInput(f"{self.folder} is a dataset for {self.stream}, not for {stream}")

    def split(self, name: str) -> list[Sample]:
        """Return the samples of one split."""
        return [sample for sample in self.samples if sample.split == name]


def is_dataset(folder: Path) -> bool:
    """Return whether a folder holds a dataset."""
    return (folder / INDEX).is_file()


def write_dataset(
    folder: Path, stream: str, samples: Iterable[Sample], about: Mapping[str, Any], seed: int = 0
) -> Dataset:
    """Write samples as a dataset, choosing a split for those that have none.

    Generated samples and their parents always go in the training split.
    Files are named for their content and the index is written last, so a stopped run damages no earlier dataset.
    """
    rows: list[dict[str, Any]] = []
    parents: dict[str, Sequence[str]] = {}
    for s in samples:
        file_name = _store(folder, s.arrays)
        rows.append({"name": s.name, "group": s.group, "label": s.label, "split": s.split, "file": file_name})
        parents |= {s.group: s.parents} if s.parents else {}
    if not rows:
        raise BadInput("there are no usable labelled samples, so no dataset was made")
    labels: dict[str, set[str]] = {}
    for row in (row for row in rows if not row["split"]):
        labels.setdefault(str(row["group"]), set()).update(filter(None, [row["label"]]))
    splits = split_groups(labels, seed) | dict.fromkeys(_related(parents), TRAIN)
    rows = [row | {"split": row["split"] or splits[str(row["group"])]} for row in rows]
    _check_held_out(folder, rows, parents)
    index = {"format_version": 1, "stream": stream, "about": about, "samples": rows}
    index |= {"format_version": FORMAT_VERSION, "parents": parents} if parents else {}
    with atomic_write(folder / INDEX) as file:
        file.write(json.dumps(index, indent=1).encode() + b"\n")
    return load_dataset(folder)


def load_dataset(folder: Path) -> Dataset:
    """Open a dataset. Its arrays stay on disk until they are used."""
    if not is_dataset(folder):
        raise BadInput(f"{folder} is not a dataset: it has no {INDEX}. `echowatch dataset` makes one")
    try:
        index = json.loads(text := (folder / INDEX).read_bytes())
        if index["format_version"] > FORMAT_VERSION:
            raise BadInput(f"{folder}: the dataset was made by a newer echowatch")
        training = STREAMS[index["stream"]].training if index["stream"] in STREAMS else None
        on_disk = partial(_OnDisk, complete_input=training.complete_input if training else None)
        _check_held_out(folder, index["samples"], parents := dict(index.get("parents", {})))
        samples = [
            Sample(
                row["name"],
                row["group"],
                on_disk(folder / ARRAYS / row["file"]),
                row["label"],
                row["split"],
                parents.get(row["group"], ()),
            )
            for row in index["samples"]
        ]
        if unknown := {sample.split for sample in samples} - set(SPLITS):
            raise ValueError(f"no split is called {unknown.pop()}")
        return Dataset(folder, index["stream"], index["about"], samples, hashlib.sha256(text).hexdigest())
    except (ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{folder / INDEX}: not a readable index of a dataset ({error!r})") from error


def _related(parents: Mapping[str, Sequence[str]]) -> set[str]:
    return set(parents).union(*parents.values())


def _check_held_out(folder: Path, rows: Iterable[Mapping[str, Any]], parents: Mapping[str, Sequence[str]]) -> None:
    """Raise an error if a generated sample, or one that its generator learned from, is held out."""
    related = _related(parents)
    for row in rows:
        if row["group"] in related and row["split"] != TRAIN:
            why = "it was generated" if row["group"] in parents else "the dataset's generator learned from it"
            raise BadInput(f"{folder}: {row['name']} cannot be in the {row['split']} split, because {why}")


def _store(folder: Path, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    path = folder / ARRAYS / f"{digest.hexdigest()[:32]}.npz"
    with atomic_write(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)
    return path.name


class _OnDisk(Mapping[str, Array]):
    def __init__(self, path: Path, complete_input: Callable[[Array], Array] | None) -> None:
        self._path, self._complete_input = path, complete_input

    def __getitem__(self, name: str) -> Array:
        array = _read(self._path)[name]
        return self._complete_input(array) if self._complete_input and name == "input" else array

    def __iter__(self) -> Iterator[str]:
        return iter(_read(self._path))

    def __len__(self) -> int:
        return len(_read(self._path))


@lru_cache(512)
def _read(path: Path) -> dict[str, Array]:
    try:
        with np.load(path) as stored:
            return dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"{path}: not a readable sample; make the dataset again ({error})") from error


def day_of(site: str, time: float, longitude: float | None = None) -> str:
    """Return the group name for a day, from local midnight to midnight.

    It uses UTC if the site's position is unknown.
    """
    if longitude is None and (station := find_station(site)):
        longitude = station.longitude
    return f"{site} {datetime.fromtimestamp(time + (longitude or 0) * SECONDS_PER_DEGREE, UTC).date()}"


def night_of(site: str, time: float, longitude: float | None = None) -> str:
    """Return the group name for a night, from local noon to noon. It has the date of its evening."""
    return day_of(site, time - DAY_S / 2, longitude)


def split_groups(labels: Mapping[str, Collection[str]], seed: int = 0) -> dict[str, str]:
    """Assign each group to a split, given the classes in each group.

    A group's name decides its split, so it stays there as the dataset grows. The nearest group is moved only to fill
    an empty split, or to give the test split a class that several groups have.
    """
    draws = {group: _draw(group, seed) for group in labels}
    ranked = sorted(draws, key=draws.__getitem__)
    tests = min(max(sum(draw < TEST_SHARE for draw in draws.values()), 1), max(len(ranked) - 2, len(ranked) > 1))
    held_out = sum(draw < TEST_SHARE + VALIDATION_SHARE for draw in draws.values())
    held_out = min(max(held_out, tests + 1), len(ranked) - 1)
    splits = {g: TEST if rank < tests else VALIDATION if rank < held_out else TRAIN for rank, g in enumerate(ranked)}
    for label in sorted({label for own in labels.values() for label in own}):
        nearest, *others = (group for group in ranked if label in labels[group])
        if any(splits[group] == TRAIN for group in others):
            splits[nearest] = TEST
    return splits


def _draw(group: str, seed: int) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {group}".encode()).digest()[:6]) / 2**48
