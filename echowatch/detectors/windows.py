"""Cutting observations into windows, and putting windows through a detector and its engine."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from echowatch.core.progress import advance
from echowatch.core.records import Findings, Observation, Window
from echowatch.detectors.detector import Detector
from echowatch.engines.engine import Engine


def cut_windows(detector: Detector[Any], observations: Iterable[Observation]) -> list[Window]:
    """Return each window that the observations fall in or give context to, with the observations that reach it."""
    length, context = detector.window_s, detector.context_s
    reached: dict[tuple[str, int], list[Observation]] = {}
    for each in observations:
        for index in range(int((each.start - context) // length), int((each.end + context) // length) + 1):
            reached.setdefault((each.site, index), []).append(each)
    return [Window(site, i * length, (i + 1) * length, reached[site, i]) for site, i in sorted(reached)]


def detect_windows(detector: Detector[Any], engine: Engine, windows: Sequence[Window]) -> list[Findings]:
    """Return the findings for each window. The network's inputs are run in batches."""
    findings = []
    for first in range(0, len(windows), engine.batch_size):
        advance()
        prepared = [detector.prepare(window) for window in windows[first : first + engine.batch_size]]
        inputs = [array for _, arrays in prepared for array in arrays]
        outputs = engine.run(np.stack(inputs)) if inputs else {}
        rows = ({name: array[index] for name, array in outputs.items()} for index in range(len(inputs)))
        findings += [detector.interpret(state, list(islice(rows, len(arrays)))) for state, arrays in prepared]
    return findings


def detect_observations(
    detector: Detector[Any], engine: Engine, observations: Iterable[Observation]
) -> list[tuple[Window, Findings]]:
    """Run the detector on the observations, and return each window that has coverage with its findings."""
    windows = cut_windows(detector, observations)
    return [pair for pair in zip(windows, detect_windows(detector, engine, windows), strict=True) if pair[1].coverage]


def all_findings(results: Sequence[tuple[Window, Findings]]) -> Findings:
    """Combine the findings of several windows."""
    coverage = [covered for _, findings in results for covered in findings.coverage]
    return Findings(coverage, [detection for _, findings in results for detection in findings.detections])
