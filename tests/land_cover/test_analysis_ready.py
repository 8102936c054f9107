"""Analysis-ready GeoTIFFs: every form of one image gives the same backscatter, or a refusal with its cause."""

import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
from rasterio.warp import transform_bounds

from echowatch.errors import BadInput
from echowatch.ingest.sar import names
from echowatch.ingest.sar.areas import areas_for
from echowatch.ingest.sar.grid import LON_LAT, Grid, centre_of, transformer
from echowatch.ingest.sar.inputs import open_input
from echowatch.ingest.sar.metadata import orbit_at
from echowatch.ingest.sar.radiometry import LOOKS
from echowatch.ingest.sar.safe import Product
from echowatch.ingest.sar.settings import Processing, TerrainSettings
from echowatch.simulate.sar.product import tiff
from tests.land_cover import scenes
from tests.support.daemon import detect, wait_for

CRS, BOUNDS = "EPSG:32633", (528_000, 6_483_000, 529_200, 6_484_200)
GRID = Grid(CRS, range(-648_420, -648_300), range(52_800, 52_920))
POWER = (np.random.default_rng(0).gamma(LOOKS, 1 / LOOKS, (2, 120, 120)) * [[[0.1]], [[0.02]]]).astype(np.float32)
DB, GAMMA, ANGLE = 10 * np.log10(POWER), POWER / np.cos(np.radians(39)), np.full((1, 120, 120), 38, np.float32)
HYP3 = "S1A_IW_20210304T163500_DVP_RTC10_G_{}ned_FD6A_{{}}.tif"
OPERA = "OPERA_L2_RTC-S1_T044-092701-IW2_20210304T163500Z_20240703T220516Z_S1A_30_v1.0_{}.tif"
NAMED = ("VV", "VH")


def image(values, names=(), **options):
    return tiff(np.asarray(values), BOUNDS, CRS, names, **options)


def pair(pattern, values, **options):
    return {pattern.format(name): image(plane, **options) for name, plane in zip(NAMED, values, strict=True)}


def read(folder, files):
    return scenes.backscatter(scenes.write(folder, files), GRID)


def opened(folder, files):
    with open_input(scenes.write(folder, files), TerrainSettings(), Processing()) as source:
        return source


FORMS = {
    "decibels": {"a.tif": image(DB, NAMED)},
    "power, VH first": {"a.TIFF": image(POWER[::-1], ("Sigma0_VH", "Sigma0_VV"))},
    "Earth Engine": {"a.tif": image([*DB.astype(float), *ANGLE], (*NAMED, "angle"))},
    "a ratio band": {"a.tif": image([*DB, DB[0] - DB[1]], ("vv", "vh", "vv/vh"))},
    "no names": {"S1_VV_VH.tif": image(DB[::-1])},
    "no names, and an angle": {"a.tif": image([*ANGLE, *POWER])},
    "scaled integers": {"a.tif": image((DB * 100).round().astype(np.int16), NAMED, scale=0.01)},
    "amplitude by tag": {"a.tif": image(POWER**0.5, NAMED, tags={"units": "linear amplitude"})},
    "gamma0 by band": {"a.tif": image(GAMMA, ("Gamma0_VV", "Gamma0_VH"))},
    "a pair": {name.lower(): content for name, content in pair("a_{}.tif", DB).items()},
    "a pair in two units": pair("{}_20210304.tif", [DB[0], POWER[1]]),
    "HyP3": pair(HYP3.format("gpu"), GAMMA),
    "HyP3 amplitude": pair(HYP3.format("gau"), GAMMA**0.5),
    "HyP3 sigma0 in dB": pair(HYP3.format("sdu"), DB),
    "OPERA": pair(OPERA, GAMMA),
    "OPERA by its burst": pair("T044-092701-IW2_{}.tif", GAMMA),
    "OPERA converted to dB": pair(OPERA, 10 * np.log10(GAMMA), tags={"UNITS": "linear backscatter intensity"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_level_grounds_sigma0(tmp_path, form):
    np.testing.assert_allclose(read(tmp_path, FORMS[form]), POWER, rtol=2e-3)


def test_a_zip_from_hyp3_is_read_in_place(tmp_path):
    others = {HYP3.format("gpu").format(each): image(ANGLE) for each in ("dem", "inc_map", "rgb", "area")}
    scenes.write(tmp_path / "in/product", FORMS["HyP3"] | others)
    packed = tmp_path / shutil.make_archive(tmp_path / "a", "zip", tmp_path / "in")
    np.testing.assert_allclose(scenes.backscatter(packed, GRID), POWER, rtol=2e-3)


@pytest.mark.parametrize(
    ("values", "fill", "nodata"),
    [
        (DB, np.nan, None),
        (DB, 0, 0),
        (DB, 0, None),
        (DB, -9999, None),
        (DB, -np.inf, None),
        (POWER, 0, None),
        (POWER, -3.4e38, None),
        (POWER, -32768, -32768),
        (POWER, 65535, None),
    ],
)
def test_fill_is_unseen_whether_or_not_it_is_declared(tmp_path, values, fill, nodata):
    outside = np.arange(120) < 80
    found = read(tmp_path, {"a.tif": image(np.where(outside, np.float32(fill), values), NAMED, nodata=nodata)})
    np.testing.assert_allclose(found, np.where(outside, np.nan, POWER), rtol=2e-3)


def test_water_that_noise_removal_took_to_zero_is_still_seen(tmp_path):
    calm = np.stack([POWER[0] / 10, (POWER[1] - 0.025).clip(-0.001, None) / 20])
    np.testing.assert_allclose(read(tmp_path, {"a.tif": image(calm, NAMED)}), calm, atol=1e-6)


@pytest.mark.parametrize(
    ("pattern", "word", "clear", "hidden"),
    [(OPERA, "mask", 0, 2), (HYP3.format("gpu"), "ls_map", 1, 5), ("a_{}.tif", "mask", 0, 0)],
)
def test_the_mask_beside_a_pair_hides_layover_and_shadow(tmp_path, pattern, word, clear, hidden):
    mask = np.tile(np.where(np.arange(120) < 30, hidden, clear).astype(np.uint8), (120, 1))
    files = {pattern.format(word): image(mask)} | pair(pattern, GAMMA)
    np.testing.assert_array_equal(np.isnan(read(tmp_path, files)[0]), mask != clear)
    assert ("is not used" in (opened(tmp_path, files).note or "")) == (hidden == clear)
    assert [each.path.name for each in names.group_files([*tmp_path.iterdir()], ())] == [pattern.format("VV")]


@pytest.mark.parametrize(
    ("crs", "side"), [(LON_LAT, 150), ("EPSG:3857", 120), ("EPSG:3035", 44), ("EPSG:32634", 500), ("south-up", 120)]
)
def test_a_field_lands_where_it_is_from_any_projection_and_pixel_size(tmp_path, crs, side):
    is_flipped, crs = crs == "south-up", CRS if crs == "south-up" else crs
    west, south, east, north = transform_bounds(CRS, crs, *BOUNDS)
    south, north = (north, south) if is_flipped else (south, north)
    share = (np.arange(side) + 0.5) / side
    x, y = transformer(crs, CRS).transform(*np.meshgrid(west + share * (east - west), north + share * (south - north)))
    field = 0.5 * np.exp(-((x - 528_405) ** 2 + (y - 6_483_895) ** 2) / 80**2)
    values = (field + np.array([[[0.1]], [[0.02]]])).astype(np.float32)
    found = read(tmp_path, {"a.tif": tiff(values, (west, south, east, north), crs, NAMED)})[0] - 0.1
    assert [np.average(axis, weights=found * (found > 0.01)) for axis in np.indices(found.shape)] == pytest.approx(
        [30, 40], abs=0.15
    )


def test_a_file_across_the_date_line_is_mapped_whole(tmp_path):
    path = scenes.write(tmp_path, {"a.tif": tiff(DB, (179.994, -16.506, 180.006, -16.494), names=NAMED)})
    with open_input(path, TerrainSettings(), Processing()) as source:
        grid = areas_for(source, {}, None)[0].grid(source)
    assert np.isfinite(scenes.backscatter(path, grid)[0]).sum() == pytest.approx(128.1 * 132.8, rel=0.02)


def test_speckle_is_filtered_unless_hyp3_has_done_it(tmp_path):
    for flag, most in (("n", 0.4), ("f", 1.01)):
        path = scenes.write(tmp_path, pair(HYP3.format("spu").replace("ned", f"{flag}ed"), POWER))
        vv = scenes.backscatter(path, GRID, processing=Processing())[0]
        assert most / 3 < vv.std() / POWER[0].std() < most and vv.mean() == pytest.approx(0.1, rel=0.02)


REFUSALS = {
    "a_VH.tif is not beside it": {"a_VV.tif": image(DB[0])},
    "it has one band": {"a.tif": image(DB[0])},
    "HH/HV, not VV/VH": {"a.tif": image(DB, ("HH", "HV"))},
    "2 VV and 2 VH bands": {"a.tif": image([*DB, *DB], ("VV_asc", "VH_asc", "VV_desc", "VH_desc"))},
    "none of its 3 bands": {"a.tif": image([*DB, DB[0]])},
    "one date's band": pair("a_{}.tif", [DB, DB - 6]),
    "too alike": {"a.tif": image([DB[0], DB[0].T])},
    "same values": pair("a_{}.tif", [DB[0], DB[0]]),
    "swapped": {"a.tif": image(DB[::-1], NAMED)},
    "named for VV": pair("a_{}.tif", DB, names=["VH"]),
    "amplitude or power": {"a.tif": image(POWER**0.5, NAMED)},
    "store the scale": {"a.tif": image((DB * 100).astype(np.int16), NAMED)},
    "not calibrated backscatter in dB or": {"a.tif": image((POWER**0.5 * 600).astype(np.uint16), NAMED)},
    "not calibrated backscatter in dB:": {"a_dB.tif": image(POWER, NAMED)},
    "beta0": {"a.tif": image(POWER, ("Beta0_VV", "Beta0_VH"))},
    "not geocoded": {"a.tif": tiff(DB, names=NAMED)},
    "the limits are 1 to 100 m": {"a.tif": tiff(DB, (15, 58, 16, 59), names=NAMED)},
    "do not fit": {"a.tif": tiff(DB, BOUNDS, names=NAMED)},
    "same pixels": {"a_VV.tif": image(DB[0]), "a_VH.tif": image(DB[1, :60])},
    "different times": {
        f"a_{p}.tif": image(DB[i], tags={"DATETIME": f"2021-03-0{i + 1}"}) for i, p in enumerate(NAMED)
    },
    "cut short": {"a.tif": image(DB, NAMED)[:50_000]},
    "not a readable GeoTIFF": {"a.tif": b"<VRTDataset/>"},
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_is_ambiguous_or_wrong_is_refused_with_the_cause(tmp_path, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, REFUSALS[cause])


@pytest.mark.parametrize(
    ("name", "tags", "time", "platform", "orbit"),
    [
        (OPERA, {}, "2021-03-04T16:35:00", "S1A", 44),
        ("S1B_IW_GRDH_1SDV_20200729T235959_20200730T000024_{}.tif", {}, "2020-07-29T23:59:59", "S1B", None),
        ("S1C_IW_GRDH_1SDV_20250304T163500_rtc/iw-{}.tiff", {}, "2025-03-04T16:35:00", "S1C", 175),
        ("lake_2021-03-04_{}.tif", {"TIFFTAG_DATETIME": "2024:01:01 00:00:00"}, "2021-03-04T00:00:00", "S1", None),
        (
            "a_{}.tif",
            {"datetime": "2021-03-04T17:35:00+01:00", "PLATFORM": "Sentinel-1D"},
            "2021-03-04T16:35:00",
            "S1D",
            175,
        ),
        ("a_20210304_{}.tif", {"TRACK_NUMBER": "9"}, "2021-03-04T00:00:00", "S1", 9),
        ("a_{}.tif", {"system-time_start": "1614875700000"}, "2021-03-04T16:35:00", "S1", 175),
        ("a_{}.tif", {"ACQUISITION_DATE": "03/04/2021"}, None, "S1", None),
        ("mean_20210101_20210331_{}.tif", {}, None, "S1", None),
        ("Spain_7370579_20219999_{}.tif", {}, None, "S1", None),
    ],
)
def test_the_time_and_orbit_come_from_tags_or_names(tmp_path, name, tags, time, platform, orbit):
    found = opened(tmp_path, pair(name, DB, tags=tags)).metadata
    start = time and datetime.fromisoformat(time).replace(tzinfo=UTC).timestamp()
    assert (found.start if found.dated else None, found.platform, found.relative_orbit) == (start, platform, orbit)


def test_guesses_are_noted(tmp_path):
    note = opened(tmp_path, {"a_20240101.tif": image(DB[::-1], tags={"datetime": "2021-03-04"})}).note
    assert "band 2, the stronger, is taken as VV" in note and "2021-03-04T00:00:00Z by its tags" in note


def test_the_time_of_day_gives_the_relative_orbit_of_every_real_product(sentinel1):
    products = [Product(path) for path in (*sentinel1.glob("*/*.SAFE"), *sentinel1.glob("*/*.zip"))]
    assert len(products) >= 10
    for each in products:
        orbit, start = orbit_at(each.start, *centre_of(each.corners))
        assert orbit == each.relative_orbit and start == pytest.approx(each.orbit_start, abs=60)


def test_detect_maps_a_folder_without_a_dem_or_dates_and_changes_no_input(tmp_path):
    by_products = {"a_VV.tif.xml": b"<x/>", "a.png": b"x", "a_inc_map.tif": image(ANGLE)}
    files = pair("a_{}.tif", DB) | {"b.tif": image(POWER, NAMED)} | by_products
    scenes.write(tmp_path, files)
    first, second = detect("land-cover", tmp_path, "--out", tmp_path)
    assert first["hectares"] == second["hectares"] and sum(first["hectares"].values()) == pytest.approx(144)
    assert all((tmp_path / name).read_bytes() == content for name, content in files.items())


def test_the_daemon_maps_a_pair_once_whichever_file_comes_first_and_again_when_one_changes(start_daemon):
    daemon = start_daemon(settings="rescan_seconds = 3600")
    inbox = daemon.home.inbox("land-cover")
    first, second = ([*pair(OPERA.replace("0304", day), GAMMA).items()] for day in ("0304", "0316"))
    scenes.write(inbox, dict([first[0], second[1]]))
    daemon.wait_for_inputs(done=0, rejected=2)
    scenes.write(inbox, dict([first[1], second[0]]))
    daemon.wait_for_inputs(done=2)
    maps = {*daemon.home.root.glob("maps/R044-N58E015/*.tif")}
    assert len(maps) == 2
    scenes.write(inbox, {OPERA.format("mask"): image(np.eye(120, dtype=np.uint8))})
    wait_for(lambda: {*daemon.home.root.glob("maps/*/*.tif")} - maps)
    daemon.wait_for_inputs(done=3)


def test_the_real_chips_are_read(sentinel1):
    for name, medians_db in (
        ("sen1floods11/Ghana_53713_S1Hand.tif", (-9.7, -16.6)),
        ("c2s_floods/awc00_vh.tif", (-9.2, -14.5)),
    ):
        with open_input(path := sentinel1 / "analysis_ready" / name, TerrainSettings(), Processing()) as source:
            grid = areas_for(source, {}, None)[0].grid(source)
        found = 10 * np.log10(np.nanmedian(scenes.backscatter(path, grid), axis=(1, 2)))
        assert found == pytest.approx(medians_db, abs=0.2)
