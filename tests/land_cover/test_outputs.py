"""What a map and its optional layers hold, and where they are kept."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest

from echowatch.catalog.inputs.outdated import Scope
from echowatch.detectors.land_cover.detector import map_scene
from echowatch.detectors.land_cover.mapping import processing_for
from echowatch.detectors.land_cover.payload import Summary, stored_array
from echowatch.ingest.reading import Site
from echowatch.jobs import corrections
from echowatch.jobs.maps import tidy_maps
from echowatch.settings.config import load_config
from echowatch.settings.home import Home
from tests.land_cover import rasters, scenes
from tests.support.daemon import detect


def test_detect_maps_an_undated_geotiff_with_its_layers_and_spares_the_input(tmp_path):
    decibels = rasters.valley_db()
    decibels[:, :40, :60] = np.nan
    path = scenes.write(tmp_path, {"chip.tif": (content := rasters.radar(decibels))})
    (report,) = detect("land-cover", path, "--out", tmp_path, "--backscatter", "--probabilities")
    assert path.read_bytes() == content and not [*tmp_path.glob(".*")]
    codes, tags = rasters.read(tmp_path / "chip.map.tif")
    assert (tags["MODEL_NAME"], tags["STARTER_MODEL"], "ACQUIRED" in tags) == ("land-cover-compact", "yes", False)
    assert report["starter_model"] and report["chain"] == tags["CHAIN"]
    unseen = np.isnan(decibels[0])
    np.testing.assert_array_equal(codes == 0, unseen)
    assert 0 < (codes == 6).sum() == round(100 * report["hectares"]["unclassified"])

    probabilities, backscatter = (rasters.read(tmp_path / f"chip.{n}.tif")[0] for n in ("probabilities", "backscatter"))
    assert (np.isnan(probabilities) == unseen).all() and (np.isnan(backscatter) == unseen).all()
    np.testing.assert_allclose(probabilities.sum(axis=0)[~unseen], 1, atol=0.01)
    np.testing.assert_array_equal(
        probabilities.argmax(axis=0)[sure := probabilities.max(axis=0) > 0.51] + 1, codes[sure]
    )
    assert probabilities.max(axis=0)[codes == 6].max() <= 0.5
    means = (np.nanmean(10 ** (each / 10), axis=(1, 2)) for each in (backscatter, decibels))
    np.testing.assert_allclose(*means, rtol=0.03)


def test_replaced_and_forgotten_maps_are_set_aside_with_their_layers_and_come_back(new_bench, land_cover_engine):
    home = Home((bench := new_bench(land_cover_engine)).folder)
    home.config.write_text('[streams.land-cover]\nlayers = ["backscatter"]')
    bench._site = load_config(home).sites("land-cover")[""]
    bench.use(land_cover_engine)

    def kept(folder):
        tidy_maps(home, bench.catalog)
        return sorted(path.name for path in home.root.glob(f"{folder}/*/*"))

    bench.feed({f"in/{rasters.day_name(0)}": rasters.radar(rasters.valley_db(0))})
    assert len(first := kept("maps")) == 2 and first[0].endswith(".backscatter.tif")
    bench.feed({f"in/{rasters.day_name(0)}": rasters.radar(rasters.valley_db(1))})
    assert kept("old-maps") == first and len(second := kept("maps")) == 2
    (next(home.root.glob("maps/*")) / "mine.tif").touch()
    with corrections.correcting(home) as catalog:
        corrections.forget(catalog, Scope("land-cover"), [rasters.day_name(0)])
    assert [path.name for path in home.root.glob("maps/*/*")] == ["mine.tif"]
    with corrections.correcting(home) as catalog:
        corrections.bring_back(catalog, [])
    assert (kept("maps"), kept("old-maps")) == ([*second, "mine.tif"], first)


def test_overlapping_bursts_are_one_pass_and_their_overlap_counts_once(new_bench, land_cover_engine):
    bench, decibels = new_bench(land_cover_engine), rasters.valley_db()
    bench.feed(
        {
            "S1A_20250503T163000.tif": rasters.radar(decibels[..., :200]),
            "S1A_20250503T163003.tif": rasters.radar(decibels[..., 120:], east_m=1200),
        }
    )
    ((details,),) = bench.rows("SELECT details FROM coverage")
    assert len(json.loads(details)["maps"]) == 2
    assert sum(json.loads(details)["hectares"].values()) == pytest.approx(1024, rel=0.03)


@pytest.mark.parametrize(
    ("card", "flattens"),
    [({}, True), ({"recipe": "land-cover-compact"}, True), ({"recipe": "land-cover-hrnet"}, False)],
)
def test_an_older_model_is_flattened_unless_it_is_the_papers(land_cover_engine, card, flattens):
    assert processing_for(replace(land_cover_engine.bundle, card=card)).terrain_flattening is flattens


def test_an_older_payload_is_of_the_unflattened_chain(land_cover_engine, tmp_path):
    (observation,) = map_scene(
        scenes.write(tmp_path, {"a.tif": rasters.radar(rasters.valley_db())}), Site(), land_cover_engine
    )
    fields = json.loads(stored_array(observation.payload, "summary").tobytes())
    older = {name: value for name, value in fields.items() if name not in ("chain", "part", "model_name")}
    np.savez(payload := io.BytesIO(), summary=np.frombuffer(json.dumps(older).encode(), np.uint8))
    assert Summary.of(payload.getvalue()).chain == "sigma0" != fields["chain"]
