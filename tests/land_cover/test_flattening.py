"""Terrain flattening, layover and shadow, against the geometry of simulated slopes and the real scene of La Roche."""

import numpy as np
import pytest

from echowatch.ingest.sar.grid import Grid
from echowatch.ingest.sar.settings import Processing
from echowatch.simulate.sar.feed import SWATH
from echowatch.simulate.sar.product import GROUND_M, tiff
from tests.land_cover import la_roche, scenes

CRS = "EPSG:32633"
GRID = Grid.around(CRS, [SWATH.longitude], [SWATH.latitude]).grown(100)


def range_axis():
    """The unit vector along range in columns and rows, and the angle of incidence, from the simulator's geometry."""
    longitude, latitude, slant_m = SWATH.ground(np.array([280, 280]), np.array([270, 290]))
    step = np.diff(GRID.pixels_at(longitude, latitude), axis=0)[0]
    return step / np.hypot(*step), np.arcsin(np.diff(slant_m)[0] / (10 * np.hypot(*step)))


ALONG, INCIDENCE = range_axis()


def distance_m(grid, direction=ALONG):
    """From the middle of GRID, which is also that of any grid that is grown from it."""
    rows, columns = ((np.arange(side) - (side - 1) / 2) * 10 for side in grid.shape)
    return columns * direction[0] + rows[:, None] * direction[1]


@pytest.fixture
def gain_over(tmp_path):
    """Gives flattened over plain VV on a grid, for heights as a function of the distance in some direction."""
    path = scenes.write(tmp_path, {"p.zip": scenes.acquisition().zipped(np.full((2, 560, 560), 200, np.uint16))})

    def gain(profile, direction=ALONG, grid=GRID):
        wide = GRID.grown(250)
        (west, north), (east, south) = wide.transform @ (0, 0), wide.transform @ wide.shape[::-1]
        heights = (GROUND_M + profile(distance_m(wide, direction))).astype(np.float32)
        dem = scenes.write(tmp_path, {"hill.tif": tiff(heights, (west, south, east, north), CRS)})
        terrain = scenes.terrain(tmp_path).model_copy(update={"dem": dem})
        flattened, plain = (scenes.backscatter(path, grid, terrain, Processing(False, each)) for each in (True, False))
        assert np.isfinite(plain).all()
        return flattened[0] / plain[0]

    return gain


@pytest.mark.parametrize("degrees", [0, 20, -25])
def test_a_slope_is_corrected_by_the_area_that_it_shows_to_the_radar(gain_over, degrees):
    gain = gain_over(lambda distance: (distance * np.tan(np.radians(degrees))).clip(-600, 600))[80:-80, 80:-80]
    np.testing.assert_allclose(gain, np.tan(INCIDENCE - np.radians(degrees)) / np.tan(INCIDENCE), rtol=0.01)


def test_level_ground_and_a_slope_along_the_track_keep_their_values(gain_over):
    np.testing.assert_allclose(gain_over(lambda distance: 0 * distance + 300), 1, atol=1e-4)
    np.testing.assert_allclose(gain_over(lambda distance: 0.15 * distance, ALONG[::-1] * (1, -1)), 1, atol=0.005)


@pytest.mark.parametrize("faces_radar", [True, False])
def test_a_cliff_hides_level_ground_too_even_in_another_block(gain_over, faces_radar):
    """It is 400 m high and 100 m wide. Layover covers both its foot and its top, and shadow only its foot."""

    def cliff(distance):
        return 4 * (distance if faces_radar else 100 - distance).clip(0, 100)

    reach_m = 400 / np.tan(INCIDENCE) if faces_radar else 400 * np.tan(INCIDENCE)
    first, last = (100 - reach_m, reach_m) if faces_radar else (0, reach_m)
    hidden, distance = np.isnan(gain_over(cliff)), distance_m(GRID)
    assert hidden[(distance > first + 30) & (distance < last - 30)].all()
    assert not hidden[(distance < first - 50) | (distance > last + 50)].any()
    row, column = np.argwhere(np.abs(distance - (last - 90)) < 5)[100]
    assert np.isnan(gain_over(cliff, grid=GRID.part(range(row, row + 4), range(column, column + 4)))).all()


def test_slopes_at_la_roche_look_alike_whichever_way_they_face(sentinel1, land_cover_engine):
    _, plain_db = la_roche.steep_slopes(sentinel1, land_cover_engine, flattened=False)
    forest, flattened_db = la_roche.steep_slopes(sentinel1, land_cover_engine, flattened=True)
    assert plain_db[0] - plain_db[1] > 4.5 and abs(flattened_db[0] - flattened_db[1]) < 0.6
    assert abs(forest[0] - forest[1]) < 0.1
