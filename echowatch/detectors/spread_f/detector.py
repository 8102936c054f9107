"""From the soundings of one minute at one station to verdicts and detections."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echowatch.core.records import Coverage, Details, Detection, Findings, Window
from echowatch.core.times import iso
from echowatch.detectors.plot import save_quicklook
from echowatch.detectors.spread_f.outputs import SoundingVerdict, network_input, verdict_from
from echowatch.detectors.spread_f.quicklook import ClassifiedSounding, draw_sounding
from echowatch.engines.bundle import Array, Outputs
from echowatch.ingest.ionograms.sounding import GRID_SIZE, Axis, Echoes, ScaledValues, Sounding, decode

KIND = "spread-f"
# The commonest cadence. A sounding stands for this long, or until the next one.
HOLD_S = 900
EXTENT_QUANTILES = (0.02, 0.98)


class TimedSounding(NamedTuple):
    time: float
    sounding: Sounding
    scaled: Details


class SpreadFDetector:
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
        look = coverage[0]
        return {"verdict": look.outcome, "reason": look.reason, "score": look.score, **look.details}

    def write_outputs(self, judged: Sequence[tuple[Window, Findings]], stem: Path) -> None:
        for window, findings in judged[:1]:
            for chosen in choose_soundings(window)[:1]:
                first = ClassifiedSounding(
                    chosen.sounding.echoes, findings.coverage[0], next(iter(findings.detections), None)
                )
                when = iso(chosen.time) if window.observations[0].dated else "undated"
                save_quicklook(draw_sounding(first, f"{window.site}  {when}"), stem)


def choose_soundings(window: Window) -> list[TimedSounding]:
    """Within a minute raw files replace pictures; at one instant the larger file wins, then the larger payload."""
    records = [(o.start, decode(o.payload)) for o in sorted(window.observations, key=lambda o: o.payload)]
    soundings = [(time, record) for time, record in records if isinstance(record, Sounding)]
    scalings = [(time, record.values) for time, record in records if isinstance(record, ScaledValues)]
    raw = [(time, sounding) for time, sounding in soundings if sounding.form == "raw"]
    winners = dict(sorted(raw or soundings, key=lambda pair: pair[1].file_size))
    return [TimedSounding(time, winners[time], _nearest_scaling(time, scalings)) for time in sorted(winners)]


def _nearest_scaling(time: float, scalings: list[tuple[float, dict[str, float]]]) -> Details:
    return min(scalings, key=lambda pair: (abs(pair[0] - time), pair[0], -len(pair[1])))[1] if scalings else {}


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
    """Where all but the stray echoes lie along one axis."""
    running = np.cumsum(echoes_per_cell)
    first, last = np.searchsorted(running, np.multiply(EXTENT_QUANTILES, running[-1])).tolist()
    return axis.at(first / GRID_SIZE), axis.at((last + 1) / GRID_SIZE)
