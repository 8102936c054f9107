"""Scenes through the real daemon process."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from echowatch.errors import ConfigError
from echowatch.settings.config import load_config
from echowatch.settings.home import Home
from echowatch.simulate.sar.feed import BOX
from echowatch.simulate.sar.product import Swath
from tests.land_cover import scenes
from tests.support.daemon import wait_for

TERRAIN = 'rescan_seconds = 0.3\n[streams.land-cover.terrain]\ndem = "dem"\ngeoid = "geoid.tif"\n'


def has_file_open(process, folder):
    with suppress(FileNotFoundError, psutil.Error):
        descriptors = (Path(f"/proc/{child.pid}/fd") for child in psutil.Process(process.pid).children(recursive=True))
        return any(each.readlink().parent == folder for own in descriptors for each in own.iterdir())


def test_a_folder_copied_slowly_waits_for_its_files_and_its_dem_and_serves_two_areas(start_daemon, tmp_path):
    site = '[streams.land-cover.sites.{}]\nbbox = {}\nsources = [{{ type = "folder", path = "scenes" }}]\n'
    home = tmp_path / "home"
    (home / "scenes").mkdir(parents=True)
    daemon = start_daemon(
        settings=TERRAIN + site.format("WIDE", BOX) + site.format("NARROW", [15.49, 58.49, 15.5, 58.5])
    )
    files = scenes.acquisition().files(scenes.numbers())
    scenes.write(home / "scenes/p.SAFE", {"manifest.safe": files.pop("manifest.safe")})
    wait_for(lambda: "no VV measurement" in daemon.log())
    scenes.write(home / "scenes/p.SAFE", files)
    wait_for(lambda: "there is no DEM" in daemon.log())
    scenes.terrain(home)
    daemon.wait_for_inputs(done=1)
    assert sorted(path.parent.name for path in home.glob("maps/*/*.tif")) == ["NARROW", "WIDE"]


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_an_interrupted_scene_leaves_nothing_and_is_done_again(start_daemon, tmp_path, ending):
    home, scratch = tmp_path / "home", tmp_path / "scratch"
    scratch.mkdir()
    scenes.terrain(home)
    scene = scenes.acquisition(swath=Swath(15.5, 58.5, (2800, 2800)))
    scenes.write(home / "inbox/land-cover", {"p.zip": scene.zipped(np.tile(scenes.numbers(), (1, 5, 5)))})
    daemon = start_daemon(settings=TERRAIN, env={"TMPDIR": str(scratch)})
    wait_for(lambda: has_file_open(daemon.process, scratch))
    getattr(daemon, ending)()
    assert daemon.status()["inputs"] == {"pending": 1, "done": 0, "rejected": 0}
    assert not [*home.glob("maps/**/*"), *scratch.iterdir()] and "stay queued" not in daemon.log()
    start_daemon().wait_for_inputs(done=1)
    assert [path.suffix for path in home.glob("maps/R044-N58E01?/*")] == [".tif"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('[[streams.land-cover.sites.A.sources]]\ntype = "copernicus"', "give A a bbox"),
        ("[streams.land-cover.sites.A]\nbbox = [58, 15, 57, 16]", "west, south, east and north"),
        ("[streams.pmse.sites.A]\nbbox = [15, 58, 16, 59]", "takes no bbox"),
    ],
)
def test_mistaken_areas_are_explained(tmp_path, settings, cause):
    Home(tmp_path).config.write_text(settings)
    with pytest.raises(ConfigError, match=cause):
        load_config(Home(tmp_path))


def test_terrain_is_fetched_only_beside_a_polled_source(tmp_path):
    home, area = Home(tmp_path), f"[streams.land-cover.sites.A]\nbbox = {BOX}\n"
    for settings, fetches in (("", False), (area, False), (area + 'sources = [{ type = "copernicus" }]', True)):
        home.config.write_text(settings)
        terrain = load_config(home).sites("land-cover")[""].input.terrain
        assert terrain.fetch is fetches
    assert terrain.cache == home.root / "terrain"
