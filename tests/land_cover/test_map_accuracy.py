"""A finished map against a reference raster."""

import json

import numpy as np
import pytest

from echowatch.errors import BadInput, ConfigError
from tests.land_cover import rasters, scenes
from tests.training.support import run


def evaluated(folder, codes, reference, *options):
    paths = rasters.write_map(folder / "map.tif", codes), scenes.write(folder, {"truth.tif": reference})
    return json.loads(run("evaluate", "--map", paths[0], "--reference", paths[1], "--json", *options))


def halves():
    """The map has farmland and water, with strips that are unclassified and unseen. The truth has more water."""
    codes, is_water = np.full((400, 400), 2), np.zeros((400, 400), bool)
    codes[:, 300:], codes[:10], codes[10:30], is_water[:, 250:] = 5, 0, 6, True
    return codes, is_water


@pytest.mark.parametrize(
    ("land", "water", "options"),
    [(2, 5, ()), (211, 512, ()), (12, 41, ()), (40, 80, ()), (7, 1, ("--legend", "1=water, 7=Agriculture"))],
)
def test_every_legend_gives_the_known_matrix_and_areas(tmp_path, land, water, options):
    codes, is_water = halves()
    report = evaluated(
        tmp_path, codes, rasters.placed(np.int16(np.where(is_water, water, land))[::10, ::5].repeat(2, 0), 50), *options
    )
    pixels = np.array(report["confusion"]["pixels"])
    assert pixels[[1, 4]].tolist() == [[0, 92_500, 0, 0, 0, 5000], [0, 18_500, 0, 0, 37_000, 3000]]
    assert (report["compared_pixels"], report["labelled_but_unseen_pixels"]) == (156_000, 4000)
    assert report["pixel_accuracy"]["value"] == pytest.approx(129_500 / 156_000, abs=1e-4)
    found = report["classes"]["water"]
    assert (found["mapped_hectares"], found["hectares"]["value"], found["users_accuracy"]["value"]) == (370, 585, 1)
    assert found["producers_accuracy"]["value"] == pytest.approx(370 / 585, abs=1e-4)
    assert report["classes"]["forest"]["iou"]["value"] is None


def test_a_water_mask_scores_land_as_one_class(tmp_path):
    codes, is_water = halves()
    codes[200:, :100], mask = 3, np.int16(is_water)
    mask[390:] = -1
    report = evaluated(tmp_path, codes, rasters.placed(mask))
    assert report["confusion"]["pixels"] == [[90_000, 0, 5000], [18_000, 36_000, 3000]]
    text = run("evaluate", "--map", tmp_path / "map.tif", "--reference", tmp_path / "truth.tif")
    assert "by the legend water" in text and "estimated ha" in text and "4,000 labelled pixels" in text


def test_intervals_from_a_stratified_sample_of_points_hold_the_true_area(tmp_path):
    rng, (codes, is_water), held = np.random.default_rng(0), halves(), []
    for _ in range(20):
        is_labelled = rng.random(codes.shape) < np.where(codes == 2, 0.001, 0.004)
        sample = rasters.placed(np.uint8(np.where(is_water, 5, 2) * is_labelled), nodata=0)
        low, high = evaluated(tmp_path, codes, sample)["classes"]["water"]["hectares"]["interval_95"]
        held.append(low <= 585 <= high)
        assert high - low < 585
    assert sum(held) >= 17


def test_what_cannot_be_compared_is_refused_with_the_cause(tmp_path):
    codes, is_water = halves()
    for reference, cause in (
        (rasters.placed(np.uint8(np.where(is_water, 1, 7))), r"truth.tif \(1, 7\) do not show which legend"),
        (rasters.placed(np.int16(is_water), east_m=90_000), "has no labels"),
        (rasters.radar(np.zeros((2, 9, 9))), "one band of codes"),
        (b"II*", "truth.tif is not a readable GeoTIFF"),
    ):
        with pytest.raises(BadInput, match=cause):
            evaluated(tmp_path, codes, reference)
    with pytest.raises(ConfigError, match="The classes are urban"):
        evaluated(tmp_path, codes, rasters.placed(np.uint8(is_water)), "--legend", "1=sea")
    with pytest.raises(ConfigError, match="--map and --reference"):
        run("evaluate", "--map", tmp_path / "map.tif")
