import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.picture import picture_echoes, read_picture
from echowatch.ingest.ionograms.sounding import FULL_CELL, to_grid
from echowatch.simulate.ionograms.pictures import Layout, draw_digisonde, draw_ips42, random_layout
from echowatch.simulate.ionograms.sounder import random_digisonde, random_ips42
from echowatch.simulate.ionograms.sweep import simulate_sweep
from tests.spread_f import files


def likeness(one, other):
    one, other = (cv2.blur(grid.astype(np.float32), (5, 5)).ravel() for grid in (one, other))
    return np.corrcoef(one, other)[0, 1]


@pytest.mark.parametrize("seed", range(25))
def test_echoes_and_axes_are_found_in_any_layout(seed):
    rng = np.random.default_rng(seed)
    sweep = simulate_sweep(rng, random_digisonde(rng), "range" if seed % 2 else None)
    echoes = picture_echoes(draw_digisonde(rng, sweep, random_layout(rng)))
    assert likeness(echoes.grid, to_grid(sweep.lit.astype(np.uint8) * 255)) > 0.75
    assert echoes.height_km[:2] == pytest.approx(sweep.sounder.heights[[0, -1]], abs=15)
    assert echoes.frequency_mhz[:2] == pytest.approx(sweep.sounder.frequencies[[0, -1]], abs=0.25)


@pytest.mark.parametrize("theme", ["white", "black", "black-in-white"])
def test_text_grid_legend_cursors_and_curves_are_not_echoes(theme):
    silent = replace(files.sweep(), lit=np.zeros_like(files.sweep().lit))
    page = draw_digisonde(np.random.default_rng(1), silent, Layout(theme=theme), "A title")
    assert picture_echoes(page).grid.sum() / FULL_CELL < 2


@pytest.mark.parametrize(
    "resave",
    [
        lambda image: files.saved(image, "JPEG", quality=85),
        lambda image: files.saved(image, "GIF"),
        lambda image: files.saved(image.convert("RGBA")),
        lambda image: files.saved(image.convert("L")),
        lambda image: files.saved(image.resize((2100, 1800), Image.Resampling.BICUBIC)),
        lambda image: files.saved(image.resize((490, 420), Image.Resampling.LANCZOS)),
        lambda image: files.saved(ImageOps.expand(ImageOps.expand(image, 2, "black"), 8, "white")),
        lambda image: files.saved(ImageOps.expand(image, 200, "white")),
        lambda image: files.saved(image.crop((162, 52, 639, 519))),
    ],
)
def test_a_resaved_picture_gives_the_same_echoes(resave):
    original = files.picture("S")
    assert likeness(read_picture(resave(Image.open(io.BytesIO(original)))).grid, read_picture(original).grid) > 0.9


def test_without_labels_the_axes_are_unknown():
    image = Image.open(io.BytesIO(files.picture("S"))).crop((155, 40, 650, 524))
    echoes = read_picture(files.saved(image))
    assert (echoes.height_km, echoes.frequency_mhz) == (None, None)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f,
        lambda f: 255 - f,
        lambda f: np.pad(f, 60, constant_values=255),
        lambda f: cv2.resize(f, (1152, 1024)),
    ],
)
def test_an_ips42_frame_has_its_fixed_axes_and_no_markings(change):
    rng = np.random.default_rng(0)
    frame = draw_ips42(rng, simulate_sweep(rng, random_ips42(rng), None))
    frame[37:63, :250:9] = frame[503] = 255
    echoes = picture_echoes(change(frame))
    assert (echoes.height_km.high, echoes.frequency_mhz.at(128 / 576)) == (800, pytest.approx(2))
    assert echoes.grid.any() and not echoes.grid[:10].any() and not echoes.grid[141:, :70].any()


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF"])
def test_a_cut_picture_is_refused(form):
    whole = files.saved(Image.open(io.BytesIO(files.picture("S"))), form)
    for length in (20, len(whole) // 2):
        with pytest.raises(BadInput, match="cut short"):
            read_picture(whole[:length])


def test_a_png_that_fails_its_checksum_is_refused():
    damaged = bytearray(files.picture("S"))
    damaged[-14] ^= 1
    with pytest.raises(BadInput, match="checksum"):
        read_picture(bytes(damaged))


@pytest.mark.parametrize(
    ("pattern", "height_km", "frequency_mhz"),
    [
        ("austin_didbase/*", (60, 700), (1, 20)),
        ("sao_luis_digisonde/*", (80, 1280), (2.3, 20)),
        ("gakona*/*", (90, 650), (1, 10)),
    ],
)
def test_real_axes_are_read(ionograms, pattern, height_km, frequency_mhz):
    for path in ionograms.glob(pattern):
        echoes = read_picture(path.read_bytes())
        assert echoes.height_km[:2] == pytest.approx(height_km, abs=6)
        assert echoes.frequency_mhz[:2] == pytest.approx(frequency_mhz, abs=0.1)
