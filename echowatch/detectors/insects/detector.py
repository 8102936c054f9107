"""Detecting insect layers, take-off and landing in the scans of one window."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echowatch.core.records import Coverage, Details, Findings, Window
from echowatch.detectors.detector import UNUSABLE
from echowatch.detectors.insects import heatmap as heatmaps
from echowatch.detectors.insects.heatmap import COLUMN_S, Heatmap
from echowatch.detectors.insects.instances import KINDS, MAPS, STEP_S, find_instances
from echowatch.detectors.insects.tracker import measure
from echowatch.detectors.insects.viewer import write_output_files
from echowatch.detectors.stretches import RecordOutcomes, stretch_coverage, usable_seconds
from echowatch.engines.bundle import Array, Outputs

INSECTS, QUIET, RAIN = "insects", "quiet", "rain"
MAX_ROW_M, MAX_SCAN_S = 60.0, 330.0
MIN_MEASURED_M = 300.0


class PreparedScans(NamedTuple):
    """A window's own scans, and what is needed to place the network's output on them."""

    own: Heatmap
    origin: float
    reasons: Array
    """For each scan, why it is unusable, or None."""
    measured: Array | None
    """Which of the network's cells had data."""


class InsectDetector:
    """Finds insect layers, take-off and landing in heatmaps of height against time."""

    version = 1
    window_s = heatmaps.WINDOW_COLUMNS * COLUMN_S
    context_s = heatmaps.CONTEXT_COLUMNS * COLUMN_S
    kinds: tuple[str, ...] = KINDS
    outcomes: tuple[str, ...] = (INSECTS, QUIET, RAIN, UNUSABLE)
    no_data_reason = "it holds no scans"

    def prepare(self, window: Window) -> tuple[PreparedScans | None, list[Array]]:
        if (heatmap := heatmaps.window_heatmap(window)) is None:
            return None, []
        own, origin = heatmap.between(window.start, window.end), window.start - self.context_s
        if (reasons := _faults(own)).astype(bool).all():
            return PreparedScans(own, origin, reasons, None), []
        planes = heatmaps.network_input(heatmap, origin)
        return PreparedScans(own, origin, reasons, heatmaps.measured_steps(planes)), [planes]

    def interpret(self, prepared: PreparedScans | None, outputs: Sequence[Outputs]) -> Findings:
        if prepared is None:
            return Findings([], [])
        own, origin, reasons, measured = prepared
        detections = []
        if measured is not None:
            maps = outputs[0]["maps"] * measured
            if not own.instrument.presence:
                # A counting radar does not say when it rains, so the network does.
                is_rain = maps[MAPS.index(RAIN)].sum(axis=0) > 0.5 * measured.sum(axis=0)
                reasons[is_rain[((own.middle - origin) // STEP_S).astype(int)] & ~reasons.astype(bool)] = RAIN
                maps[:, :, is_rain] = 0
            parts = (measure(instance, own, origin, ~reasons.astype(bool)) for instance in find_instances(maps))
            detections = sorted(filter(None, parts), key=lambda part: (part.start, part.end, part.kind, part.bottom_m))
        outcomes = np.where(reasons == RAIN, RAIN, np.where(reasons.astype(bool), UNUSABLE, QUIET)).astype(object)
        for part in detections:
            outcomes[(own.middle > part.start) & (own.middle < part.end) & (outcomes == QUIET)] = INSECTS
        return Findings(stretch_coverage(RecordOutcomes(own.start, own.end, outcomes, reasons), INSECTS), detections)

    def describe(self, coverage: Sequence[Coverage]) -> Details:
        rain_s = sum(covered.end - covered.start for covered in coverage if covered.outcome == RAIN)
        return {"observed_s": usable_seconds(coverage), "rain_s": round(rain_s, 1)}

    def write_outputs(self, results: Sequence[tuple[Window, Findings]], stem: Path) -> None:
        write_output_files(results, stem)


def _faults(heatmap: Heatmap) -> Array:
    instrument, reasons = heatmap.instrument, np.full(len(heatmap.start), None, object)
    depths = np.diff(instrument.edges)
    reasons[np.isfinite(heatmap.values) @ depths < MIN_MEASURED_M] = (
        f"less than {MIN_MEASURED_M:g} m of the column was measured"
    )
    reasons[heatmap.rain] = RAIN
    reasons[heatmap.end - heatmap.start > MAX_SCAN_S] = "scans over 5.5 minutes apart cannot resolve a take-off"
    if (depth := np.median(depths)) > MAX_ROW_M:
        reasons[:] = f"height bins of {depth:g} m cannot resolve layers: the limit is {MAX_ROW_M:g} m"
    elif instrument.fault:
        reasons[:] = instrument.fault
    return reasons
