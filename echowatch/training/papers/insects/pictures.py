"""Turning samples into the pictures that the generator learns, and its pictures into labelled samples.

A picture has the heatmap, and a label plane for each kind of event and for the centre lines of layers. The cells that
were measured and labelled are not generated. They are the *frame*, which is taken from a real sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from echowatch.detectors.insects.heatmap import COLUMNS, FAR_FROM_THE_SUN_H, ROWS
from echowatch.detectors.insects.instances import KINDS, MAPS
from echowatch.engines.bundle import Array
from echowatch.training.datasets.store import Sample
from echowatch.training.evaluation.insects import found_instances
from echowatch.training.insects.recipe import target_maps

LABELS = MAPS.index("rain")
PLANES = 1 + LABELS
# The rows and columns of the input that one cell of the generator's coarsest level stands for.
COARSEST = 32
# The heatmap's plane is the logarithm of the count plus this, over LOG_SCALE.
FAINT, LOG_SCALE, MAX_LEVEL = 0.3, 1.5, 6.0
# Shrinking blurs the labels. Between these values they are stretched back to 0 and 1.
LABEL_RAMP = (0.2, 0.7)


def is_presence(sample: Sample) -> bool:
    """Return whether a sample holds the share of scans with insects, and not counts."""
    return bool(sample.input[2, 0, 0])


@dataclass(frozen=True)
class PictureFormat:
    """The size of the pictures."""

    shrink: int
    """The input's columns in each cell. A cell has half as many rows, because layers are thin."""
    rows: int = ROWS
    """How many of the input's rows are covered, from the ground."""

    @classmethod
    def covering(cls, samples: Sequence[Sample], shrink: int) -> "PictureFormat":
        """Return the lowest format that holds all that the samples measured."""
        reached = np.flatnonzero(np.any([sample.input[1].any(axis=1) for sample in samples], axis=0))
        return cls(shrink, (int(reached.max(initial=0)) // COARSEST + 1) * COARSEST)

    @classmethod
    def of_shape(cls, rows: int, columns: int) -> "PictureFormat":
        """Return the format whose pictures have this shape."""
        return cls(shrink := COLUMNS // columns, rows * ROWS // cls(shrink).shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of a picture."""
        return self.rows // max(self.shrink // 2, 1), COLUMNS // self.shrink

    def frame(self, sample: Sample) -> Array:
        """Return which cells of a sample's picture are known."""
        return self._shrunk(_known(sample)) > 0

    def picture(self, sample: Sample) -> Array:
        """Return a sample's picture, which is zero outside its frame."""
        level = np.log(self._means(sample.input[0], sample).clip(0) + FAINT) / LOG_SCALE
        labels = (self._means(plane.repeat(2, axis=1), sample) for plane in target_maps(sample)[:LABELS])
        return np.stack([level, *labels]).astype(np.float32) * self.frame(sample)

    def grain(self, sample: Sample) -> float:
        """Return the variance of a sample's speckle over its mean, within the cells of a picture."""
        mean, square = (self._means(sample.input[0] ** power, sample) for power in (1, 2))
        cells = self.rows * COLUMNS / mean.size
        return float((square - mean**2).sum() / (mean.sum() + 1e-6) * cells / (cells - 1)) if cells > 1 else 0.0

    def arrays(self, picture: Array, framed_as: Sample, grain: float, rng: Generator) -> dict[str, Array]:
        """Make a sample's arrays from a picture. Poisson noise stands in for the speckle that shrinking removes."""
        value = (np.exp(self._enlarged(picture[0], COLUMNS).clip(max=MAX_LEVEL) * LOG_SCALE) - FAINT).clip(0)
        value = grain * rng.poisson(value / grain) if grain > 1e-6 else value
        planes = np.full_like(framed_as.input, FAR_FROM_THE_SUN_H)  # as for a site whose position is not known
        planes[1], planes[2] = _known(framed_as), is_presence(framed_as)
        planes[1, self.rows :] = 0
        planes[0] = value.clip(max=1 if is_presence(framed_as) else None) * planes[1]
        maps = np.zeros((len(MAPS), ROWS, COLUMNS // 2), np.float32)
        maps[:LABELS] = [self._enlarged(plane, COLUMNS // 2).clip(0, 1) for plane in picture[1:]]
        maps[: len(KINDS)] = np.interp(maps[: len(KINDS)], LABEL_RAMP, (0, 1))
        arrays = {"input": planes, "labelled": framed_as.arrays["labelled"]}
        found = found_instances(Sample("", "", arrays), {"maps": maps})
        return arrays | {
            "masks": np.array([each.mask for each in found], bool).reshape(-1, ROWS, COLUMNS),
            "kinds": np.array([KINDS.index(each.kind) for each in found], np.int64),
        }

    def _means(self, plane: Array, sample: Sample) -> Array:
        return self._shrunk(plane * _known(sample)) / self._shrunk(_known(sample)).clip(1e-6)

    def _shrunk(self, plane: Array) -> Array:
        return cv2.resize(plane[: self.rows].astype(np.float32), self.shape[::-1], interpolation=cv2.INTER_AREA)

    def _enlarged(self, plane: Array, columns: int) -> Array:
        return np.pad(cv2.resize(plane, (columns, self.rows)), ((0, ROWS - self.rows), (0, 0)))


def _known(sample: Sample) -> Array:
    return sample.input[1] * sample.arrays["labelled"]
