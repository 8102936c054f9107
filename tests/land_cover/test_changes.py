"""Passes through the real worker and catalogue."""

import json
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.path import Path as Outline

from echowatch.ingest.reading import Site
from echowatch.ingest.sar.radiometry import ImageWindow
from echowatch.ingest.sar.safe import Product
from echowatch.ingest.sar.scene import open_scene
from echowatch.ingest.sar.settings import MapSettings
from echowatch.simulate.sar.feed import SWATH
from echowatch.simulate.sar.product import Swath, digital_numbers
from tests.land_cover import rasters, scenes


@pytest.fixture
def new_valley(new_bench, land_cover_engine, tmp_path):
    return lambda engine=land_cover_engine: new_bench(engine, site=scenes.valley_site(tmp_path))


def passes(*changed, shifts=()):
    return [scenes.zipped(index, bool(each), dict(shifts).get(index, 0)) for index, each in enumerate(changed)]


def fed(bench, products):
    for files in products:
        bench.feed(files)
    return bench


def test_a_change_needs_two_later_passes_and_keeps_its_id_whatever_the_order(new_valley):
    products = passes(0, 0, 1, 1, 1, 1)
    bench = fed(new_valley(), products[:4])
    assert bench.events() == []
    events = fed(bench, products[4:5]).events()
    assert fed(bench, products[5:]).events() == events
    by_change = {event["change"]: event for event in events}
    assert len(events) == 2 and all(event["provisional"] and event["start"][:10] == "2025-05-27" for event in events)
    for change, hectares, line, sample in (("new-water", 58, 160, 210), ("lost-forest", 64, 380, 170)):
        ring = np.array(by_change[change]["polygon"]["coordinates"][0])
        assert 0.6 * hectares < by_change[change]["hectares"] < 1.1 * hectares
        assert Outline(ring).contains_point(SWATH.ground(np.array(line), np.array(sample))[:2])
        assert np.sum(ring[:-1, 0] * ring[1:, 1] - ring[1:, 0] * ring[:-1, 1]) > 0  # anticlockwise, as GeoJSON asks
    assert fed(new_valley(), [products[index] for index in (4, 1, 5, 3, 1, 0, 2)]).contents() == bench.contents()


@pytest.mark.parametrize(
    ("changed", "shifts"),
    [
        ((0, 0, 0, 0, 0), {}),
        ((0, 0, 0, 0), {0: 3}),
        ((0, 0, 0, 0), {0: -3}),
        ((0, 0, 0, 0, 0), {1: 3}),
        ((0, 0, 0, 0, 0), {2: -3}),
        ((0, 0, 1, 1, 0), {}),
        ((0, 0, 0, 0, 0), {2: -3, 3: -3, 4: -3}),
    ],
)
def test_fresh_speckle_shifted_passes_or_a_passing_flood_raises_nothing(new_valley, changed, shifts):
    bench = fed(new_valley(), passes(*changed, shifts=shifts))
    assert bench.events() == [] and bench.rows("SELECT outcome FROM coverage") == [("mapped",)] * len(changed)


def test_one_earlier_pass_serves_but_not_one_of_another_orbit_or_model(new_valley, land_cover_engine):
    later = passes(0, 1, 1, 1)[1:]
    trained = replace(
        land_cover_engine.bundle, sha256="1" * 64, card=land_cover_engine.bundle.card | {"starter": False}
    )
    other_model = replace(land_cover_engine, bundle=trained)
    events = fed(new_valley(other_model), [scenes.zipped(0), *later]).events()
    assert [event["provisional"] for event in events] == [False, False]
    assert fed(new_valley(), [scenes.zipped(0, relative_orbit=117), *later]).events() == []
    bench = fed(new_valley(), [scenes.zipped(0)])
    bench.use(other_model)
    assert fed(bench, later).events() == []


def test_an_acquisition_processed_twice_counts_once_and_the_later_wins(new_valley):
    products = [scenes.zipped(0), scenes.zipped(0, changed=True, suffix="0FF0", processed_after_s=10**6)]
    bench = fed(new_valley(), products)
    ((details,),) = bench.rows("SELECT details FROM coverage")
    assert [name[-4:] for name in json.loads(details)["products"]] == ["0FF0"]
    assert (bench.folder / json.loads(details)["maps"][0]).is_file()
    assert fed(new_valley(), products[::-1]).contents() == bench.contents()


def test_two_slices_make_one_pass(new_valley):
    whole = json.loads(fed(new_valley(), [scenes.zipped(0)]).rows("SELECT details FROM coverage")[0][0])
    bench = new_valley()
    for half, lines in enumerate((slice(0, 280), slice(280, 560))):
        longitude, latitude, _ = SWATH.ground(np.array(lines.start + 140), np.array(280))
        scene = scenes.acquisition(swath=Swath(longitude, latitude, (280, 560)), start=scenes.FIRST + 25 * half)
        bench.feed({f"{half}.zip": scene.zipped(scenes.numbers()[:, lines])})
    ((details,),) = bench.rows("SELECT details FROM coverage")
    assert len(json.loads(details)["maps"]) == 2
    assert json.loads(details)["hectares"] == pytest.approx(whole["hectares"], abs=25)


def test_fresh_speckle_over_real_hills_and_woods_raises_nothing(new_bench, land_cover_engine, sentinel1, tmp_path):
    """The starter model changes its mind over tens of hectares here."""
    with open_scene(Product(next(sentinel1.glob("derived_radar_geometry/*_20200729T*")))) as scene:
        real = scene.backscatter(ImageWindow(range(15_350, 16_350), range(8_100, 9_100)), filtered=True)
    decibels = 10 * np.log10(np.maximum(real[:2], 1e-3))
    bench = new_bench(land_cover_engine, site=Site(input=MapSettings({}, scenes.terrain(tmp_path))))
    for index in range(6):
        numbers = digital_numbers(np.random.default_rng(index), decibels + 3 * (index == 1))
        bench.queue({f"{index}.zip": scenes.acquisition(index, swath=Swath(15.5, 58.5, (1000, 1000))).zipped(numbers)})
    bench.feed({})
    assert bench.events() == [] and bench.rows("SELECT outcome FROM coverage") == [("mapped",)] * 6


def test_maps_of_different_chains_are_never_compared(new_valley, land_cover_engine):
    card = land_cover_engine.bundle.card | {"terrain_flattening": False}
    bench = fed(new_valley(replace(land_cover_engine, bundle=replace(land_cover_engine.bundle, card=card))), passes(0))
    bench.use(land_cover_engine)
    assert fed(bench, passes(0, 1, 1, 1)[1:]).events() == []
    chains = bench.rows("SELECT json_extract(details, '$.chain') FROM coverage ORDER BY start")
    assert chains == [("sigma0",), *[("flattened",)] * 3]


@pytest.mark.parametrize(("first_tags", "changes"), [({}, ["new-water"]), ({"LONG_NAME": "gamma0"}, [])])
def test_geotiffs_raise_a_change_if_they_are_of_one_kind(new_bench, land_cover_engine, first_tags, changes):
    files = {
        rasters.day_name(n): rasters.radar(rasters.valley_db(n, n > 0), tags={} if n else first_tags) for n in range(4)
    }
    assert [event["change"] for event in fed(new_bench(land_cover_engine), [files]).events()] == changes


@pytest.mark.parametrize("is_flooded", [False, True])
def test_a_real_flood_set_into_a_real_dry_series_raises_new_water(new_bench, land_cover_engine, sentinel1, is_flooded):
    """Five months of the BioMassters place 0060c0a5, and flooded fields of the chip Spain_7370579."""
    folder, files = sentinel1 / "analysis_ready", {}
    flood = rasters.read(folder / "sen1floods11/Spain_7370579_S1Hand.tif")[0][:, 40:160, 380:500]
    for index, month in enumerate(("09", "10", "11", "00", "01")):
        decibels = rasters.read(folder / f"biomassters/0060c0a5_S1_{month}.tif")[0][:2]
        if is_flooded and index >= 2:
            decibels[:, 60:180, 120:240] = flood
        files[rasters.day_name(index)] = rasters.radar(decibels)
    events = fed(new_bench(land_cover_engine), [files]).events()
    water = [event for event in events if event["change"] == "new-water"]
    assert bool(water) == bool(events) == is_flooded and {event["start"][:10] for event in events} <= {"2025-05-27"}
    assert not is_flooded or 30 < sum(event["hectares"] for event in water) < 110
