"""Detecting spread-F in the soundings of one minute at one station."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from echowatch.core.records import Coverage, Details, Detection, Findings, Window
from echowatch.core.times import iso
from echowatch.detectors.plot import save_quicklook
from echowatch.detectors.spread_f.soundings import (
    SoundingVerdict,
    TimedSounding,
    choose_soundings,
    network_input,
    verdict_from,
)
from echowatch.detectors.spread_f.viewer import ClassifiedSounding, draw_sounding
from echowatch.engines.bundle import Array, Outputs
from echowatch.ingest.ionograms.sounding import GRID_SIZE, Axis, Echoes

KIND = "spread-f"
# A sounding represents this much time, which is the commonest cadence, or the time until the next one.
HOLD_S = 900
EXTENT_QUANTILES = (0.02, 0.98)


class SpreadFDetector:
    """Classifies each sounding as spread-F, normal or unsure."""

    version = 1
    # A minute, because a name may lack the seconds that the same sounding's raw file has.
    window_s = 60
    context_s = 0
    kinds: tuple[str, ...] = (KIND,)
    outcomes: tuple[str, ...] = (KIND, "normal", "unsure")
    no_data_reason = "it holds scaled values but no echoes"

    def prepare(self, window: Window) -> tuple[list[TimedSounding], list[Array]]:
        chosen = choose_soundings(window)
        return chosen, [network_input(each.sounding.echoes.grid) for each in chosen]

    def interpret(self, prepared: list[TimedSounding], outputs: Sequence[Outputs]) -> Findings:
        coverage, detections = [], []
        for (time, sounding, scaled), output in zip(prepared, outputs, strict=True):
            verdict = verdict_from(sounding.echoes.grid, output)
            details = {"form": sounding.form, **scaled}
            usable, detected = verdict.name != "unsure", verdict.name == KIND
            coverage.append(
                Coverage(time, time, verdict.name, usable, detected, HOLD_S, verdict.reason, verdict.score, details)
            )
            if detected:
                detections.append(_detection(time, verdict, sounding.echoes, scaled))
        return Findings(coverage, detections)

    def describe(self, coverage: Sequence[Coverage]) -> Details:
        if not coverage:
            return {"verdict": None}
        first = coverage[0]
        return {"verdict": first.outcome, "reason": first.reason, "score": first.score, **first.details}

    def write_outputs(self, results: Sequence[tuple[Window, Findings]], stem: Path) -> None:
        for window, findings in results[:1]:
            for chosen in choose_soundings(window)[:1]:
                spread = next(iter(findings.detections), None)
                first = ClassifiedSounding(chosen.sounding.echoes, findings.coverage[0], spread)
                when = iso(chosen.time) if window.observations[0].dated else "undated"
                save_quicklook(draw_sounding(first, f"{window.site}  {when}"), stem)


def _detection(time: float, verdict: SoundingVerdict, echoes: Echoes, scaled: Details) -> Detection:
    assert verdict.score is not None
    details = {"spread_type": verdict.spread_type, "spread_type_basis": "simulation only", **scaled}
    bottom_m = top_m = None
    if echoes.height_km:
        bottom_m, top_m = (1000.0 * round(km) for km in _extent(verdict.trace.sum(axis=1), echoes.height_km))
    if echoes.frequency_mhz:
        details["low_mhz"], details["high_mhz"] = (
            round(mhz, 2) for mhz in _extent(verdict.trace.sum(axis=0), echoes.frequency_mhz)
        )
    return Detection(KIND, time, time, verdict.score, bottom_m, top_m, details)


def _extent(echoes_per_cell: Array, axis: Axis) -> tuple[float, float]:
    """Return the range along one axis that holds all but the stray echoes."""
    running = np.cumsum(echoes_per_cell)
    first, last = np.searchsorted(running, np.multiply(EXTENT_QUANTILES, running[-1])).tolist()
    return axis.at(first / GRID_SIZE), axis.at((last + 1) / GRID_SIZE)
