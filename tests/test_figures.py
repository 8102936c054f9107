import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import matplotlib
import netCDF4
import numpy as np
import pytest
from PIL import Image

from echowatch.api.quicklooks import SpanRenderer
from echowatch.catalog.connection import open_read_only
from echowatch.catalog.queries import event_list
from echowatch.catalog.queries.selection import select
from echowatch.core.records import Coverage
from echowatch.core.sun import SUN_EVENTS
from echowatch.detectors import netcdf
from echowatch.detectors.plot import FRAME_KEY, TIME_HEIGHT_SIZE, TimeHeightPlot, new_figure, to_png
from echowatch.detectors.spread_f.drawing import ClassifiedSounding, draw_sounding, draw_soundings
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, Axis, Echoes
from echowatch.streams.registry import STREAMS
from tests.land_cover import scenes

pytest_plugins = ["tests.support.observatory"]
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


def labels_in(renderer, span):
    return sorted(
        {text.get_text() for axes in renderer.stream.viewer.draw(span).axes for text in axes.texts} - {*SUN_EVENTS}
    )


@pytest.mark.parametrize("stream", ["pmse", "insects"])
def test_outlines_carry_the_ids_of_the_event_and_its_neighbours_but_only_its_own_mask_is_exported(home, stream):
    with open_read_only(home / "catalog.db") as db:
        renderer = SpanRenderer(db, STREAMS[stream], home)
        events = list(event_list.events(db, select(stream=stream)))
        span = renderer.event(events[0])
        assert labels_in(renderer, span) == sorted(str(event["id"]) for event in events) and len(events) == 2
        assert labels_in(renderer, replace(span, show_events=False)) == []
        masks = [renderer.stream.viewer.variables(each)["mask"].values for each in (span, replace(span, neighbours={}))]
        assert np.array_equal(*masks)


def test_each_land_cover_change_has_a_large_before_and_after_and_the_wider_view_is_of_the_same_change(
    new_bench, land_cover_engine, tmp_path
):
    bench = new_bench(land_cover_engine, site=scenes.valley_site(tmp_path))
    for index in range(4):
        bench.feed(scenes.zipped(index, index > 0, 0))
    events = {event["change"]: event for event in bench.events()}
    with bench.catalog.read() as db:
        renderer = SpanRenderer(db, bench.stream, tmp_path)
        for change, name in (("new-water", "New water"), ("lost-forest", "Lost forest")):
            close = renderer.event(event := events[change])
            wide = renderer.span(close.site, close.start - 3600, close.start + 3600, event)
            for span, shown in ((close, [event]), (wide, events.values())):
                figure = bench.stream.viewer.draw(span)
                large = [axes.get_title() for axes in figure.axes if max(axes.bbox.size) > 500]
                assert large == [f"Before: {event['previous_pass'][:10]}", f"After: {event['start'][:10]}"]
                assert figure.texts[0].get_text().startswith(name)
                assert labels_in(renderer, span) == sorted(str(each["id"]) for each in shown)
