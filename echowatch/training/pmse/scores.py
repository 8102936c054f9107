"""Scoring a PMSE model through the Madrigal reader and the whole detector."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from echowatch.core.records import Findings, Window
from echowatch.detectors.pmse.detector import PmseDetector
from echowatch.detectors.pmse.layers import LayerTracker
from echowatch.detectors.pmse.viewer import assemble
from echowatch.detectors.windows import all_findings, detect_observations
from echowatch.engines.engine import Engine
from echowatch.ingest.eiscat.reader import read_eiscat
from echowatch.simulate.eiscat.files import Run, madrigal_file
from echowatch.simulate.eiscat.mesosphere import simulate
from echowatch.training.pmse.labelled import LabelledPiece

MIDSUMMER = 1_593_561_600.0
# Simulated conditions change this often, so that a day holds several.
RECORDS_PER_CONDITION = 240


def overlap(engine: Engine, pieces: Sequence[LabelledPiece], offset: float = 0.0) -> np.ndarray:
    """Return the total intersection and union of found and labelled PMSE.

    `offset` adds a calibration error in log10.
    """
    counts = np.zeros(2, int)
    for piece in pieces:
        run, truth = piece.as_run(), piece.picture.pmse.T
        run = replace(run, log_density=np.where(run.log_density > 6, run.log_density + offset, run.log_density))
        mask = assemble(_detect(engine, run)).mask
        counts += np.count_nonzero(mask & truth), np.count_nonzero(mask | truth)
    return counts


def iou(counts: np.ndarray) -> float:
    """Return the intersection over union of the counts that `overlap` gives."""
    return round(float(counts[0] / max(counts[1], 1)), 4)


def false_events(engine: Engine, days: int, seed: int) -> dict[str, Any]:
    """Count the events that are found in simulated quiet and disturbed days without PMSE."""
    rng, counts = np.random.default_rng(seed), {"quiet": 0, "disturbed": 0}
    for name in counts:
        for _ in range(days * 1440 // RECORDS_PER_CONDITION):
            sky = simulate(rng, RECORDS_PER_CONDITION, [], name == "disturbed", rng.choice([22, 46, 56, 60]))
            results = _detect(engine, Run(sky.altitude_km, sky.log_density, MIDSUMMER))
            counts[name] += len(LayerTracker().join(all_findings(results).detections, [], inf))
    return {"days_of_each": days, "false_events": counts}


def _detect(engine: Engine, run: Run) -> list[tuple[Window, Findings]]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "run.hdf5")).write_bytes(madrigal_file(run))
        return detect_observations(PmseDetector(), engine, read_eiscat(path))
