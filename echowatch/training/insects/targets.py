"""From instances to the maps that the insect network is to give."""

from collections.abc import Iterable

import numpy as np

from echowatch.detectors.insects.heatmap import COLUMNS, ROW_EDGES_M, ROW_M, ROWS
from echowatch.detectors.insects.instances import KINDS, LAYER, MAPS
from echowatch.engines.bundle import Array
from echowatch.training.datasets.sample import Sample


def band_maps(bands: Iterable[tuple[str, Array, Array]]) -> Array:
    """From each instance's kind, and its bottom and top at every step, which are NaN where it is absent."""
    maps = np.zeros((len(MAPS), ROWS, COLUMNS // 2))
    low, high = ROW_EDGES_M[:-1, None], ROW_EDGES_M[1:, None]
    for kind, bottom, top in bands:
        shares = {kind: (np.minimum(top, high) - np.maximum(bottom, low)) / ROW_M}
        if kind == LAYER:
            width = np.maximum((top - bottom) / 5, 0.8 * ROW_M)
            shares["centre"] = np.exp(-0.5 * ((low + high - top - bottom) / 2 / width) ** 2)
        for name, share in shares.items():
            np.fmax(maps[MAPS.index(name)], share.clip(0, 1), out=maps[MAPS.index(name)])
    return maps


def target_maps(sample: Sample) -> Array:
    """The map of rain stays empty, since no sample labels it."""
    bands = []
    for kind, mask in zip(sample.arrays["kinds"], sample.arrays["masks"], strict=True):
        steps = mask[:, ::2] | mask[:, 1::2]
        rows = (steps.argmax(axis=0), ROWS - steps[::-1].argmax(axis=0))
        bottom, top = (np.where(steps.any(axis=0), ROW_EDGES_M[row], np.nan) for row in rows)
        bands.append((KINDS[kind], bottom, top))
    return band_maps(bands).astype(np.float32)


def labelled_steps(sample: Sample) -> Array:
    return sample.arrays["labelled"][::2] & sample.arrays["labelled"][1::2]
