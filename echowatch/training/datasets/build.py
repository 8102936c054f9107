"""Making a dataset from the source that `echowatch dataset` was given."""

import logging
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from echowatch.catalog.connection import open_read_only
from echowatch.catalog.inputs.originals import with_originals
from echowatch.catalog.queries.stored import reviewed_windows
from echowatch.core.records import Observation
from echowatch.detectors.detector import Detector
from echowatch.errors import BadInput, ConfigError
from echowatch.ingest.reading import InputFiles, Site
from echowatch.training.datasets.store import Dataset, Sample, is_dataset, load_dataset, write_dataset
from echowatch.training.lookup import training_of
from echowatch.training.progress import with_progress

log = logging.getLogger(__name__)

COMMON_OPTIONS = ("seed", "published-split", "labelled-by", "licence")
GENERATOR_OPTIONS = ("generator", "count")
UNSTATED = {"labels": "not stated", "licence": "not stated"}


@dataclass(frozen=True)
class DatasetRequest:
    """The arguments of `echowatch dataset`, and a list of the files that were left out."""

    sources: Sequence[Path]
    out: Path
    site: Site
    read: Callable[[Path], list[Observation]]
    """The stream's reader, for that site."""
    find_inputs: Callable[[Sequence[Path]], list[InputFiles]]
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options that were given, by their names on the command line."""
    left_out: list[str] = field(default_factory=list)

    def leave_out(self, what: object, why: object) -> None:
        """Log and record that something was left out."""
        log.warning("left out %s: %s", what, why)
        self.left_out.append(f"{what}: {why}")

    @contextmanager
    def leaving_out(self, what: object) -> Iterator[None]:
        """Leave a file out if the block fails to read it, so that the other files are still used."""
        try:
            yield
        except (BadInput, OSError) as error:
            self.leave_out(what, getattr(error, "strerror", None) or error)


class SampleSource(NamedTuple):
    """Samples, with a description of where they come from."""

    samples: Iterable[Sample]
    about: Mapping[str, str]
    """`what`, `labels` and `licence`, as a model's card gives them."""


def check_options(stream: str, sources: Sequence[Path], options: Mapping[str, Any]) -> None:
    """Raise an error if an option was given that these sources of samples do not use."""
    own = training_of(stream).dataset_options
    if all(map(is_dataset, sources)):
        own = GENERATOR_OPTIONS if sources and "generator" in options else ()
    if unknown := options.keys() - {*COMMON_OPTIONS, *own}:
        raise ConfigError(f"--{min(unknown)} does not apply to this source of {stream} samples")


def build_dataset(stream: str, request: DatasetRequest, detector: Detector[Any], catalog: Path) -> Dataset:
    """Write a dataset from labelled files or other datasets, or without sources from the catalogue's reviews."""
    training, options = training_of(stream), request.options
    if not all(map(is_dataset, request.sources)):
        source: SampleSource = pkgutil.resolve_name(training.dataset_from_files)(request)
    elif request.sources:
        source = _merged(stream, [load_dataset(folder) for folder in request.sources])
        if "generator" in options:
            source = _with_generated(stream, source, options)
    elif training.dataset_from_reviews:
        samples = _reviewed(stream, detector, catalog, pkgutil.resolve_name(training.dataset_from_reviews))
        source = SampleSource(samples, {"what": "Observations from the catalogue", "labels": "the catalogue's reviews"})
    else:
        raise ConfigError(f"the catalogue keeps no {stream} inputs to learn from: name the files and their labels")
    stated = {
        key: options[name] for key, name in (("labels", "labelled-by"), ("licence", "licence")) if name in options
    }
    about = {"what": source.about["what"], **UNSTATED, **source.about, **stated}
    set_split = _with_published_split if options.keys() & {"published-split", "generator"} else _without_split
    return write_dataset(
        request.out, stream, with_progress(set_split(source.samples), "samples"), about, options.get("seed", 0)
    )


def _reviewed(
    stream: str, detector: Detector[Any], catalog: Path, label: Callable[..., Iterator[Sample]]
) -> Iterator[Sample]:
    with open_read_only(catalog) as db:
        found = False
        for window in reviewed_windows(db, stream, detector.window_s, detector.context_s):
            found = True
            yield from label(window._replace(window=with_originals(db, catalog.parent, stream, window.window)))
    if not found:
        raise BadInput(f"{catalog} holds no reviews of {stream}: make some with `echowatch review`, or name files")


def _merged(stream: str, datasets: list[Dataset]) -> SampleSource:
    """Merge datasets. If two have a sample with the same name, the later one is used."""
    for dataset in datasets:
        dataset.check_stream(stream)
    samples = {(sample.group, sample.name): sample for dataset in datasets for sample in dataset.samples}
    keys = ("what", "labels", "licence")
    return SampleSource(
        samples.values(), {key: "; ".join(dict.fromkeys(d.about[key] for d in datasets)) for key in keys}
    )


def _with_generated(stream: str, source: SampleSource, options: Mapping[str, Any]) -> SampleSource:
    """Add generated samples. They take the place of any that the same generator gave with the same seed."""
    from echowatch.training.generators import generated_samples

    samples, folder = list(source.samples), options["generator"]
    made = generated_samples(stream, folder, samples, options.get("count"), options.get("seed", 0))
    first = next(made)
    kept = (sample for sample in samples if sample.group != first.group)
    what = f"{source.about['what']}; samples and labels from the generator {folder.resolve().name}"
    return SampleSource(chain(kept, [first], made), {**source.about, "what": what})


def _without_split(samples: Iterable[Sample]) -> Iterator[Sample]:
    return (replace(sample, split=None) for sample in samples)


def _with_published_split(samples: Iterable[Sample]) -> Iterator[Sample]:
    for sample in samples:
        if not sample.split:
            raise BadInput(f"--published-split was given, but nothing says which split {sample.name} is in")
        yield sample
