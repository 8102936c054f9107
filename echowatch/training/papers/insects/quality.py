"""Judging a generator: its FID, and whether it has collapsed or only copies its data."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from echowatch.engines.bundle import Array
from echowatch.training.papers.insects.features import HeatmapEnhancer
from echowatch.training.papers.pretrained import backbone, normalised

# Pictures are compared on this grid, so that speckle alone does not make two of them different.
COMPARED_SHAPE = (24, 14)
# As shares of the usual distance from a real picture to the nearest other one.
MIN_VARIETY = MIN_NOVELTY = 0.4


class Spread(NamedTuple):
    """Median distances from generated pictures to their nearest neighbours. Among the real pictures, it is 1."""

    variety: float
    """To another generated picture."""
    novelty: float
    """To a real picture."""

    @property
    def fault(self) -> str | None:
        """Why the generator is of no use, if so."""
        if not self.novelty >= MIN_NOVELTY:
            return f"it only copies its data (novelty {self.novelty:.2f}, below {MIN_NOVELTY}); give it more nights"
        if not self.variety >= MIN_VARIETY:
            return f"it has collapsed (variety {self.variety:.2f}, below {MIN_VARIETY}); try another --seed"
        return None


def spread(generated: Array, real: Array, frames: Array) -> Spread:
    """Measure the spread of generated pictures. Each has the frame of the real picture with its index."""
    weights = _coarse(frames[:, None].astype(np.float32))
    made, own = (_coarse(each * frames[:, None]) / weights.clip(1e-6) for each in (generated, real))
    weights = np.broadcast_to(weights, own.shape)
    among_real, among_made = (
        _distances(each, each, weights) + np.diag(np.full(len(own), np.inf)) for each in (own, made)
    )
    # A night that is in the dataset twice must not shrink the yardstick.
    usual = np.median(np.where(among_real > 1e-4, among_real, np.inf).min(axis=1))
    nearest = (among_made.min(axis=1), _distances(made, own, weights).min(axis=1))
    return Spread(*(round(float(np.median(each) / usual), 3) for each in nearest))


def _coarse(pictures: Array) -> Array:
    return functional.adaptive_avg_pool2d(torch.tensor(pictures), COMPARED_SHAPE).double().numpy()


def _distances(first: Array, second: Array, weights: Array) -> Array:
    """Return each pair's RMS difference in the cells that both have, or infinity if they share too few."""
    a, b, w = (each.reshape(len(each), -1) for each in (first, second, weights))
    shared, own = w @ w.T, (w * w).sum(axis=1)
    squares = (a * a * w) @ w.T + w @ (b * b * w).T - 2 * (a * w) @ (b * w).T
    return np.where(shared > own[:, None] / 2, np.sqrt(squares.clip(0) / shared.clip(1e-6)), np.inf)


@torch.inference_mode()
def fid(network_name: str, *sets: Iterable[Array]) -> float:
    """Return the Fréchet distance between two sets of inputs, painted as the paper's heatmaps."""
    network, painter = backbone(network_name, True, num_classes=0).eval(), HeatmapEnhancer()

    def features(planes: Array) -> Array:
        picture = painter(torch.tensor(planes[None]))
        picture = functional.interpolate(picture, network.pretrained_cfg["input_size"][1:], mode="bilinear")
        return network(normalised(picture, network))[0].double().numpy()

    return frechet_distance(*(np.array([features(planes) for planes in inputs]) for inputs in sets))


def frechet_distance(first: Array, second: Array) -> float:
    """Return the squared Fréchet distance between the normal distributions that fit two sets of vectors."""
    a, b = ((each - each.mean(axis=0)) / np.sqrt(len(each) - 1) for each in (first, second))
    # The trace of the root of the covariances' product is the nuclear norm of this much smaller matrix.
    shared = np.linalg.norm(a @ b.T, "nuc")
    return float(np.square(first.mean(axis=0) - second.mean(axis=0)).sum() + (a * a).sum() + (b * b).sum() - 2 * shared)
