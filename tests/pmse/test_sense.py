"""Input that could not have shown an echo is never called quiet."""

import struct

import numpy as np
import pytest

from echowatch.core.records import Observation
from echowatch.detectors.pmse.viewer import assemble
from echowatch.detectors.windows import all_findings, detect_observations
from echowatch.simulate.eiscat.files import guisdap_files, level3_file, madrigal_file, netcdf_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.streams.pmse import PMSE
from tests.pmse.runs import as_text, columns_of, madrigal_table, part_of, rows, run_of, sky, tar_gz

SKY = sky([Layer(10, 50, 87.5)], records=60)
RUN = run_of(SKY)
COLUMNS = columns_of(RUN)
NE, ALTITUDE, RECORD = COLUMNS["ne"], COLUMNS["gdalt"], COLUMNS["recno"]


def assert_finds_the_layer(found):
    (event,) = found.events
    assert (event.start, event.end) == pytest.approx(RUN.edges[[10, 50]], abs=60)
    assert event.details["mean_altitude_m"] == pytest.approx(1000 * ALTITUDE[SKY.pmse.T.ravel()].mean(), abs=300)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ne": NE / 1e6}, "cm⁻³"),
        ({"ne": NE / 1e4}, "too low"),
        ({"ne": np.log10(NE)}, "logarithms"),
        ({"ne": None, "nel": np.log10(NE) - 6}, "cm⁻³"),
        ({"ne": None, "nel": NE}, "too high"),
        ({"ne": NE * 1e6}, "too high"),
        *(({"ne": fill}, "zeros and fill values") for fill in (0.0, -32767.0, -999.0, 9.97e36, np.nan, np.inf)),
        ({"ne": None, "nel": 32767.0}, "zeros and fill values"),
        *(({"ne": constant}, "same value") for constant in (1e6, 1e10, -1e9, 32767.0)),
        ({"ne": np.tile(NE[:56], 60)}, "repeated"),
        ({"gdalt": ALTITUDE * 1000}, "too few gates"),
    ],
)
def test_values_without_physical_sense_are_unusable_and_say_why(judge, changes, cause):
    found = judge(madrigal_table(**columns_of(RUN, **changes)))
    assert (found.outcomes, found.events, found.observed_s) == ({"unusable"}, [], 0) and cause in found.reasons


@pytest.mark.parametrize(
    "write", [level3_file, netcdf_file, lambda run: tar_gz(guisdap_files(run)), lambda run: as_text(columns_of(run))]
)
def test_every_format_is_checked_record_by_record(judge, write):
    wrong = SKY.log_density - 6 * (np.arange(60) >= 4)
    found = judge(write(part_of(run_of(SKY._replace(log_density=wrong)), 0, 8)))
    assert found.observed_s == 4 * 60 and "cm⁻³" in found.reasons


@pytest.mark.parametrize("fill", [None, 0.0, -9999.0, 9999.0, np.nan])
def test_a_profile_that_stops_below_the_layer_is_not_quiet(judge, fill):
    is_cut = ALTITUDE > 85.6
    columns = rows(COLUMNS, ~is_cut) if fill is None else COLUMNS | {"ne": np.where(is_cut, fill, NE)}
    found = judge(madrigal_table(**columns))
    assert (found.outcomes, found.observed_s) == ({"unusable"}, 0)


def test_an_echo_in_a_short_profile_is_listed_but_none_of_its_time_counts(judge):
    found = judge(madrigal_table(**rows(COLUMNS, ALTITUDE > 83.5)))
    assert_finds_the_layer(found)
    assert found.observed_s == 0 and "not measured" in found.reasons


def test_a_gap_among_the_gates_is_not_measured_and_single_absent_gates_do_no_harm(judge):
    gapped = judge(madrigal_table(**rows(COLUMNS, np.abs(ALTITUDE - 87.5) > 2)))
    grid = assemble(gapped.results)
    assert "quiet" not in gapped.outcomes and np.isnan(grid.log_density[:, np.abs(grid.altitude_km - 87.5) < 1.4]).all()
    thinned = judge(madrigal_table(**rows(COLUMNS, np.random.default_rng(0).random(len(NE)) > 0.1)))
    assert_finds_the_layer(thinned)
    assert thinned.observed_s == 3600


def test_the_heights_of_a_few_long_profiles_are_searched_among_many_short_ones(judge):
    is_long = (RECORD >= 20) & (RECORD < 35)
    found = judge(madrigal_table(**rows(COLUMNS, is_long | (ALTITUDE < 85.6))))
    assert [(event.start, event.end) for event in found.events] == [tuple(RUN.edges[[20, 35]])]
    assert found.observed_s == 15 * 60


def test_a_grid_that_shifts_within_a_file_changes_no_measure(judge):
    (clean,) = judge(madrigal_file(RUN)).events
    shifted = judge(madrigal_table(**COLUMNS | {"gdalt": ALTITUDE + 0.17 * (RECORD >= 30)}))
    assert_finds_the_layer(shifted)
    for name in ("mean_density_m3", "peak_density_m3", "thickness_m"):
        assert shifted.events[0].details[name] == pytest.approx(clean.details[name], rel=0.03)


def test_observations_in_the_first_stored_layout_give_the_same_results(judge, pmse_engine):
    times = [("start", "<f8"), ("end", "<f8"), ("analysed", "<f8"), ("fitted", "?"), ("resolution_km", "<f4")]
    old = np.zeros(60, [*times, ("altitude_km", "<f4", 56), ("log_density", "<f4", 56)])
    old["start"], old["end"], old["fitted"], old["resolution_km"] = RUN.edges[:-1], RUN.edges[1:], True, 20 / 55
    old["altitude_km"], old["log_density"] = SKY.altitude_km, SKY.log_density.T
    stored = Observation("TRO-VHF", *RUN.edges[[0, -1]], struct.pack("<H", 56) + old.tobytes())
    coverage, found = all_findings(detect_observations(PMSE.detector, pmse_engine, [stored]))
    expected = all_findings(judge(madrigal_file(RUN)).results)
    assert coverage == expected.coverage and [each.mask for each in found] == [
        each.mask for each in expected.detections
    ]
