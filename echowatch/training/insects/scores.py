"""Scores on simulated nights: COCO mask AP beside that of a tuned threshold, and false events."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Coverage
from echowatch.core.sun import SUN_EVENTS, minutes_from
from echowatch.detectors.insects.detector import InsectDetector
from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.insects.instances import KINDS, LANDING, LAYER, TAKE_OFF
from echowatch.detectors.insects.quicklook import Outline
from echowatch.detectors.insects.viewer import assemble
from echowatch.detectors.windows import all_findings, detect_observations
from echowatch.engines.engine import Engine
from echowatch.ingest.insects.reader import read_matrix
from echowatch.simulate.insects.files import netcdf_file
from echowatch.simulate.insects.radar import CLOUD_RADAR_SCAN_S, Recording, cloud_radar, record
from echowatch.training.evaluation.insects import InstanceMask, match, mean_precisions, precisions
from echowatch.training.insects.recipe import random_plan, with_reflectivity

HOURS = 12


class FileDetections(NamedTuple):
    """What the detector found in one file."""

    heatmap: Heatmap
    outlines: Sequence[Outline]
    coverage: Sequence[Coverage]


def detect_file(engine: Engine, path: Path) -> FileDetections:
    """Read a file and run the whole detector on it."""
    results = detect_observations(InsectDetector(), engine, read_matrix(path))
    return FileDetections(*assemble(results), all_findings(results).coverage)


def detect_recording(engine: Engine, recording: Recording) -> FileDetections:
    """Write a simulated recording to a file and run the whole detector on it."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "recording.nc")).write_bytes(netcdf_file(recording))
        return detect_file(engine, path)


def wide_recording(seed: tuple[int, int], empty: bool = False) -> Recording:
    """Simulate a test night, from wider ranges of conditions than are used in training."""
    rng = np.random.default_rng(seed)
    return record(rng, random_plan(rng, HOURS)._replace(wide=True, empty=empty))


def reflectivity_recording(seed: tuple[int, int], empty: bool = False) -> Recording:
    """Simulate a test night of a cloud radar's reflectivity. In a third of them, take-off is a slow ascent."""
    rng = np.random.default_rng(seed)
    plan = random_plan(rng, HOURS)._replace(wide=True, empty=empty, slow=seed[1] % 3 == 0, scan_s=CLOUD_RADAR_SCAN_S)
    radar = replace(cloud_radar(rng), latitude=plan.instrument.latitude, longitude=plan.instrument.longitude)
    return record(rng, with_reflectivity(plan._replace(instrument=radar)))


def as_presence(recording: Recording) -> Recording:
    """Return what a classification would show of a recording of reflectivity."""
    instrument = replace(recording.instrument, presence=True, reflectivity=False)
    return replace(recording, instrument=instrument, values=np.sign(recording.values))


def reflectivity_scores(engine: Engine, nights: int, seed: int) -> dict[str, Any]:
    """Score a model on simulated reflectivity, and on the mere presence of the same insects."""
    test = [reflectivity_recording((seed, index)) for index in range(nights)]
    empty = (reflectivity_recording((seed + 1, index), empty=True) for index in range(nights))
    return {
        "nights": nights,
        "network": average_precision(test, partial(by_network, engine)),
        "from_presence_alone": average_precision(list(map(as_presence, test)), partial(by_network, engine)),
        "false_events_in_as_many_empty_nights": _events_in(engine, empty),
    }


def _events_in(engine: Engine, recordings: Iterable[Recording]) -> int:
    return sum(len(detect_recording(engine, each).outlines) for each in recordings)


def simulated_scores(engine: Engine, nights: int, seed: int) -> dict[str, Any]:
    """Score a model and a tuned threshold on simulated nights, and count false events on empty nights."""
    test, tuning = (
        [wide_recording((s, index)) for index in range(n)] for s, n in ((seed, nights), (seed + 1, nights // 4 + 1))
    )
    finders = [partial(_by_threshold, *setting) for setting in product((20, 40), (1.15, 1.4, 1.8), (2.0, 3.0))]
    baseline = max(finders, key=lambda finder: average_precision(tuning, finder)["ap50"])
    empty = (wide_recording((seed + 2, index), empty=True) for index in range(nights))
    return {
        "nights": nights,
        "network": average_precision(test, partial(by_network, engine)),
        "tuned_threshold": average_precision(test, baseline),
        "false_events_in_as_many_empty_nights": _events_in(engine, empty),
    }


def by_network(engine: Engine, recording: Recording) -> Iterator[InstanceMask]:
    """Yield the instances that a model finds in a recording."""
    for outline in detect_recording(engine, recording).outlines:
        mask = np.zeros(recording.values.shape, bool)
        mask[outline.scans] = outline.mask
        yield InstanceMask(outline.kind, mask, outline.score)


def _by_threshold(
    minutes: float, ratio: float, metres_per_minute: float, recording: Recording
) -> Iterator[InstanceMask]:
    """Yield the patches that exceed their surroundings: in height for layers, in time for take-off and landing."""
    instrument, values = recording.instrument, np.nan_to_num(recording.values)

    def smooth(minutes: float, metres: float) -> NDArray[np.float32]:
        size = (metres / (instrument.heights[1] - instrument.heights[0]), minutes * 60 / recording.scan_s)
        return cv2.blur(values, [max(round(side), 1) for side in size]) + 0.1

    position = (instrument.latitude or 0, instrument.longitude or 0)
    from_sun = min((minutes_from(e, recording.start, *position) for e in SUN_EVENTS), key=lambda m: np.abs(m).min())
    for is_layer, contrast in (
        (True, smooth(minutes, metres_per_minute * minutes) / smooth(minutes, 600)),
        (False, smooth(10, 200) / smooth(240, 200)),
    ):
        count, patch, stats, centres = cv2.connectedComponentsWithStats((contrast > ratio).view(np.uint8))
        for label in (i for i in range(1, count) if stats[i, cv2.CC_STAT_HEIGHT] * recording.scan_s > 1200):
            kind = LAYER if is_layer else TAKE_OFF if from_sun[int(centres[label, 1])] > -45 else LANDING
            if is_layer or stats[label, cv2.CC_STAT_LEFT] == 0:
                yield InstanceMask(
                    kind, mask := patch == label, float(np.log(contrast[mask]).mean() * np.sqrt(mask.sum()))
                )


def truths(recording: Recording) -> Iterator[InstanceMask]:
    """Yield the true instances of a simulated recording."""
    heights = recording.instrument.heights
    for kind, bottom, top in recording.truths:
        yield InstanceMask(kind, (heights >= bottom[:, None]) & (heights <= top[:, None]))


def average_precision(
    recordings: Sequence[Recording], find: Callable[[Recording], Iterator[InstanceMask]]
) -> dict[str, Any]:
    """Return COCO's mask AP of `find` on the recordings, in percent."""
    matches = np.concatenate([match(list(truths(each)), list(find(each))) for each in recordings])
    by_kind, (overall, at_half) = precisions(matches, "mask"), np.nan_to_num(mean_precisions(matches, "mask")).tolist()
    return {
        "ap50": round(100 * at_half, 1),
        "ap": round(100 * overall, 1),
        "ap50_by_kind": {kind: round(100 * float(by_kind[kind][0]), 1) if kind in by_kind else None for kind in KINDS},
    }
