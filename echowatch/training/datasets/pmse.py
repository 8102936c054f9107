"""PMSE samples from the author's repository, and joining samples back into pictures."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_dilation, find_objects, label

from echowatch.detectors.pmse.scene import COLUMNS, CONTEXT_COLUMNS, WINDOW_COLUMNS, network_input
from echowatch.engines.bundle import Array
from echowatch.errors import BadInput
from echowatch.ingest.eiscat.profiles import MAX_GATES
from echowatch.simulate.eiscat.mesosphere import Mesosphere
from echowatch.training.datasets.build import DatasetRequest, SampleSource
from echowatch.training.datasets.store import SPLITS, UNLABELLED, Sample
from echowatch.training.pmse.labelled import COMPLETE, LabelledPiece, read_split

ABOUT = {
    "what": "EISCAT VHF densities in the layout of Domben et al. (2023), github.com/Domben93/PMSEsegmentation",
    "labels": "the author's are by one unnamed expert, for Jozwicki et al. (2022), doi:10.3390/rs14132976",
    "licence": "EISCAT's Rules of the Road: credit, and non-commercial use",
}
_OWN = slice(CONTEXT_COLUMNS, CONTEXT_COLUMNS + WINDOW_COLUMNS)


def read_samples(request: DatasetRequest) -> SampleSource:
    """Return samples from the requested folders, which have the layout of the PMSE author's repository."""
    published = "published-split" in request.options
    return SampleSource((sample for folder in request.sources for sample in author_samples(folder, published)), ABOUT)


def author_samples(folder: Path, published_split: bool = False) -> Iterator[Sample]:
    """Yield the samples of one folder.

    The published split has every day in every part. Without it, whole days are used if the folder has them.
    """
    present = [name for name in (COMPLETE, *map(str.title, SPLITS)) if (folder / name / "label").is_dir()]
    chosen = [COMPLETE] if COMPLETE in present and not published_split else [n for n in present if n != COMPLETE]
    if not chosen:
        raise BadInput(f"{folder} has no Train/label, Validation/label or Test/label, as the PMSE author's layout has")
    for name in chosen:
        for piece in read_split(folder, name):
            yield from piece_samples(piece, name.lower() if published_split else None)


def piece_samples(piece: LabelledPiece, split: str | None) -> Iterator[Sample]:
    """Cut a labelled piece into the detector's windows."""
    altitude_km, density, pmse = piece.picture
    padded = np.pad(density, ((0, 0), (CONTEXT_COLUMNS, COLUMNS)), constant_values=np.nan)
    for first in range(0, pmse.shape[1], WINDOW_COLUMNS):
        own = pmse[:, first : first + WINDOW_COLUMNS]
        mask = np.full((MAX_GATES, COLUMNS), UNLABELLED, np.uint8)
        mask[: len(own), CONTEXT_COLUMNS : CONTEXT_COLUMNS + own.shape[1]] = own
        arrays = {"input": network_input(padded[:, first : first + COLUMNS], altitude_km), "mask": mask}
        yield Sample(f"{piece.group} column {piece.first_column + first}", piece.group, arrays, split=split)


def pictures(samples: Sequence[Sample], margin: int = 0) -> list[Mesosphere]:
    """Join samples into one picture for each unbroken run of labelled columns, with an UNLABELLED `margin`."""
    found = []
    for planes, mask in _rejoined(samples):
        gates, labelled = np.count_nonzero(planes[2, :, 0]), (mask != UNLABELLED).any(axis=0)
        density = np.where(planes[0, :gates] > 0, planes[0, :gates], np.float32("nan"))
        labels = mask[:gates] if margin else mask[:gates] == 1
        for (run,) in find_objects(label(binary_dilation(labelled, np.ones(2 * margin + 1)))[0]):
            found.append(Mesosphere(planes[1, :gates, 0] + 85, density[:, run], labels[:, run]))
    return found


def _rejoined(samples: Sequence[Sample]) -> Iterator[tuple[Array, Array]]:
    runs: list[list[Sample]] = []
    for sample in samples:
        if not (runs and _continues(runs[-1][-1], sample)):
            runs.append([])
        runs[-1].append(sample)
    for run in runs:
        yield _end_to_end([each.input for each in run]), _end_to_end([each.arrays["mask"] for each in run])


def _continues(before: Sample, after: Sample) -> bool:
    """Return whether one window directly follows another, by comparing the columns that they share."""
    shared = before.input[..., WINDOW_COLUMNS + 1 :]
    return bool(shared[0].any()) and np.array_equal(shared, after.input[..., 1 : COLUMNS - WINDOW_COLUMNS])


def _end_to_end(windows: list[Array]) -> Array:
    own = [window[..., _OWN] for window in windows]
    return np.concatenate([windows[0][..., : _OWN.start], *own, windows[-1][..., _OWN.stop :]], axis=-1)
