"""Scores on simulated nights: COCO mask AP beside a tuned threshold, and false events."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from echowatch.detectors.insects.instances import KINDS, LANDING, LAYER, TAKE_OFF
from echowatch.engines.engine import Engine
from echowatch.simulate.insects.radar import Recording, record
from echowatch.sun import SUN_EVENTS, minutes_from
from echowatch.training.insects.examples import random_plan
from echowatch.training.insects.whole_path import judge_recording

HOURS = 12


class Found(NamedTuple):
    kind: str
    mask: NDArray[np.bool_]
    """Scan by row."""
    score: float = 1.0


def wide_recording(seed: tuple[int, int], empty: bool = False) -> Recording:
    rng = np.random.default_rng(seed)
    return record(rng, random_plan(rng, HOURS)._replace(wide=True, empty=empty))


def simulated_scores(engine: Engine, nights: int, seed: int) -> dict[str, Any]:
    test, tuning = (
        [wide_recording((s, index)) for index in range(n)] for s, n in ((seed, nights), (seed + 1, nights // 4 + 1))
    )
    finders = [partial(_by_threshold, *setting) for setting in product((20, 40), (1.15, 1.4, 1.8), (2.0, 3.0))]
    baseline = max(finders, key=lambda finder: average_precision(tuning, finder)["ap50"])
    empty = (wide_recording((seed + 2, index), empty=True) for index in range(nights))
    return {
        "nights": nights,
        "network": average_precision(test, partial(_by_network, engine)),
        "tuned_threshold": average_precision(test, baseline),
        "false_events_in_as_many_empty_nights": sum(len(judge_recording(engine, night).outlines) for night in empty),
    }


def _by_network(engine: Engine, recording: Recording) -> Iterator[Found]:
    for outline in judge_recording(engine, recording).outlines:
        mask = np.zeros(recording.values.shape, bool)
        mask[outline.scans] = outline.mask
        yield Found(outline.kind, mask, outline.score)


def _by_threshold(minutes: float, ratio: float, metres_per_minute: float, recording: Recording) -> Iterator[Found]:
    """Smooth, compare with the surroundings in height (layers) or in time (the rest), and take the patches."""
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
                yield Found(kind, mask := patch == label, float(np.log(contrast[mask]).mean() * np.sqrt(mask.sum())))


def truths(recording: Recording) -> Iterator[Found]:
    heights = recording.instrument.heights
    for kind, bottom, top in recording.truths:
        yield Found(kind, (heights >= bottom[:, None]) & (heights <= top[:, None]))


def average_precision(recordings: Sequence[Recording], find: Callable[[Recording], Iterator[Found]]) -> dict[str, Any]:
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_as_coco(recordings, truths), _as_coco(recordings, find), "segm")
        evaluation.evaluate()
        evaluation.accumulate()
    # By IoU threshold, recall and kind; over all areas, with up to 100 detections. -1 marks a kind with no truths.
    precision = np.ma.masked_less(evaluation.eval["precision"][..., 0, -1], 0) * 100
    by_kind = dict(zip(KINDS, precision[0].mean(axis=0).round(1).tolist(), strict=True))
    return {
        "ap50": round(float(precision[0].mean()), 1),
        "ap": round(float(precision.mean()), 1),
        "ap50_by_kind": by_kind,
    }


def _as_coco(recordings: Sequence[Recording], find: Callable[[Recording], Iterator[Found]]) -> COCO:
    found = ((image, each) for image, recording in enumerate(recordings) for each in find(recording))
    coco = COCO()
    coco.dataset = {
        "images": [
            {"id": i, "height": r.values.shape[0], "width": r.values.shape[1]} for i, r in enumerate(recordings)
        ],
        "categories": [{"id": index, "name": kind} for index, kind in enumerate(KINDS)],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": KINDS.index(kind),
                "segmentation": run_lengths.encode(np.asfortranarray(mask, np.uint8)),
                "area": int(mask.sum()),
                "iscrowd": 0,
                "score": score,
            }
            for number, (image, (kind, mask, score)) in enumerate(found, 1)
        ],
    }
    coco.createIndex()
    return coco
