"""The development score: how many of the features that were read off real Cloudnet days are found."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from echowatch.core.times import DAY_S
from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.insects.instances import LAYER
from echowatch.detectors.insects.quicklook import Outline
from echowatch.detectors.stretches import usable_seconds
from echowatch.engines.engine import Engine
from echowatch.training.insects.scores import detect_file

FEATURES = Path(__file__).with_name("cloudnet_features.csv")
WITHIN_M, MIN_SHARE = 100, 0.5

ListedFeature = dict[str, str]


def cloudnet_scores(engine: Engine, folder: Path) -> dict[str, Any]:
    """Report which of the listed features a model finds in each Cloudnet file in a folder."""
    with FEATURES.open(encoding="utf-8") as file:
        features = list(csv.DictReader(file))
    return {
        path.name: _day(engine, path, [f for f in features if f["file"] == path.name])
        for path in sorted(folder.glob("*.nc"))
    }


def _day(engine: Engine, path: Path, listed: list[ListedFeature]) -> dict[str, Any]:
    """Match the listed features of one day to instances, one to one."""
    heatmap, outlines, coverage = detect_file(engine, path)
    shares = np.array([[_share(f, outline, heatmap) for outline in outlines] for f in listed]).reshape(
        len(listed), len(outlines)
    )
    pairs = zip(*linear_sum_assignment((shares >= MIN_SHARE) + shares / 100, maximize=True), strict=True)
    matched = {int(f): int(o) for f, o in pairs if shares[f, o] >= MIN_SHARE}
    listed_hours = np.any([_during(f, heatmap) for f in listed] or [np.zeros(len(heatmap.start), bool)], axis=0)
    unlisted = [o for index, o in enumerate(outlines) if o.kind == LAYER and index not in matched.values()]
    return {
        "usable_hours": round(usable_seconds(coverage) / 3600, 1),
        "found": [_name(f) for index, f in enumerate(listed) if index in matched],
        "missed": [_name(f) for index, f in enumerate(listed) if index not in matched],
        "unlisted_layers_in_listed_hours": sum(bool(listed_hours[o.scans].any()) for o in unlisted),
        "unlisted_layers_in_all": len(unlisted),
    }


def _name(feature: ListedFeature) -> str:
    return f"{feature['kind']} at {feature['height_at_start_m']} m from {feature['start_h']} h"


def _during(feature: ListedFeature, heatmap: Heatmap) -> np.ndarray:
    hours = heatmap.middle % DAY_S / 3600
    return (hours >= float(feature["start_h"])) & (hours <= float(feature["end_h"]))


def _share(feature: ListedFeature, outline: Outline, heatmap: Heatmap) -> float:
    """Return the share of a feature's duration that an instance covers. A layer must also be near the listed height."""
    during = _during(feature, heatmap)
    ends = (float(feature[f"height_at_{end}_m"]) for end in ("start", "end"))
    height = np.full(len(during), np.inf)
    height[during] = np.linspace(next(ends), next(ends), during.sum())
    middle = outline.mask @ heatmap.instrument.heights / outline.mask.sum(axis=1)
    near = np.abs(middle - height[outline.scans]) <= WITHIN_M if outline.kind == LAYER else during[outline.scans]
    return float(near.sum() / during.sum()) * (outline.kind == feature["kind"])
