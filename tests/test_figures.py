import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import netCDF4
import numpy as np
import pytest
from PIL import Image

from echowatch.core.records import Coverage
from echowatch.detectors import netcdf
from echowatch.detectors.plot import FRAME_KEY, TIME_HEIGHT_SIZE, TimeHeightPlot, new_figure, to_png
from echowatch.detectors.spread_f.drawing import ClassifiedSounding, draw_sounding, draw_soundings
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, Axis, Echoes

START = 1_625_184_000.0
HEIGHTS, IPS42_FREQUENCIES = Axis(0, 800), Axis(1, 22, logarithmic=True)


def sounding(frequencies, heights=HEIGHTS):
    """One with a single column of echoes, halfway along the frequency axis."""
    grid = np.zeros((GRID_SIZE, GRID_SIZE), np.uint8)
    grid[:, GRID_SIZE // 2] = FULL_CELL
    return ClassifiedSounding(Echoes(grid, heights, frequencies), Coverage(START, START, "normal", True, False), None)


def pixels(figure):
    return np.array(Image.open(io.BytesIO(to_png(figure))).convert("RGB"))


def tick_labels(axis):
    low, high = axis.get_view_interval()
    ticks = zip(axis.get_majorticklocs(), axis.get_ticklabels(), strict=True)
    return [label.get_text() for value, label in ticks if low <= value <= high]


def test_a_logarithmic_frequency_axis_has_ticks_below_5_mhz_and_the_echoes_lie_on_its_scale():
    figure = draw_sounding(sounding(IPS42_FREQUENCIES), "J3P")
    rgb, axes = pixels(figure), figure.axes[0]
    assert tick_labels(axes.xaxis) == ["1", "1.5", "2", "3", "4", "5", "7", "10", "15", "20"]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Frequency (MHz)", "Virtual height (km)")
    x, y = axes.transData.transform((IPS42_FREQUENCIES.at(0.503), 400)).astype(int)
    assert [bool(rgb[-y, column, 0] < 100) for column in (x - 6, x, x + 6)] == [False, True, False]


def test_soundings_side_by_side_keep_their_own_scales():
    figure = draw_soundings([sounding(IPS42_FREQUENCIES), sounding(Axis(2, 10)), sounding(None, None)], "J3P")
    logarithmic, linear, unknown = figure.axes
    assert (tick_labels(logarithmic.xaxis)[-1], tick_labels(linear.xaxis)[-1]) == ("20", "10")
    assert (tick_labels(unknown.xaxis), unknown.get_xlabel()) == ([], "Frequency (scale unknown)")


@pytest.mark.parametrize("user_settings", [{}, {"savefig.dpi": 300, "savefig.bbox": "tight", "timezone": "Asia/Tokyo"}])
def test_the_frame_in_a_picture_gives_the_time_and_height_of_each_cell(user_settings):
    start, values = START + np.array([0, 600, 1800, 3000]), np.zeros((4, 3))
    values[2, 1] = 1
    with matplotlib.rc_context(user_settings):
        figure, (axes,) = new_figure("A $ite$_", "", TIME_HEIGHT_SIZE)
        plot = TimeHeightPlot(axes, start, start + 600, np.array([100, 200, 500, 900]), (0, 1000))
        plot.show(values, cmap="bwr")
        picture = Image.open(io.BytesIO(to_png(figure)))
        assert "00:30" in tick_labels(axes.xaxis)
    frame = json.loads(picture.info[FRAME_KEY])
    rows, columns = np.nonzero((np.array(picture.convert("RGB")) == (255, 0, 0)).all(axis=2))
    across = (np.array([columns.min(), columns.max() + 1]) - frame["left"]) / frame["width"]
    down = (np.array([rows.min(), rows.max() + 1]) - frame["top"]) / frame["height"]
    assert np.interp(across, (0, 1), (frame["start"], frame["end"])) - START == pytest.approx([1800, 2400], abs=5)
    assert np.interp(down, (0, 1), (frame["top_m"], frame["bottom_m"])) == pytest.approx([500, 200], abs=3)


def test_several_threads_can_write_netcdf_at_once(tmp_path):
    def write(number):
        values = np.full((500, 40), number, float)
        values[0, 0] = np.nan
        variables = {"count": netcdf.quantity(values, "count", "1")}
        netcdf.write_netcdf(tmp_path / str(number), "Chillán", variables, {"number": number, "absent": None})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(40)))
    for number in range(40):
        with netCDF4.Dataset(tmp_path / f"{number}.nc") as file:
            assert (file.title, file.number, "absent" in file.ncattrs()) == ("Chillán", number, False)
            assert (file["count"][:].count(), file["count"][:].mean()) == (500 * 40 - 1, number)


def test_the_streams_and_pages_load_without_matplotlib_or_netcdf4():
    code = "import sys, echowatch.streams.registry, echowatch.web.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "echowatch.detectors.plot" in loaded and not {"matplotlib", "netCDF4"} & set(loaded)
