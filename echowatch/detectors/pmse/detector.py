"""Detecting PMSE in the records of one window."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echowatch.core.records import Coverage, Details, Detection, Findings, Window
from echowatch.detectors.detector import UNUSABLE
from echowatch.detectors.pmse import scene as scenes
from echowatch.detectors.pmse.layers import KIND, measure, without_specks
from echowatch.detectors.pmse.viewer import write_output_files
from echowatch.detectors.stretches import RecordOutcomes, stretch_coverage, stretches, usable_seconds
from echowatch.engines.bundle import Array, Outputs
from echowatch.ingest.eiscat.profiles import ProfileRecords
from echowatch.ingest.reading import Floats

QUIET, OUT_OF_SEASON = "quiet", "out-of-season"
# Month and day. The earliest onsets are in mid-May, and winter echoes begin in September.
SEASON = (510, 905)
OUT_OF_SEASON_REASON = "outside the PMSE season (10 May to 5 September), when a layer is not PMSE"


class PreparedRecords(NamedTuple):
    """A window's records, and the picture that the network was given."""

    records: ProfileRecords
    """Without those of the context."""
    reasons: Array
    """For each, why it is unusable, or None."""
    scene: scenes.GriddedRecords | None
    columns: Floats | None


class PmseDetector:
    """Finds polar mesospheric summer echoes in electron density profiles."""

    version = 1
    window_s = scenes.WINDOW_COLUMNS * scenes.COLUMN_S
    context_s = scenes.CONTEXT_COLUMNS * scenes.COLUMN_S
    kinds: tuple[str, ...] = (KIND,)
    outcomes: tuple[str, ...] = (KIND, QUIET, OUT_OF_SEASON, UNUSABLE)
    no_data_reason = "it holds no records"

    def prepare(self, window: Window) -> tuple[PreparedRecords, list[Array]]:
        records, column = scenes.window_records(window)
        reasons = scenes.faults(records)
        reasons[~reasons.astype(bool) & ~_in_season(records["start"])] = OUT_OF_SEASON_REASON
        own, usable = scenes.is_in_window(column), ~reasons.astype(bool)
        if not (own & usable).any():
            return PreparedRecords(records[own], reasons[own], None, None), []
        scene = scenes.grid_records(records[usable], column[usable])
        columns = scenes.to_columns(scene)
        planes = scenes.network_input(columns, scene.altitude_km)
        return PreparedRecords(records[own], reasons[own], scene, columns), [planes]

    def interpret(self, prepared: PreparedRecords, outputs: Sequence[Outputs]) -> Findings:
        records, reasons, scene, columns = prepared
        outcomes = np.where(reasons == OUT_OF_SEASON_REASON, OUT_OF_SEASON, UNUSABLE).astype(object)
        detections: list[Detection] = []
        if scene is not None and columns is not None:
            probability = outputs[0]["pmse"][0, : len(columns)] * np.isfinite(columns)
            mask = without_specks(probability, columns, scene.spacing_km).T[scene.column] & np.isfinite(
                scene.log_density
            )
            own, usable = np.flatnonzero(scene.is_own), ~reasons.astype(bool)
            outcomes[usable] = np.where(mask[own].any(axis=1), KIND, QUIET)
            classified = RecordOutcomes(
                records["start"][usable], records["end"][usable], outcomes[usable], reasons[usable]
            )
            for rows in (own[run] for run in stretches(classified) if classified.outcomes[run.start] == KIND):
                detections.append(measure(scene, rows, mask[rows], probability.T[scene.column[rows]]))
        return Findings(
            stretch_coverage(RecordOutcomes(records["start"], records["end"], outcomes, reasons), KIND), detections
        )

    def describe(self, coverage: Sequence[Coverage]) -> Details:
        details: Details = {"observed_s": usable_seconds(coverage)}
        if not details["observed_s"] and any(covered.outcome == OUT_OF_SEASON for covered in coverage):
            details["reason"] = OUT_OF_SEASON_REASON
        return details

    def write_outputs(self, results: Sequence[tuple[Window, Findings]], stem: Path) -> None:
        write_output_files(results, stem)


def _in_season(times: Floats) -> Array:
    days = times.astype("datetime64[s]").astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    month_and_day = 100 * (months.astype(int) % 12 + 1) + (days - months).astype(int) + 1
    return (month_and_day >= SEASON[0]) & (month_and_day <= SEASON[1])
