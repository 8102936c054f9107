"""Spread-F samples from files: a folder with a list of labels, a folder for each class, or NOAA's archive."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from echowatch.detectors.spread_f.outputs import network_input
from echowatch.errors import BadInput, ConfigError
from echowatch.ingest.ionograms.names import stamp_from_name
from echowatch.ingest.ionograms.reader import is_by_product
from echowatch.ingest.ionograms.sounding import Sounding, decode
from echowatch.ingest.sources.noaa import NoaaSource
from echowatch.training.datasets.label_list import SPELLINGS, Listed, class_named, read_label_list, split_in
from echowatch.training.datasets.noaa_pictures import fetch_pictures, picture_path
from echowatch.training.datasets.request import DatasetRequest, Supply
from echowatch.training.datasets.sample import Sample
from echowatch.training.datasets.splits import night_of

LIST_NAME, PICTURES = "labels.csv", "pictures"


def supply(request: DatasetRequest) -> Supply:
    renames = _renames(request.options.get("rename", ()))
    if request.options.get("fetch"):
        files = _fetched(request, [entry for path in request.sources for entry in read_label_list(path, renames)])
        return Supply(_samples(request, files), {"what": "Ionogram pictures from NOAA NCEI's ionosonde archive"})
    files = [pair for path in request.sources for pair in _local(path, request.options.get("labels"), renames)]
    return Supply(_samples(request, files), {"what": f"Ionograms from {', '.join(p.name for p in request.sources)}"})


def _renames(pairs: list[str]) -> dict[str, str]:
    renames = {word: label for word, _, label in (pair.rpartition("=") for pair in pairs)}
    if "" in renames or set(renames.values()) - SPELLINGS.keys():
        raise ConfigError(f"--rename takes WORD=CLASS, and the classes are {', '.join(SPELLINGS)}")
    return renames


def _local(source: Path, labels: Path | None, renames: Mapping[str, str]) -> Iterator[tuple[Path, Listed]]:
    """A listed name is a path from the folder, or else the name of the only such file anywhere below it."""
    folder = source if source.is_dir() else source.parent
    listing = labels or (source / LIST_NAME if source.is_dir() else source)
    if not (labels or listing.exists()):
        yield from _by_folder(folder, renames)
        return
    by_name = cache(partial(_by_name, folder))
    for entry in read_label_list(listing, renames):
        path = folder / entry.name
        namesakes = [] if path.exists() else by_name().get(path.name.lower(), [])
        yield namesakes[0] if len(namesakes) == 1 else path, entry


def _files_below(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("[!.]*") if path.is_file() and not is_by_product(path.name))


def _by_name(folder: Path) -> dict[str, list[Path]]:
    by_name: dict[str, list[Path]] = {}
    for path in _files_below(folder):
        for name in {path.name.lower(), path.stem.lower()}:
            by_name.setdefault(name, []).append(path)
    return by_name


def _by_folder(folder: Path, renames: Mapping[str, str]) -> list[tuple[Path, Listed]]:
    files = []
    for path in _files_below(folder):
        name = path.relative_to(folder)
        if label := class_named(name.parent.name, renames):
            files.append((path, Listed(name.as_posix(), label, split_in(str(name.parent)))))
    if not files:
        raise BadInput(f"{folder} has no {LIST_NAME} and no folders named for classes: give a list with --labels")
    return files


def _fetched(request: DatasetRequest, listed: list[Listed]) -> list[tuple[Path, Listed]]:
    given = {
        key: request.options[name]
        for key, name in (("url", "url"), ("pause_seconds", "pause"))
        if name in request.options
    }
    try:
        source = NoaaSource(type="noaa", folders=["image"], **given)
    except ValidationError:
        raise ConfigError("--url takes an http or https address") from None
    folder, stamps = request.out / PICTURES, [stamp_from_name(PurePosixPath(entry.name).name) for entry in listed]
    failures = fetch_pictures(source, filter(all, stamps), folder)
    files = []
    for entry, stamp in zip(listed, stamps, strict=True):
        if not all(stamp) or stamp in failures:
            request.leave_out(entry.name, failures.get(stamp, "its name gives no station and time"))
        else:
            files.append((picture_path(folder, stamp), entry))
    return files


def _samples(request: DatasetRequest, files: list[tuple[Path, Listed]]) -> Iterator[Sample]:
    listings: dict[Path, list[Listed]] = {}
    for path, entry in files:
        listings.setdefault(path, []).append(entry)
    for path, entries in sorted(listings.items()):
        with request.leaving_out(path):
            if len(labels := sorted({entry.label for entry in entries})) > 1:
                raise BadInput(f"it is listed as {' and as '.join(labels)}")
            yield _sample(request, path, entries[0])


def _sample(request: DatasetRequest, path: Path, entry: Listed) -> Sample:
    """An undated picture has no known neighbours, but its copies at least stay together."""
    observation = request.read(path)[0]
    if not isinstance(sounding := decode(observation.payload), Sounding):
        raise BadInput("it holds scaled values but no echoes")
    grid, site = network_input(sounding.echoes.grid), observation.site
    undated = f"{site} undated {hashlib.sha256(grid.tobytes()).hexdigest()[:8]}"
    group = night_of(site, observation.start) if observation.dated else undated
    return Sample(entry.name, group, {"input": grid}, entry.label, entry.split)
