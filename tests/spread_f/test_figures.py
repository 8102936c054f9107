"""Pictures from plotting programs: colour scales, legends, unusual axes, panels, and plots of other things."""

import io
from functools import partial

import numpy as np
import pytest
from PIL import Image

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.pictures.picture import read_picture
from echowatch.ingest.ionograms.sounding import EXTRAORDINARY, ORDINARY, Sounding, encode
from tests.spread_f import files
from tests.spread_f.figures import (
    FO_F2,
    KM,
    MHZ,
    X_SHIFT,
    draw_dots,
    draw_power,
    figure,
    found_and_stray,
    label,
    logarithmic,
    on_true_cells,
    power_db,
    trace,
)


def read_traces(data):
    """Read a picture, and check that it gives the drawn axes and traces and nothing else."""
    echoes = read_picture(data)
    assert echoes.height_km[:2] == pytest.approx(KM[[0, -1]], abs=5)
    assert echoes.frequency_mhz[:2] == pytest.approx(MHZ[[0, -1]], abs=0.1)
    found, stray = found_and_stray(echoes)
    assert found > 0.95 and stray < 0.05
    return echoes


def remark(axes, colour):
    axes.text(13.5, 130, "Station 2021-03-04\nfoF2 = 7.0 MHz", color=colour, ha="right")


@pytest.mark.parametrize(
    ("colours", "bar", "noise_db"),
    [
        ("viridis", "right", 0),
        ("jet", "right", -100),
        ("hot", "bottom", 40),
        ("gray_r", "right", 0),
        ("PuBu", "right", 0),
    ],
)
def test_a_colour_bar_gives_the_power_above_the_noise(colours, bar, noise_db):
    echoes = read_traces(figure(partial(draw_power, colours=colours, bar=bar, noise_db=noise_db)))
    assert np.median(on_true_cells(echoes, echoes.amplitude_db)[trace()]) == 30


@pytest.mark.parametrize("colours", ["viridis", "jet", "turbo", "hot", "gnuplot2", "magma_r", "gray", "Blues"])
def test_a_common_colour_map_is_recognised_without_its_bar(colours):
    assert read_traces(figure(partial(draw_power, colours=colours, bar=None))).amplitude_db is None


def test_spread_across_all_frequencies_is_not_taken_for_noise():
    cloud = (KM > 250) & (KM < 720)
    echoes = read_picture(figure(lambda axes: axes.pcolormesh(MHZ, KM, power_db() + 25 * cloud[:, None]), label))
    lit = on_true_cells(echoes, echoes.grid > 0)
    assert lit[cloud].mean() > 0.85 and lit[KM < 200].mean() < 0.02


@pytest.mark.parametrize("draw", [draw_dots, draw_power])
@pytest.mark.parametrize(("per_mhz", "ticks"), [(1, (2, 3, 5, 7, 10)), (1, None), (1000, None)])
def test_logarithmic_axes_are_read(draw, per_mhz, ticks):
    echoes = read_traces(figure(partial(draw, per_mhz=per_mhz), partial(logarithmic, ticks=ticks)))
    assert echoes.frequency_mhz.logarithmic


def test_an_axis_in_kilohertz_is_read():
    assert not read_traces(figure(partial(draw_power, per_mhz=1000))).frequency_mhz.logarithmic


@pytest.mark.parametrize("style", ["classic", "ggplot", "dark_background", "seaborn-v0_8-whitegrid", "bmh"])
def test_a_legend_in_the_plot_is_not_echoes_and_names_the_modes(style):
    echoes = read_traces(figure(partial(draw_dots, colours=("royalblue", "red"), legend={}), style=style))
    modes = on_true_cells(echoes, echoes.polarisation)
    assert np.median(modes[trace()]) == ORDINARY and np.median(modes[trace(FO_F2 + X_SHIFT)]) == EXTRAORDINARY


@pytest.mark.parametrize(
    ("colours", "is_known"), [(("red", "green"), True), (("green", "red"), False), (("C0", "C1"), False)]
)
def test_without_a_legend_only_red_then_green_gives_the_modes(colours, is_known):
    assert (read_traces(figure(partial(draw_dots, colours=colours))).polarisation is not None) == is_known


@pytest.mark.parametrize(
    "steps",
    [
        (draw_dots, partial(remark, colour="red")),
        (partial(draw_dots, colours="kk"), partial(remark, colour="blue")),
        (partial(draw_dots, colours="kk", legend={}), partial(remark, colour="black")),
        (partial(draw_dots, colours="kk"), lambda axes: axes.grid(True, color="black", linestyle=":")),
        (partial(draw_dots, colours=("black", "grey")),),
        (
            partial(draw_power, colours="gray"),
            lambda axes: axes.legend(axes.plot([], [], "r"), ["Scaled trace"], loc=4),
        ),
        (draw_dots, lambda axes: axes.spines[["top", "right"]].set_visible(False)),
        (draw_power, partial(remark, colour="yellow"), lambda axes: axes.grid(True)),
        (partial(draw_power, colours="hot"), partial(remark, colour="white")),
        (draw_power, lambda axes: axes.legend(axes.plot([], [], "r"), ["Scaled trace"], loc="upper right")),
    ],
)
def test_what_is_drawn_over_a_plot_is_not_echoes(steps):
    read_traces(figure(*steps))


@pytest.mark.parametrize("draw", [partial(draw_dots, legend={}), draw_power])
@pytest.mark.parametrize(("scale", "form"), [(1, "JPEG"), (0.75, "PNG"), (2.5, "PNG")])
def test_rescaled_and_jpeg_copies_give_the_same_traces(draw, scale, form):
    image = Image.open(io.BytesIO(figure(draw))).convert("RGB")
    echoes = read_traces(files.saved(image.resize([round(side * scale) for side in image.size]), form))
    assert len(encode(Sounding("picture", echoes, 1))) < 10_000


def test_a_colour_bar_that_a_label_touches_is_not_part_of_the_plot():
    image = Image.open(io.BytesIO(figure(partial(draw_power, per_mhz=1000), size=(6, 6), dpi=72))).convert("RGB")
    assert read_traces(files.saved(image, "JPEG", quality=70)).amplitude_db is not None


def test_thick_grid_lines_in_a_large_picture_hide_no_echoes():
    read_traces(figure(draw_power, lambda axes: axes.grid(True, color="white", linewidth=2), dpi=400))


def test_an_array_that_is_numbered_by_row_and_column_has_no_axes():
    echoes = read_picture(figure(lambda axes: axes.imshow(power_db().repeat(2, 0), origin="lower", aspect="auto")))
    assert (echoes.height_km, echoes.frequency_mhz) == (None, None) and echoes.grid.any()


@pytest.mark.parametrize(
    ("extent", "titles", "reason"),
    [
        ((0, 24, 80, 800), ("", ""), "horizontal axis is time"),
        ((2, 12, 80, 800), ("Time (UT)", "Height (km)"), "horizontal axis is time"),
        ((1, 20, 80, 800), ("Local hour", "Range (km)"), "horizontal axis is time"),
        ((2, 30, 2000, 4000), ("Frequency (MHz)", "Group path (km)"), "oblique path"),
        ((5, 30, 40, 70), ("Longitude", "Latitude"), "vertical axis is latitude"),
        ((100, 800, 1, 20), ("", "Frequency (MHz)"), "vertical axis is frequency"),
        ((-200, 200, 80, 800), ("", ""), "not sounding frequencies"),
        ((1, 20, -1, 1), ("", ""), "not virtual heights"),
    ],
)
def test_other_axes_are_refused_with_the_reason(extent, titles, reason):
    def draw(axes):
        axes.imshow(power_db(), extent=extent, aspect="auto", origin="lower")
        axes.set(xlabel=titles[0], ylabel=titles[1])

    with pytest.raises(BadInput, match=reason):
        read_picture(figure(draw))


def test_an_axis_of_clock_times_is_refused():
    with pytest.raises(BadInput, match="horizontal axis is time"):
        read_picture(figure(lambda axes: axes.plot(["18:00", "20:00", "22:00", "00:00"], [250, 400, 330, 280])))


def test_a_sweep_from_0_to_24_megahertz_is_not_hours():
    echoes = read_picture(figure(draw_dots, lambda axes: axes.set_xlim(0, 24)))
    assert echoes.frequency_mhz[:2] == pytest.approx((0, 24), abs=0.1)


@pytest.mark.parametrize(("panels", "place"), [((1, 2), 0), ((1, 2), 1), ((2, 2), 2)])
def test_the_ionogram_is_taken_from_among_other_panels(panels, place):
    def draw(all_axes):
        for index, axes in enumerate(all_axes.flat):
            if index == place:
                draw_power(axes)
            else:
                axes.plot(np.arange(25), 300 + 80 * np.sin(np.arange(25)))
                axes.set(xlabel="Time (UT)", ylabel="Height (km)")

    read_traces(figure(draw, panels=panels, size=(12, 5 * panels[0])))


@pytest.mark.parametrize(("panels", "shared"), [((1, 2), {}), ((1, 3), {"sharey": True}), ((2, 1), {"sharex": True})])
def test_several_ionograms_are_refused(panels, shared):
    with pytest.raises(BadInput, match=f"{max(panels)} panels"):
        read_picture(figure(lambda each: [*map(draw_dots, each)], panels=panels, size=(12, 8), **shared))


@pytest.fixture
def assorted(ionograms):
    if not (folder := ionograms.parent / "more_ionograms/assorted").is_dir():
        pytest.skip("the assorted pictures are not here")
    return folder


@pytest.mark.parametrize("folder", ["not_ionograms", "chirpsounder_oblique"])
def test_real_plots_of_other_things_are_refused(assorted, folder):
    for path in (assorted / folder).iterdir():
        with pytest.raises(BadInput, match="a vertical ionogram: its"):
            read_picture(path.read_bytes())


@pytest.mark.parametrize(
    ("name", "height_km", "frequency_mhz", "has_modes", "has_amplitude"),
    [
        ("noaa_vipir/ftpfetch_output1.png", (0, 1427, False), (1.2, 22.47, True), True, True),
        ("noaa_vipir/GroundTruth_output2.png", (50, 1427, True), (1.2, 22.47, True), False, True),
        ("noaa_vipir/netCDF_output2.png", (0, 1427, False), (1.5, 4, False), False, True),
        ("pynasonde/ionogram_from_riq.png", (70, 1000, False), (1.5, 22, True), False, True),
        ("pynasonde/rsf_direction_ionogram_KR835.png", (80, 600, False), (1, 15, True), True, False),
    ],
)
def test_real_figures_are_read(assorted, name, height_km, frequency_mhz, has_modes, has_amplitude):
    echoes = read_picture((assorted / name).read_bytes())
    assert echoes.height_km[:2] == pytest.approx(height_km[:2], abs=3)
    assert echoes.frequency_mhz[:2] == pytest.approx(frequency_mhz[:2], rel=0.01)
    assert (echoes.height_km.logarithmic, echoes.frequency_mhz.logarithmic) == (height_km[2], frequency_mhz[2])
    assert (echoes.polarisation is not None, echoes.amplitude_db is not None) == (has_modes, has_amplitude)
    assert 0.01 < (echoes.grid > 0).mean() < 0.1
    assert (
        not has_modes or min(np.count_nonzero(echoes.polarisation == mode) for mode in (ORDINARY, EXTRAORDINARY)) > 500
    )
