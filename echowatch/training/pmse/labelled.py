"""The expert-labelled pictures of Domben et al. (2023), in the layout of the author's repository."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from echowatch.errors import BadInput
from echowatch.ingest.eiscat.profiles import MAX_GATES
from echowatch.simulate.eiscat.files import Run
from echowatch.simulate.eiscat.mesosphere import Mesosphere

COMPLETE = "Complete"


@dataclass(frozen=True)
class LabelledPiece:
    """Some labelled columns of one day.

    The pictures have no axes, so 75 to 95 km and one record a minute are assumed.
    """

    day: datetime
    first_column: int
    picture: Mesosphere

    @property
    def group(self) -> str:
        """The name of its day, as datasets and cards give it."""
        return f"{Run.site} {self.day.date()}"

    def as_run(self) -> Run:
        """Return it as a radar run, which can be written to a file."""
        return Run(self.picture.altitude_km, self.picture.log_density, self.day.timestamp() + 60 * self.first_column)


def read_split(data: Path, split: str) -> list[LabelledPiece]:
    """Read all the labelled pieces of one of the author's splits."""
    labels = sorted((data / split / "label").glob("*.png"))
    if not labels:
        raise BadInput(f"{data / split / 'label'} holds no labels")
    return [_read_piece(data, split, label) for label in labels]


def _read_piece(data: Path, split: str, label: Path) -> LabelledPiece:
    try:
        with Image.open(label) as image:
            levels = np.asarray(image.convert("L"))
        day = datetime.fromisoformat(label.stem.split("_")[1]).replace(tzinfo=UTC)
        first, density = _density(data, split, label.stem)
    except (OSError, ValueError, IndexError, StopIteration, MatReadError) as error:
        raise BadInput(f"{label}: not a label named like MAD6400_2010-07-07_..., with densities ({error})") from error
    if density.shape != levels.shape or not 2 <= len(levels) <= MAX_GATES:
        raise BadInput(f"{label} is {levels.shape}, its densities {density.shape}: both need the same 2-64 rows")
    # Classes 2 and 3 are kinds of background. The pictures have their highest row first.
    mask = np.isin(levels, (1, 255))[::-1]
    return LabelledPiece(day, first, Mesosphere(np.linspace(75, 95, len(mask)), density[::-1].astype(np.float32), mask))


def _density(data: Path, split: str, stem: str) -> tuple[int, np.ndarray]:
    """Return a piece's first column and its densities, from the split's own file or else cut from the whole day."""
    if split == COMPLETE:
        return 0, _only_variable(data / COMPLETE / "data" / f"{stem}.mat")
    whole, first, last = stem.rsplit("_", 2)
    if (own := data / split / "density" / f"{stem}.mat").exists():
        return int(first), _only_variable(own)
    return int(first), _density(data, COMPLETE, whole)[1][:, int(first) : int(last)]


def _only_variable(path: Path) -> np.ndarray:
    return next(value for name, value in loadmat(str(path)).items() if not name.startswith("_"))
