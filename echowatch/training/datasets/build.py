"""Choosing the source that a request means, and writing its samples as a dataset."""

import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from echowatch.catalog.connection import open_read_only
from echowatch.catalog.reviews.labels import reviewed_windows
from echowatch.detectors.detector import Detector
from echowatch.errors import BadInput, ConfigError
from echowatch.training.datasets.request import DatasetRequest, Supply
from echowatch.training.datasets.sample import Sample
from echowatch.training.datasets.store import Dataset, is_dataset, load_dataset, write_dataset
from echowatch.training.progress import with_progress
from echowatch.training.recipes import training_of

COMMON_OPTIONS = ("seed", "published-split", "labelled-by", "licence")
UNSTATED = {"labels": "not stated", "licence": "not stated"}


def build_dataset(stream: str, request: DatasetRequest, detector: Detector[Any], catalog: Path) -> Dataset:
    """From the files that are named, from datasets to be merged, or with no sources from the catalogue's reviews."""
    training, options = training_of(stream), request.options
    from_files = not all(map(is_dataset, request.sources))
    if strays := options.keys() - {*COMMON_OPTIONS, *(training.dataset_options if from_files else ())}:
        raise ConfigError(f"--{min(strays)} does not apply to this source of {stream} samples")
    if from_files:
        supply: Supply = pkgutil.resolve_name(training.dataset_from_files)(request)
    elif request.sources:
        supply = _merged(stream, [load_dataset(folder) for folder in request.sources])
    elif training.dataset_from_reviews:
        samples = _reviewed(stream, detector, catalog, pkgutil.resolve_name(training.dataset_from_reviews))
        supply = Supply(samples, {"what": "Observations from the catalogue", "labels": "the catalogue's reviews"})
    else:
        raise ConfigError(f"the catalogue keeps no {stream} inputs to learn from: name the files and their labels")
    stated = {
        key: options[name] for key, name in (("labels", "labelled-by"), ("licence", "licence")) if name in options
    }
    about = {"what": supply.about["what"], **UNSTATED, **supply.about, **stated}
    marked = _with_published_split if options.get("published-split") else _without_split
    return write_dataset(
        request.out, stream, with_progress(marked(supply.samples), "samples"), about, options.get("seed", 0)
    )


def _reviewed(
    stream: str, detector: Detector[Any], catalog: Path, label: Callable[..., Iterator[Sample]]
) -> Iterator[Sample]:
    with open_read_only(catalog) as db:
        found = False
        for window in reviewed_windows(db, stream, detector.window_s, detector.context_s):
            found = True
            yield from label(window)
    if not found:
        raise BadInput(f"{catalog} holds no reviews of {stream}: make some with `echowatch review`, or name files")


def _merged(stream: str, datasets: list[Dataset]) -> Supply:
    """Where two have a sample of the same name, the later one's holds."""
    for dataset in datasets:
        dataset.check_stream(stream)
    samples = {(sample.group, sample.name): sample for dataset in datasets for sample in dataset.samples}
    keys = ("what", "labels", "licence")
    return Supply(samples.values(), {key: "; ".join(dict.fromkeys(d.about[key] for d in datasets)) for key in keys})


def _without_split(samples: Iterable[Sample]) -> Iterator[Sample]:
    return (replace(sample, split=None) for sample in samples)


def _with_published_split(samples: Iterable[Sample]) -> Iterator[Sample]:
    for sample in samples:
        if not sample.split:
            raise BadInput(f"--published-split was given, but nothing says which split {sample.name} is in")
        yield sample
