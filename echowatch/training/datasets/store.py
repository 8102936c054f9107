"""A dataset on disk: an index, and one file of arrays for each sample."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from echowatch.core.atomic import atomic_write
from echowatch.engines.bundle import Array
from echowatch.errors import BadInput
from echowatch.training.datasets.sample import SPLITS, Sample
from echowatch.training.datasets.splits import split_groups

FORMAT_VERSION = 1
INDEX, ARRAYS = "dataset.json", "samples"


@dataclass(frozen=True)
class Dataset:
    folder: Path
    stream: str
    about: Mapping[str, Any]
    """What it is, who labelled it and under what licence, for the cards of the models that learn from it."""
    samples: Sequence[Sample]
    sha256: str

    def check_stream(self, stream: str) -> None:
        if stream != self.stream:
            raise BadInput(f"{self.folder} is a dataset for {self.stream}, not for {stream}")

    def split(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]


def is_dataset(folder: Path) -> bool:
    return (folder / INDEX).is_file()


def write_dataset(
    folder: Path, stream: str, samples: Iterable[Sample], about: Mapping[str, Any], seed: int = 0
) -> Dataset:
    """Files are named for their content and the index goes last, so a stopped run spoils no earlier dataset."""
    rows = [
        {"name": s.name, "group": s.group, "label": s.label, "split": s.split, "file": _store(folder, s.arrays)}
        for s in samples
    ]
    if not rows:
        raise BadInput("there are no usable labelled samples, so no dataset was made")
    labels: dict[str, set[str]] = {}
    for row in (row for row in rows if not row["split"]):
        labels.setdefault(str(row["group"]), set()).update(filter(None, [row["label"]]))
    splits = split_groups(labels, seed)
    rows = [row | {"split": row["split"] or splits[str(row["group"])]} for row in rows]
    index = {"format_version": FORMAT_VERSION, "stream": stream, "about": about, "samples": rows}
    with atomic_write(folder / INDEX) as file:
        file.write(json.dumps(index, indent=1).encode() + b"\n")
    return load_dataset(folder)


def load_dataset(folder: Path) -> Dataset:
    """The arrays stay on disk until they are used."""
    if not is_dataset(folder):
        raise BadInput(f"{folder} is not a dataset: it has no {INDEX}. `echowatch dataset` makes one")
    try:
        index = json.loads(text := (folder / INDEX).read_bytes())
        if index["format_version"] > FORMAT_VERSION:
            raise BadInput(f"{folder}: the dataset was made by a newer echowatch")
        samples = [
            Sample(row["name"], row["group"], _OnDisk(folder / ARRAYS / row["file"]), row["label"], row["split"])
            for row in index["samples"]
        ]
        if strays := {sample.split for sample in samples} - set(SPLITS):
            raise ValueError(f"no split is called {strays.pop()}")
        return Dataset(folder, index["stream"], index["about"], samples, hashlib.sha256(text).hexdigest())
    except (ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{folder / INDEX}: not a readable index of a dataset ({error!r})") from error


def _store(folder: Path, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    path = folder / ARRAYS / f"{digest.hexdigest()[:32]}.npz"
    with atomic_write(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)
    return path.name


class _OnDisk(Mapping[str, Array]):
    def __init__(self, path: Path) -> None:
        self._path = path

    def __getitem__(self, name: str) -> Array:
        return _read(self._path)[name]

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
