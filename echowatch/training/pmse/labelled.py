"""The expert-labelled pictures of Domben et al. (2023), in the layout of the author's repository."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat

from echowatch.errors import BadInput
from echowatch.simulate.eiscat.files import Run
from echowatch.simulate.eiscat.mesosphere import Mesosphere


@dataclass(frozen=True)
class Piece:
    """Some columns of one day. The pictures have no axes: 75 to 95 km and a record a minute are assumed."""

    day: datetime
    first_column: int
    picture: Mesosphere

    def as_run(self) -> Run:
        return Run(self.picture.altitude_km, self.picture.log_density, self.day.timestamp() + 60 * self.first_column)


def read_split(data: Path, split: str) -> list[Piece]:
    labels = sorted((data / split / "label").glob("*.png"))
    if not labels:
        raise BadInput(f"{data / split / 'label'} holds no labels")
    return [_read_piece(data, split, label) for label in labels]


def _read_piece(data: Path, split: str, label: Path) -> Piece:
    """A split's densities are its own files if it has them, and otherwise columns of the complete day."""
    whole_name, first, last = label.stem.rsplit("_", 2)
    own = data / split / "density" / f"{label.stem}.mat"
    variables = loadmat(own if own.exists() else data / "Complete" / "data" / f"{whole_name}.mat")
    density = next(value for name, value in variables.items() if not name.startswith("_"))
    density = density if own.exists() else density[:, int(first) : int(last)]
    with Image.open(label) as image:
        mask = np.asarray(image.convert("L")) > 0
    day = datetime.fromisoformat(whole_name.split("_")[1]).replace(tzinfo=UTC)
    # The pictures have their highest row first.
    return Piece(
        day, int(first), Mesosphere(np.linspace(75, 95, len(mask)), density[::-1].astype(np.float32), mask[::-1])
    )
