"""What the fault tests share: small inputs for all four streams, and a clock that only the daemon sees."""

import os
import time
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from echowatch.catalog.connection import open_read_only
from echowatch.core.times import DAY_S
from echowatch.simulate.eiscat.files import Run, madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.simulate.insects.files import netcdf_file
from echowatch.simulate.sar.feed import BOX
from tests.insects import nights
from tests.land_cover import scenes
from tests.pmse.runs import sky
from tests.spread_f.files import picture
from tests.support.bench import contents
from tests.support.daemon import wait_for

LONG = bool(os.environ.get("ECHOWATCH_LONG_RUNS"))
long_run = pytest.mark.skipif(not LONG, reason="`make reliability` runs it")
FIRST_DAY = datetime(2021, 6, 1, tzinfo=UTC).timestamp()
VALLEY = f"""
[streams.land-cover]
terrain = {{ dem = "dem", geoid = "geoid.tif" }}
sites.VALLEY.bbox = {BOX}
"""
summer_sky = cache(lambda: sky([Layer(20, 90, 85)]))
scene_numbers = cache(scenes.numbers)


def soundings(midnight, marks):
    return {datetime.fromtimestamp(midnight + 900 * index, UTC): picture(mark) for index, mark in enumerate(marks)}


def radar_run(start, records=slice(None), site="TRO-VHF"):
    density = summer_sky().log_density[:, records]
    return madrigal_file(Run(summer_sky().altitude_km, density, start + 60 * (records.start or 0), site=site))


def insect_night(midnight, seed):
    night = nights.night(nights.layer(nights.hours(4), 1, 3, 500), seed)
    night.start[:] += (midnight + 11 * 3600 - night.start[0]) // 66 * 66
    return netcdf_file(night)


def scene(start, changed=False):
    acquired = scenes.acquisition(start=start)
    return acquired.name, acquired.zipped(scene_numbers(int(start // DAY_S) % 4, changed))


def day_of_inputs(day, marks="NSSSNN", scene_every=1, first=FIRST_DAY):
    """By path in the inbox. Each stream has an event in it; for land cover, once the valley has changed."""
    midnight = first + day * DAY_S
    files = {f"spread-f/JI91J_{at:%Y%j%H%M%S}_IO.PNG": each for at, each in soundings(midnight, marks).items()}
    files |= {f"pmse/{day}-{n}.hdf5": radar_run(midnight + 9 * 3600, slice(n, n + 60)) for n in (0, 60)}
    files[f"insects/{day}.nc"] = insect_night(midnight, day)
    if not day % scene_every:
        name, content = scene(midnight + 16 * 3600, changed=day // scene_every % 6 >= 2)
        files[f"land-cover/{name}.zip"] = content
    return files


def drop(home, files):
    scenes.write(home / "inbox", files) if files else None


def catalogued(daemon):
    with open_read_only(daemon.home.catalog) as db:
        assert [row[0] for row in db.execute("PRAGMA integrity_check")] == ["ok"]
        assert not db.execute("PRAGMA foreign_key_check").fetchall()
        return contents(db)


def is_shown(daemon, subject, cause):
    """In all three places."""
    wait_for(lambda: cause in daemon.health().get(subject, ""))
    wait_for(lambda: cause in daemon.status()["troubles"].get(subject, ""))
    return wait_for(lambda: not _is_well(daemon, subject))


def is_cleared(daemon, subject):
    return wait_for(lambda: not daemon.health() and not daemon.status()["troubles"] and _is_well(daemon, subject))


def _is_well(daemon, subject):
    if subject in ("disk", "catalogue", "clock", "home"):
        return not daemon.metric("trouble", subject=subject)
    return daemon.metric("healthy", stream=subject)


class Clock:
    """Through libfaketime, for the processes that are given `env`."""

    def __init__(self, folder, now):
        if not (library := next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)):
            pytest.fail("the long runs need the package libfaketime")
        self._file = folder / "clock"
        self.env = {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(self._file), "NO_FAKE_STAT": "1"}
        self.env |= {"FAKETIME_CACHE_DURATION": "1", "DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
        self.set(now)

    def set(self, now):
        self._file.with_suffix(".new").write_text(f"{np.round(now - time.time()):+.0f}\n")
        self._file.with_suffix(".new").replace(self._file)
