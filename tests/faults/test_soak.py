"""Ninety days of the daemon's clock, a day at a time, on all four streams."""

import shutil
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import cache

import numpy as np
import psutil

from echowatch.core.times import DAY_S
from echowatch.simulate.eiscat.files import Run, guisdap_files
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.simulate.loopback import Reply, loopback_server
from tests.faults import rig
from tests.faults.test_servers import ACCOUNT, Archives
from tests.land_cover import scenes
from tests.pmse.runs import sky
from tests.support.daemon import wait_for

DAYS, SCENE_EVERY, RECORDS, INBOX_DAYS = 90, 6, 720, 7
MARKS = "N" * 4 + "S" * 20 + "U" * 12 + "N" * 56
# The first days load libraries and fill caches.
EARLY, LATE = slice(12, 36), slice(66, 90)
# The most that the late median may exceed the early one by: a factor, and then an amount.
ALLOWED = {"MB": (1.1, 0), "descriptors": (1, 4), "threads": (1, 4), "WAL MB": (1, 2), "CPU s": (1.5, 0)}

half_a_day = cache(lambda: sky([Layer(60, 240, 85), Layer(400, 520, 83)], records=RECORDS))


def vitals(daemon):
    """Of all its processes together."""
    processes = [main := psutil.Process(daemon.process.pid), *main.children(recursive=True)]
    totals = Counter()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            own = {"MB": process.memory_full_info().pss / 1e6, "descriptors": process.num_fds()}
            totals.update(own | {"threads": process.num_threads()})
    wal_mb = daemon.home.catalog.with_suffix(".db-wal").stat().st_size / 1e6
    return {**totals, "WAL MB": wal_mb, "CPU s": sum(main.cpu_times()[:2])}


def inbox_of(day):
    heavens, midnight = half_a_day(), rig.FIRST_DAY + day * DAY_S
    records = guisdap_files(Run(heavens.altitude_km, heavens.log_density, midnight + 6 * 3600))
    files = {f"pmse/{day}/{name}": content for name, content in records.items()}
    return files | {f"insects/{day}/night.nc": rig.insect_night(midnight, day)}


@rig.long_run
def test_nothing_grows(start_daemon, tmp_path):
    archives, home, days, dropped = Archives(), tmp_path / "home", [], 0
    clock = rig.Clock(tmp_path, rig.FIRST_DAY)
    scenes.terrain(home)
    with ExitStack() as stack:
        hook = stack.enter_context(loopback_server(lambda *_: Reply()))
        # Each jump of the clock starts every poll, so none is needed between.
        settings = (
            f'downloads_gb = 0.05\nalerts.all.url = "{hook}"\n{archives.serve(stack, every_s=3600)}late_days = 2\n'
        )
        daemon = start_daemon(settings=settings, env=ACCOUNT | clock.env)
        for day in range(DAYS):
            files = inbox_of(day)
            for cleaned in home.glob(f"inbox/*/{day - INBOX_DAYS}"):
                shutil.rmtree(cleaned)
            archives.publish(rig.FIRST_DAY + day * DAY_S, MARKS, has_scene=not day % SCENE_EVERY)
            before = vitals(daemon)
            clock.set(rig.FIRST_DAY + (day + 0.99) * DAY_S)
            wait_for(lambda day=day: daemon.log().count("it jumped") > day)
            started = time.monotonic()
            rig.drop(home, files)
            daemon.wait_for_inputs(archives.published + (dropped := dropped + len(files)))
            days.append(vitals(daemon) | {"latency s": time.monotonic() - started})
            days[-1]["CPU s"] -= before["CPU s"]
    medians = {name: [np.median([day[name] for day in days[part]]) for part in (EARLY, LATE)] for name in days[0]}
    print(daemon.status()["inputs"], daemon.status()["events"], {k: np.round(v, 2) for k, v in medians.items()})
    assert "Traceback" not in daemon.log() and rig.catalogued(daemon)
    assert all(medians[name][1] <= medians[name][0] * factor + more for name, (factor, more) in ALLOWED.items())
