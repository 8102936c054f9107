"""Training examples for the compact network, and the batches that are made by varying them."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.random import Generator

from echowatch.core.echo_classes import EchoClass
from echowatch.detectors.spread_f.planes import FREQUENCY_PLANE, HEIGHT_PLANE, KM_PER_LEVEL, PLANES, X_MODE_PLANE
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, EchoGrid
from echowatch.training.loop import TrainingBatch

UNKNOWN = -1
# A cell's target is 0 if nothing is known, or 1 more than its EchoClass, or one of these. The highest wins.
X_MODE_F, O_MODE_F, NOT_F = range(EchoClass.F_REGION + 1, EchoClass.F_REGION + 4)
LOWEST_F_KM = 140
NO_F_LABELS = ("e-region-only", "empty")
FADED_SHARE = 0.25


class Targets(NamedTuple):
    """The right answers for a whole sounding, in the order of the network's verdicts. Each is 0, 1 or UNKNOWN."""

    spread: int
    has_trace: int
    is_ionogram: int


_TARGETS = {
    "spread-f": Targets(1, 1, 1),
    "normal": Targets(0, 1, 1),
    "unsure": Targets(UNKNOWN, 0, UNKNOWN),
    **dict.fromkeys(NO_F_LABELS, Targets(UNKNOWN, 0, 1)),
}


class IonogramExample(NamedTuple):
    """The network's input and its targets. The arrays are compressed, since there are very many examples."""

    packed: bytes
    targets: Targets
    is_real: bool

    @classmethod
    def of(cls, planes: EchoGrid, cells: EchoGrid, targets: Targets, is_real: bool = False) -> Self:
        """Make an example from the input planes and each cell's target."""
        return cls(zlib.compress(planes.tobytes() + cells.tobytes(), 1), targets, is_real)

    @classmethod
    def labelled(cls, planes: EchoGrid, label: str) -> Self:
        """Make an example from a real sounding. Of its cells, we know only which cannot be the F region."""
        heights_km = planes[HEIGHT_PLANE] * KM_PER_LEVEL
        not_f = (label in NO_F_LABELS) | ((heights_km > 0) & (heights_km < LOWEST_F_KM))
        return cls.of(planes, (not_f & (planes[0] > 0)) * np.uint8(NOT_F), _TARGETS[label], is_real=True)

    @property
    def label(self) -> str | None:
        """The right verdict, or None if it is borderline."""
        if not self.targets.has_trace:
            return "unsure"
        return None if self.targets.spread == UNKNOWN else "spread-f" if self.targets.spread else "normal"

    def arrays(self) -> tuple[EchoGrid, EchoGrid]:
        """Return the input planes and the cells' targets."""
        stack = np.frombuffer(zlib.decompress(self.packed), np.uint8).reshape(-1, GRID_SIZE, GRID_SIZE)
        return stack[: len(PLANES)], stack[-1]


def make_batch(rng: Generator, examples: Sequence[IonogramExample]) -> TrainingBatch:
    """Return the varied inputs, the soundings' targets, the cells' targets, and which examples are real."""
    planes, cells = zip(*(_varied(rng, example) for example in examples), strict=True)
    targets = np.array([example.targets for example in examples], np.float32)
    return np.stack(planes), targets, np.stack(cells), np.array([example.is_real for example in examples])


def _varied(rng: Generator, example: IonogramExample) -> tuple[EchoGrid, EchoGrid]:
    """Vary the axes, the dot size and the noise. Simulated examples are already varied, so they change less."""
    planes, cells = example.arrays()
    stretch = np.exp(rng.uniform(-1, 1, 2) * ((0.35, 0.22) if example.is_real else (0.1, 0.08)))
    shift = rng.uniform(-4, 4, 2)
    if example.is_real and not planes[0, :, :4].any():
        shift[0] -= rng.uniform(0, 22) * stretch[0]
    columns, rows = (
        ((np.arange(GRID_SIZE) - shift[:, None]) / stretch[:, None]).round().astype(int).clip(0, GRID_SIZE - 1)
    )
    warp = np.column_stack([np.diag(stretch), shift])
    varied = np.empty_like(planes)
    method = cv2.INTER_LINEAR if example.is_real and rng.random() < 0.4 else cv2.INTER_NEAREST
    for plane in range(HEIGHT_PLANE):
        varied[plane] = cv2.warpAffine(planes[plane], warp, cells.shape, flags=method)
    cells = cv2.warpAffine(cells, warp, cells.shape, flags=cv2.INTER_NEAREST)
    heights, frequencies = planes[HEIGHT_PLANE, rows, 0], planes[FREQUENCY_PLANE, 0, columns]
    if example.is_real:
        # A station must not be known by its axes, so they are changed, and sometimes withheld.
        has_axes = rng.random() < 0.8
        heights = np.ceil(heights * rng.uniform(0.94, 1.05) * has_axes).clip(0, 255)
        frequencies = np.ceil(frequencies * rng.uniform(0.85, 1.3) * has_axes).clip(0, 255)
        varied[X_MODE_PLANE] *= rng.random() < 0.65
    varied[HEIGHT_PLANE], varied[FREQUENCY_PLANE] = heights[:, None], frequencies
    _vary_fill(rng, varied[:HEIGHT_PLANE].reshape(2, -1), example.is_real)
    cells *= varied[0] > 0
    rows_joined = np.maximum(cells[::2], cells[1::2])
    return varied, np.maximum(rows_joined[:, ::2], rows_joined[:, 1::2])


def _vary_fill(rng: Generator, fills: EchoGrid, is_real: bool) -> None:
    """Change how full the cells are. Fading keeps the targets, so that it favours neither verdict."""
    lit = np.flatnonzero(fills[0])
    gain = np.full(lit.size, np.exp(rng.uniform(-0.35, 0.5)))
    if rng.random() < FADED_SHARE * (1 if is_real else 0.4):
        dots = np.ceil(fills[0, lit] * (rng.uniform(3, 14) / FULL_CELL)).astype(int)
        gain *= rng.binomial(dots, rng.uniform(0.22, 0.7)) / dots
    fills[:, lit] = np.rint(fills[:, lit] * gain).clip(0, FULL_CELL)
    if is_real and rng.random() < 0.4:
        streaks = rng.integers(GRID_SIZE, size=(rng.poisson(2), 1)) + GRID_SIZE * rng.integers(GRID_SIZE, size=50)
        specks = np.append(streaks, rng.integers(fills.shape[1], size=rng.integers(250)))
        fills[0, specks] = np.maximum(fills[0, specks], rng.integers(1, 10))
