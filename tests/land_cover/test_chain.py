"""The six steps, against ESA's own answers, sarsen's, and simulated truth."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import rasterio

from echowatch.errors import BadInput, NotReady
from echowatch.ingest.sar import xml_values
from echowatch.ingest.sar.geocoding import geocode, image_positions, place
from echowatch.ingest.sar.geometry import Geometry, embedded_orbit, orbit_from
from echowatch.ingest.sar.grid import LON_LAT, Grid, transformer
from echowatch.ingest.sar.radiometry import LOOKS, ImageWindow, Radiometry, lee_filter
from echowatch.ingest.sar.safe import Product
from echowatch.ingest.sar.scene import open_scene
from echowatch.ingest.sar.settings import TerrainSettings
from echowatch.ingest.sar.terrain import Terrain
from echowatch.simulate.loopback import loopback_server
from echowatch.simulate.sar.copernicus_server import CopernicusServer
from echowatch.simulate.sar.product import GROUND_M, Swath, tiff
from tests.land_cover import scenes

REFERENCE = Grid("EPSG:32631", range(-556500, -555988), range(68100, 68612))


def real_product(sentinel1, day):
    return Product(next(sentinel1.glob(f"derived_radar_geometry/*_{day}T*")))


def centres(grid):
    columns, rows = np.meshgrid(np.arange(len(grid.columns)) + 0.5, np.arange(len(grid.rows)) + 0.5)
    return transformer(grid.crs, LON_LAT).transform(*grid.transform @ (columns, rows))


def test_every_annotation_agrees_with_esas_geolocation_grid(sentinel1):
    paths = [*sentinel1.glob("*/*.SAFE"), *sentinel1.glob("*/*.zip")]
    assert len(paths) >= 10
    for path in paths:
        geometry = Geometry(Product(path).xml("annotation", "hh" if "1SDH" in path.name else "vv"))
        points = geometry.tie_points
        found = geometry.locate(points["longitude"], points["latitude"], points["height"])
        np.testing.assert_allclose(found, (points["line"], points["pixel"]), atol=0.1, rtol=0, err_msg=path.name)


def test_terrain_correction_agrees_with_sarsen(sentinel1):
    """Its pixels are nearest neighbours, so each must be one that lies within 0.6 pixel of our position."""
    product = real_product(sentinel1, "20200729")
    with rasterio.open(sentinel1 / "reference_sarsen/laroche_dem_ellipsoidal_utm31_10m.tif") as dem:
        heights = dem.read(1).astype(np.float32)
    with rasterio.open(sentinel1 / "reference_sarsen/laroche_vv_gtc.tif") as reference:
        beta = reference.read(1)[::-1]
    nodes = REFERENCE.nodes()
    placement = place(Geometry(product.xml("annotation", "vv")), *nodes, np.zeros_like(nodes[0]), heights)
    samples, lines = image_positions(REFERENCE, placement, heights, placement.reach)
    with rasterio.open(product.measurement("vv")) as image:
        numbers = image.read(1, window=tuple((axis.start, axis.stop) for axis in placement.reach))
    theirs = np.sqrt(beta) * xml_values.number(product.xml("calibration", "vv"), ".//betaNought")
    offsets = [(down, right) for down in (-0.6, 0, 0.6) for right in (-0.6, 0, 0.6)]
    near = [numbers[np.rint(lines + down).astype(int), np.rint(samples + right).astype(int)] for down, right in offsets]
    assert (np.abs(near - theirs) < 0.5).any(axis=0).mean() > 0.9999


def test_the_nodes_stand_for_every_pixel_even_in_mountains(sentinel1):
    geometry = Geometry(real_product(sentinel1, "20200729").xml("annotation", "vv"))
    block, nodes = REFERENCE.grown(37), REFERENCE.grown(37).nodes()
    heights = np.random.default_rng(0).uniform(0, 4000, block.shape).astype(np.float32)
    placement = place(geometry, *nodes, np.full_like(nodes[0], 47), heights)
    found = image_positions(block, placement, heights, ImageWindow(range(1), range(1)))
    np.testing.assert_allclose(found[::-1], geometry.locate(*centres(block), heights + 47.0), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("day", "patch", "count", "means_db"),
    [
        ("20200606", ImageWindow(range(2400, 4000), range(1400, 3300)), 1_733_732, (-6.92, -16.42)),
        ("20200729", ImageWindow(range(15000, 16700), range(7800, 9400)), 1_614_477, (-9.20, -15.63)),
    ],
)
def test_denoised_sigma0_has_the_known_mean(sentinel1, day, patch, count, means_db):
    with open_scene(real_product(sentinel1, day)) as scene:
        *planes, valid = scene.backscatter(patch, filtered=False)
    assert valid.sum() == count
    assert [10 * np.log10(plane[valid].mean()) for plane in planes] == pytest.approx(means_db, abs=0.01)


def test_noise_tables_of_every_age_are_read_and_held_beyond_their_ends(sentinel1):
    for age, processor in (("ipf290", 3.9), ("legacy", 2.7)):
        calibration, noise = (
            ElementTree.parse(sentinel1 / f"trimmed_luts/{kind}_{age}.xml").getroot()
            for kind in ("calibration", "noise")
        )
        for vector in noise.iterfind(".//noiseAzimuthVector"):
            vector.find("line").text, vector.find("noiseAzimuthLut").text = "5", "1.1"
        tables = Radiometry(calibration, noise, processor, is_denoised=False)
        _, floor = tables.calibrate(np.ones((9, 9), np.uint16), ImageWindow(range(49_000, 49_009), range(9)))
        assert (10 * np.log10(floor) > -32).all() and (10 * np.log10(floor) < -18).all()


def test_an_orbit_file_agrees_with_the_embedded_orbit_and_must_suit_the_scene(sentinel1):
    folder = sentinel1 / "orbit_azores"
    annotation = ElementTree.parse(next(folder.glob("*.xml"))).getroot()
    start = xml_values.seconds(annotation.findtext(".//productFirstLineUtcTime"))
    restituted, seconds = orbit_from(folder, "S1A", start, start + 25), np.arange(25.0)
    assert "RESORB" in restituted.source
    embedded = embedded_orbit(annotation, start, start + 25)
    np.testing.assert_allclose(restituted.state(seconds)[0], embedded.state(seconds)[0], atol=0.05, rtol=0)
    assert orbit_from(folder, "S1C", start, start + 25) is orbit_from(folder, "S1A", start + 9000, start + 9025) is None
    with pytest.raises(BadInput, match="does not cover"):
        orbit_from(folder / restituted.source, "S1A", start + 9000, start + 9025)
    with pytest.raises(BadInput, match="for Sentinel-1A"):
        orbit_from(folder / restituted.source, "S1C", start, start + 25)


def test_the_speckle_filter_keeps_means_and_points_and_ignores_no_data():
    power = np.random.default_rng(0).gamma(LOOKS, 0.1 / LOOKS, (200, 200)).astype(np.float32)
    power[50, 50], power[:, 150:] = 30, 0
    filtered = lee_filter(power, power > 0)
    assert filtered[50, 50] > 28 and filtered[80:, :150].std() < power[80:, :150].std() / 3
    assert filtered[80:, 149].mean() == pytest.approx(0.1, rel=0.1)
    assert filtered[80:, :150].mean() == pytest.approx(power[80:, :150].mean(), rel=0.01)


@pytest.mark.parametrize(("processor", "masked"), [(2.7, True), (2.9, False)])
def test_only_old_products_lose_their_faint_borders(tmp_path, processor, masked):
    numbers = scenes.numbers()
    numbers[:, :, :40], numbers[0, 300, 100] = 12, 9
    with open_scene(
        Product(scenes.write(tmp_path, {"p.zip": scenes.acquisition(processor=processor).zipped(numbers)}))
    ) as scene:
        valid = scene.backscatter(scene.image, filtered=True).valid
    assert (valid == (np.arange(560) >= 40)).all() if masked else valid is None


@pytest.mark.parametrize("position", [(15.5, 58.5), (-70.3, -33.5), (179.995, -16.5)])
def test_a_bright_point_lands_where_it_is_with_terrain_fetched_once(tmp_path, position):
    swath, numbers = Swath(*position, (200, 200)), np.full((2, 200, 200), 50, np.uint16)
    numbers[:, 119:122, 59:62] = 5000
    path = scenes.write(tmp_path, {"p.zip": scenes.acquisition(swath=swath).zipped(numbers)})
    longitude, latitude, _ = swath.ground(np.array([120]), np.array([60]))
    grid = Grid.around(
        {15.5: "EPSG:32633", -70.3: "EPSG:32719"}.get(position[0], "EPSG:32760"), longitude, latitude
    ).grown(150)
    server = CopernicusServer([(15, 58), (-71, -34), (179, -17), (-180, -17)])
    with loopback_server(server.respond) as url, open_scene(Product(path)) as scene:
        settings = TerrainSettings(fetch=True, cache=tmp_path, dem_url=f"{url}dem/", geoid_url=f"{url}geoid.tif")
        first = geocode(scene, Terrain(settings), grid, grid, filtered=False)
    with open_scene(Product(path)) as scene:
        np.testing.assert_array_equal(geocode(scene, Terrain(settings), grid, grid, filtered=False).vv, first.vv)
    moments = cv2.moments(first.vv * (first.vv > 1))
    found = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    np.testing.assert_allclose(found, grid.pixels_at(longitude, latitude)[0], atol=0.1)
    assert first.valid.sum() == pytest.approx(199**2, rel=0.02)


def test_a_missing_tile_is_sea_only_if_the_tile_list_says_so(tmp_path):
    name = "Copernicus_DSM_COG_10_N58_00_E015_00_DEM"
    geoid = scenes.terrain(tmp_path).geoid
    tile = scenes.write(tmp_path, {f"tiles/{name}.tif": tiff(np.full((9, 9), GROUND_M, np.float32), (15, 58, 16, 59))})
    block = Grid.around("EPSG:32633", [15.98, 16.02], [58.5, 58.51])

    def heights():
        return Terrain(TerrainSettings(dem=tile.parent, geoid=geoid)).heights(block, *block.nodes())[0, [0, -1]]

    np.testing.assert_allclose(heights(), [GROUND_M, np.nan])
    tile.with_name("tileList.txt").write_text(f"{name}\r\n")
    np.testing.assert_allclose(heights(), [GROUND_M, 0])
    with pytest.raises(NotReady, match="not a geoid"):
        Terrain(TerrainSettings(dem=tile, geoid=tile)).undulation(*block.nodes())


@pytest.mark.parametrize("packed", [False, True])
def test_a_product_with_the_short_names_of_aws_is_read_alike(tmp_path, packed):
    files = scenes.acquisition().files(scenes.numbers())
    short = {name.replace("s1-iw-grd-", "iw-").replace("-001.", "."): content for name, content in files.items()}
    assert {"measurement/iw-vv.tiff", "annotation/calibration/noise-iw-vh.xml"} < short.keys()
    usual, path = (scenes.write(tmp_path / name, each).parent for name, each in (("usual", files), ("short", short)))
    path = Path(shutil.make_archive(path, "zip", path)) if packed else path
    with open_scene(Product(usual)) as first, open_scene(Product(path)) as second:
        np.testing.assert_array_equal(*(each.backscatter(each.image, False)[:2] for each in (first, second)))
