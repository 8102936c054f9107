"""The accuracy of a finished map against a reference raster, and class areas corrected for the map's errors.

The estimators are the stratified ones of Olofsson and others (2014), with the map's classes as strata. Neighbouring
pixels share their errors, so the intervals come from resampling whole blocks.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from echowatch.core.land_classes import ANY_LAND, CLASSES, LAND, PIXELS_PER_HECTARE, UNCLASSIFIED, WATER
from echowatch.detectors.land_cover.geotiff import UNCLASSIFIED_CODE, UNSEEN, MapFile
from echowatch.errors import BadInput
from echowatch.ingest.sar.grid import PIXEL_M
from echowatch.training.evaluation.report import MIN_GROUPS, RESAMPLES, estimate
from echowatch.training.land_cover.reference import Reference, open_reference

BLOCK = 100
# A small map gets smaller blocks, so that it has this many along its longer side.
MIN_BLOCKS_ACROSS = 8
CODES = UNCLASSIFIED_CODE + 1

Counts = NDArray[Any]


def evaluate_map(map_path: Path, reference_path: Path, legend: str | None = None) -> dict[str, Any]:
    """Compare a map with a reference. Unclassified pixels count as wrong, and unseen ones are left out."""
    file = MapFile.at(map_path)
    side = max(min(BLOCK, max(file.grid.shape) // MIN_BLOCKS_ACROSS), 1)
    with open_reference(reference_path, legend) as reference:
        counts = _block_counts(file, reference, side)
    names, blocks, mapped = _by_class(counts, is_water_mask=ANY_LAND in reference.legend.values())
    if not len(blocks := blocks[blocks.any(axis=(1, 2))]):
        raise BadInput(
            f"{reference_path} has no labels, by the legend {reference.legend_name}, where {map_path} has data"
        )
    matrix = blocks.sum(axis=0)
    values = _estimates(matrix, mapped)
    draws = _estimates(_resampled(blocks), mapped) if len(blocks) >= MIN_GROUPS else {}

    def estimated(name: str, *index: int) -> dict[str, Any]:
        return estimate(float(values[name][index]), draws[name].T[index] if draws else None)

    by_class = [name for name, value in values.items() if value.ndim]
    return {
        "map": str(map_path),
        **{name.lower(): file.tags.get(name) for name in ("MODEL_NAME", "MODEL_SHA256", "STARTER_MODEL")},
        "reference": str(reference_path),
        "legend": reference.legend_name,
        "compared_pixels": int(matrix.sum()),
        "labelled_but_unseen_pixels": int(counts[:, 1:, UNSEEN].sum()),
        "unchecked_hectares": float(mapped[matrix.sum(axis=0) == 0].sum()),
        "blocks": len(blocks),
        "block_m": side * PIXEL_M,
        "confusion": {"reference": names, "map": [*names, UNCLASSIFIED], "pixels": matrix.tolist()},
        **{name: estimated(name) for name in values if name not in by_class},
        "classes": {
            name: {"mapped_hectares": float(mapped[index]), **{each: estimated(each, index) for each in by_class}}
            for index, name in enumerate(names)
        },
    }


def _block_counts(file: MapFile, reference: Reference, side: int) -> Counts:
    """Count pixels by block, true class and map value."""
    height, width = file.grid.shape
    firsts, rows = np.arange(width) // side * CODES**2, []
    for top in range(0, height, side):
        strip = file.grid.part(range(top, min(top + side, height)), range(width))
        cases = firsts + reference.labels_on(strip) * np.uint8(CODES) + file.read(strip)
        rows.append(np.bincount(cases.ravel(), minlength=firsts[-1] + CODES**2))
    return np.reshape(rows, (-1, CODES, CODES))


def _by_class(counts: Counts, is_water_mask: bool) -> tuple[list[str], Counts, Counts]:
    """Return the classes' names, each block's confusion matrix, and the hectares in each of the map's strata."""
    groups = {name: [code] for code, name in enumerate(CLASSES, 1)}
    if is_water_mask:
        groups = {"land": list(LAND), "water": [WATER]}
    columns = np.array([np.isin(range(CODES), codes) for codes in (*groups.values(), [UNCLASSIFIED_CODE])], int)
    rows = columns[:-1].copy()
    rows[0, ANY_LAND] = is_water_mask
    return list(groups), rows @ counts @ columns.T, columns @ counts.sum(axis=(0, 1)) / PIXELS_PER_HECTARE


def _resampled(blocks: Counts) -> Counts:
    rng, flat = np.random.default_rng(0), blocks.reshape(len(blocks), -1).astype(float)
    repeats = (np.bincount(rng.integers(len(flat), size=len(flat)), minlength=len(flat)) for _ in range(RESAMPLES))
    return np.reshape([each @ flat for each in repeats], (RESAMPLES, *blocks.shape[1:]))


def _estimates(matrices: Counts, mapped: Counts) -> dict[str, Counts]:
    """Estimate from one confusion matrix, or from many. A stratum without labels is taken as it is mapped."""
    checked = matrices.sum(axis=-2, keepdims=True)
    hectares = matrices / np.maximum(checked, 1) * mapped
    unchecked = (mapped * (checked[..., 0, :] == 0))[..., :-1]
    right, true, claimed = hectares.diagonal(0, -2, -1), hectares.sum(axis=-1), hectares.sum(axis=-2)[..., :-1]
    with np.errstate(invalid="ignore"):
        iou = right / (true + claimed - right)
        return {
            "pixel_accuracy": right.sum(axis=-1) / true.sum(axis=-1),
            "mean_iou": np.where(true > 0, iou, 0).sum(axis=-1) / (true > 0).sum(axis=-1),
            "hectares": true + unchecked,
            "users_accuracy": right / claimed,
            "producers_accuracy": right / true,
            "iou": iou,
        }
