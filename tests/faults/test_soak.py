"""Ninety days of the daemon's clock, a day at a time, on all four streams."""

import os
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from echowatch.simulate.loopback import Reply, loopback_server
from echowatch.times import DAY_S
from tests.faults import rig
from tests.faults.test_servers import ACCOUNT, Archives
from tests.land_cover import scenes
from tests.support.daemon import wait_for

DAYS, SCENE_EVERY, MARKS = 90, 6, "NSSSSNNN"
# The first days load libraries and fill caches.
EARLY, LATE = slice(12, 36), slice(66, 90)
# The most that the late median may exceed the early one by: a factor, and then an amount.
ALLOWED = {"MB": (1.1, 0), "descriptors": (1, 4), "threads": (1, 4), "WAL MB": (1, 2), "CPU s": (1.5, 0)}


def vitals(daemon):
    process = Path(f"/proc/{daemon.process.pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return {
        "MB": int(status["VmRSS"].split()[0]) / 1000,
        "descriptors": len(list((process / "fd").iterdir())),
        "threads": int(status["Threads"]),
        "WAL MB": daemon.home.catalog.with_suffix(".db-wal").stat().st_size / 1e6,
        "CPU s": sum(map(int, (process / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK"),
    }


@rig.long_run
def test_nothing_grows(start_daemon, tmp_path):
    archives, home, days, dropped = Archives(), tmp_path / "home", [], 0
    clock = rig.Clock(tmp_path, rig.FIRST_DAY)
    scenes.terrain(home)
    with ExitStack() as stack:
        hook = stack.enter_context(loopback_server(lambda *_: Reply()))
        # Each jump of the clock starts every poll, so none is needed between.
        settings = f'alerts.all.url = "{hook}"\n{archives.serve(stack, every_s=3600)}late_days = 2\n'
        daemon = start_daemon(settings=settings, env=ACCOUNT | clock.env)
        for day in range(DAYS):
            files = {k: v for k, v in rig.day_of_inputs(day, "", DAYS + 1).items() if not k.startswith("land-cover")}
            archives.publish(rig.FIRST_DAY + day * DAY_S, MARKS, has_scene=not day % SCENE_EVERY)
            before = vitals(daemon)
            clock.set(rig.FIRST_DAY + (day + 0.9) * DAY_S)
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
