"""Heights: vertical datums, voids, and the land that GLO-30 leaves out."""

import numpy as np
import pytest

from echowatch.errors import NotReady
from echowatch.ingest.sar import terrain as terrain_module
from echowatch.ingest.sar.dem_tiles import tile_name
from echowatch.ingest.sar.geometry import Geometry
from echowatch.ingest.sar.grid import Grid, outline
from echowatch.ingest.sar.safe import Product
from echowatch.ingest.sar.settings import Box, TerrainSettings
from echowatch.ingest.sar.terrain import Terrain
from echowatch.simulate.loopback import loopback_server
from echowatch.simulate.sar.copernicus_server import CopernicusServer
from echowatch.simulate.sar.product import GEOID_M, GROUND_M, Swath, tiff
from tests.land_cover import scenes

BOUNDS = (15.4, 58.45, 15.6, 58.55)
BLOCK = Grid.around("EPSG:32633", [15.47, 15.53], [58.49, 58.51])


def with_dem(folder, files):
    return scenes.terrain(folder).model_copy(update={"dem": scenes.write(folder / "own", files).parent})


def heights(folder, values, is_inland=False, **options):
    settings = with_dem(folder, {"dem.tif": tiff(np.asarray(values, np.float32), BOUNDS, **options)})
    return Terrain(settings).heights(BLOCK, *BLOCK.nodes(), is_inland)


@pytest.mark.parametrize(
    ("crs", "stored"),
    [
        ("EPSG:4326", GROUND_M),
        ("EPSG:4979", GROUND_M + GEOID_M),
        ("EPSG:4937", GROUND_M + GEOID_M),
        ("EPSG:4326+3855", GROUND_M),
        ("EPSG:4326+5773", GROUND_M),
        ("EPSG:4269+6360", GROUND_M / 0.3048006),
    ],
)
def test_heights_follow_the_declared_datum_and_unit(tmp_path, crs, stored):
    np.testing.assert_allclose(heights(tmp_path, np.full((9, 9), stored), crs=crs), GROUND_M, atol=0.01)


def test_an_ellipsoidal_dem_needs_no_geoid(tmp_path, monkeypatch):
    monkeypatch.setattr(terrain_module, "PROJ_FOLDERS", ())
    monkeypatch.delenv("PROJ_DATA", raising=False)
    path = scenes.write(tmp_path, scenes.zipped())
    dem = scenes.write(tmp_path, {"e.tif": tiff(np.full((9, 9), GROUND_M + GEOID_M, np.float32), BOUNDS, "EPSG:4979")})
    found, right = (
        scenes.backscatter(path, BLOCK, each) for each in (TerrainSettings(dem=dem), scenes.terrain(tmp_path))
    )
    np.testing.assert_allclose(found, right, atol=2e-3)


@pytest.mark.parametrize(("fill", "nodata"), [(-32768, -32768), (-9999, None), (np.nan, None)])
def test_a_void_with_a_low_shore_is_sea(tmp_path, fill, nodata):
    values = np.tile(np.arange(-200.0, 200), (400, 1))
    found = heights(tmp_path, np.where(values < 0, fill, values), nodata=nodata)
    assert (found[:, :150] == 0).all() and found[:, -1].min() > 50 and not np.isnan(found).any()


def test_voids_on_land_are_filled_if_small_and_never_taken_for_sea(tmp_path):
    values = np.full((400, 400), 700.0)
    values[198:204, 198:204] = np.nan
    np.testing.assert_allclose(heights(tmp_path, values), 700, atol=0.01)
    values[:, :200] = np.nan
    found = heights(tmp_path, values)
    assert np.isnan(found[:, :150]).all() and np.nanmin(found) == pytest.approx(700)


def test_a_void_with_no_shore_in_sight_is_sea_unless_the_product_says_land(tmp_path):
    values = np.full((9, 9), np.nan)
    assert (heights(tmp_path, values) == 0).all() and np.isnan(heights(tmp_path, values, is_inland=True)).all()


def test_only_newer_products_know_where_the_land_is(sentinel1):
    rome, greece = (
        Geometry(Product(next(sentinel1.glob(each))).xml("annotation", "vv"))
        for each in ("*rome/*.SAFE", "*/*6D00.zip")
    )
    assert rome.lowest_near(13.7, 42.0) > 200 and rome.lowest_near(12.3, 41.5) < 1
    assert greece.lowest_near(22.6, 38.7) == 0


@pytest.mark.parametrize(("place", "crs"), [((44, 40), "EPSG:32638"), ((15, 58), "EPSG:32633")])
def test_land_that_glo30_does_not_list_comes_from_glo90(tmp_path, place, crs):
    """Armenia is known to be left out, and the other place is land by the product's own heights."""
    swath = Swath(place[0] + 0.5, place[1] + 0.5, (560, 560))
    path = scenes.write(tmp_path, {"p.zip": scenes.acquisition(swath=swath).zipped(scenes.numbers())})
    grid = Grid.around(crs, [swath.longitude], [swath.latitude]).grown(50)
    own, coarse = with_dem(tmp_path, {"tileList.txt": tile_name(3, 51).encode()}), tile_name(*place, coarse=True)
    with pytest.raises(NotReady, match=f"copernicus-dem-90m.*{coarse}.tif.*land that GLO-30 leaves out"):
        scenes.backscatter(path, grid, own)
    tile = tiff(np.full((9, 9), GROUND_M, np.float32), (*place, place[0] + 1, place[1] + 1))
    given = scenes.backscatter(path, grid, with_dem(tmp_path, {f"{coarse}.tif": tile}))
    with loopback_server(CopernicusServer([(3, 51)], [place]).respond) as url:
        settings = TerrainSettings(fetch=True, cache=tmp_path, dem_url=f"{url}dem/", geoid_url=f"{url}geoid.tif")
        np.testing.assert_allclose(scenes.backscatter(path, grid, settings), given, atol=2e-3)
    assert np.isfinite(given).all() and [each.stem for each in tmp_path.glob("dem/Cop*")] == [coarse]


def test_armenia_is_not_sea_even_for_a_product_without_heights(tmp_path):
    block = Grid.around("EPSG:32638", [44.5], [40.2])
    terrain = Terrain(with_dem(tmp_path, {"tileList.txt": tile_name(3, 51).encode()}))
    assert np.isnan(terrain.heights(block, *block.nodes())).all()


def test_glo90s_tile_list_serves_too(tmp_path):
    terrain = Terrain(with_dem(tmp_path, {"tileList.txt": tile_name(15, 58, coarse=True).encode()}))
    assert np.isnan(terrain.heights(BLOCK, *BLOCK.nodes())).all()


@pytest.mark.parametrize("dem", ["dem_ellipsoidal.tif", "dem_with_void_sea"])
def test_the_faulty_dems_of_zeebrugge_place_it_as_glo30_does(sentinel1, tmp_path, dem):
    geoid = scenes.write(tmp_path, {"g.tif": tiff(np.full((18, 36), 44.3, np.float32), (-180, -90, 180, 90))})
    path = next(sentinel1.glob("derived_radar_geometry/*_20200606T*"))
    grid = Grid.around("EPSG:32631", *outline(Box(3.16, 51.30, 3.26, 51.36)))
    found, right = (
        np.log(scenes.backscatter(path, grid, TerrainSettings(dem=each, geoid=geoid))[0].clip(1e-3)).ravel()
        for each in (sentinel1.parent / "faults" / dem, sentinel1 / "openeo_belgium")
    )
    assert np.corrcoef(found, right)[0, 1] > 0.99
