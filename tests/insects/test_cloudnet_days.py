"""The real Cloudnet days in insects/cloudnet and insects/cloudnet_other."""

import netCDF4
import numpy as np
import pytest

from echowatch.detectors.insects.instances import LAYER
from echowatch.ingest.insects.reader import read_matrix
from echowatch.ingest.insects.scans import decode
from echowatch.training.insects.cloudnet_scores import cloudnet_scores
from echowatch.training.insects.scores import detect_file


def test_the_listed_features_of_the_real_days_are_found_as_the_card_says(insects, insect_engine):
    days = cloudnet_scores(insect_engine, insects / "cloudnet")
    found, missed = ([name for day in days.values() for name in day[key]] for key in ("found", "missed"))
    assert len(found) == 11 and not missed
    assert sum(day["unlisted_layers_in_all"] for day in days.values()) <= 1
    assert not any(days[f"201907{day}_bucharest_classification.nc"]["unlisted_layers_in_all"] for day in (23, 25))
    assert days == insect_engine.bundle.card["scores"]["real_cloudnet_development"]


def test_cloud_on_a_mountain_is_no_layer(insects, insect_engine):
    found = detect_file(insect_engine, insects / "cloudnet_other/20200706_schneefernerhaus_classification.nc")
    assert LAYER not in [outline.kind for outline in found.outlines]


def test_a_summer_day_is_saturated(insects, insect_engine):
    coverage = detect_file(insect_engine, insects / "cloudnet/20190727_bucharest_classification.nc").coverage
    by_day = [each for each in coverage if 8 * 3600 < each.start % 86_400 < 18 * 3600]
    assert by_day and {each.outcome for each in by_day} <= {"saturated", "rain"}


@pytest.mark.parametrize("name", ["20001017_chilbolton_categorize.nc", "cabauw_truncated_categorize.nc"])
def test_categorize_files_old_and_new(insects, insect_engine, name):
    observations = read_matrix(path := insects / "cloudnet_other" / name)
    (scans,) = decode(observations)
    assert scans.instrument.reflectivity and not observations[0].note
    with netCDF4.Dataset(path) as file:
        levels = file["model_height"][:] - file["altitude"][...]
        expected = [np.interp(scans.instrument.heights, levels, file[each][0]) for each in ("temperature", "uwind")]
    np.testing.assert_allclose(scans.weather[0, :2], np.add(expected, [[-273.15], [0]]), atol=0.1)
    assert not detect_file(insect_engine, path).outlines
