"""kill -9 at random moments, while shuffled and repeated inputs pour in."""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing, suppress

import psutil
import pytest

from echowatch.catalog.connection import open_read_only
from echowatch.core.times import DAY_S
from echowatch.pipeline.infer import start_fork_server
from echowatch.simulate.loopback import Reply, loopback_server
from echowatch.workers.pool import ProcessPool, WorkerLost
from tests.faults import rig
from tests.land_cover import scenes
from tests.spread_f.files import name_at, night, picture
from tests.support.daemon import COMMAND, DaemonProcess, echowatch, wait_for
from tests.test_daemon import drop

HOMES, KILLS_PER_HOME, DAYS = (10, 20, 16) if rig.LONG else (1, 3, 2)
REPEATED_SHARE, AT_START_SHARE, LONGEST_LIFE_S = 0.3, 0.15, 1.2


def settings(url):
    return f'backend = "cpu"\n[alerts.all]\nurl = "{url}"\nmax_age_hours = 1e6\n{rig.VALLEY}'


def maps(home):
    return {path.relative_to(home): path.read_bytes() for path in home.glob("maps/**/*") if path.is_file()}


def portions(rng, files, repeated_share=REPEATED_SHARE):
    """Some come again under the same path, and some in another folder."""
    again = rng.sample(sorted(files), round(repeated_share * len(files)))
    arrivals = [*files.items(), *((name.replace("/", rng.choice(("/", "/copy/"))), files[name]) for name in again)]
    rng.shuffle(arrivals)
    return [dict(arrivals[index::KILLS_PER_HOME]) for index in range(KILLS_PER_HOME)]


def live_and_die(rng, home, files):
    """Says what it was doing when it was killed."""
    with closing(DaemonProcess(home)) as daemon:
        if is_early := rng.random() < AT_START_SHARE:
            rig.drop(home, files)
        else:
            daemon.wait_until_ready()
            rig.drop(home, files)
        time.sleep(rng.uniform(0.05, LONGEST_LIFE_S))
        assert daemon.process.poll() is None and "Traceback" not in daemon.log(), daemon.log()
    return "starting" if is_early else "working" if daemon.status()["inputs"]["pending"] else "idle"


def assert_every_event_was_announced(daemon, heard):
    wait_for(lambda: not daemon.status()["alerts"])
    with open_read_only(daemon.home.catalog) as db:
        assert {alert["id"] for alert in heard} == {row[0] for row in db.execute("SELECT id FROM alerts")}
    last_word = {alert["event"]["id"]: alert["change"] for alert in sorted(heard, key=lambda alert: alert["id"])}
    standing = {event["id"]: event for event in daemon.events() if not event.get("provisional")}
    assert standing.keys() <= last_word.keys()
    assert all(last_word[id_] == "opened" for id_, event in standing.items() if event["state"] == "open")
    assert {id_ for id_, change in last_word.items() if change in ("opened", "closed")} <= {
        event["id"] for event in daemon.events()
    }


def test_killing_every_process_but_the_daemons_own_loses_nothing(start_daemon, bench):
    bench.feed(files := night("SSSNNNUN" * 50))
    daemon = start_daemon()
    drop(daemon, files)
    wait_for(lambda: daemon.status()["inputs"]["done"])
    for process in psutil.Process(daemon.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    drop(daemon, later := night("S", "XY123"))
    bench.feed(later)
    daemon.wait_for_inputs(len(files) + 1)
    assert rig.catalogued(daemon) == bench.contents() and rig.is_cleared(daemon, "spread-f")


def process_id(shared, argument):
    return os.getpid()


def test_a_frozen_child_is_given_up_though_its_work_does_not_fit_the_pipe():
    with closing(start_fork_server()) as fork_server, closing(ProcessPool(fork_server, 1, None, timeout_s=1)) as pool:
        fork_server.fork().recv()  # it has started
        os.kill(frozen := pool.submit(process_id, None, 30).result(), signal.SIGSTOP)
        with pytest.raises(WorkerLost, match="hung"):
            pool.submit(process_id, bytes(10**7)).result()
        assert pool.submit(process_id, None, 30).result() != frozen


def test_kills_change_nothing(start_daemon, tmp_path):
    files, heard, moments = {}, [], Counter()
    for day in range(DAYS):
        files |= rig.day_of_inputs(day, "NSSSNNUSSN" * (3 if rig.LONG else 1))
    with loopback_server(lambda path, query: heard.append(json.loads(query.body)) or Reply()) as url:
        scenes.terrain(tmp_path / "clean")
        clean = start_daemon(tmp_path / "clean", settings=settings(url))
        rig.drop(clean.home.root, files)
        clean.wait_for_inputs(len(files))
        clean.terminate()
        assert len({event["stream"] for event in clean.events()}) >= 3
        for seed in range(HOMES):
            rng, home = random.Random(seed), tmp_path / f"killed{seed}"
            heard.clear()
            scenes.terrain(home)
            (home / "echowatch.toml").write_text(settings(url))
            moments.update(live_and_die(rng, home, portion) for portion in portions(rng, files))
            scenes.write(home, {f"maps/VALLEY/.a.tif.{clean.process.pid}.part": b"as a kill while writing leaves"})
            survivor = start_daemon(home)
            survivor.wait_for_inputs(len(files))
            assert rig.catalogued(survivor) == rig.catalogued(clean)
            assert_every_event_was_announced(survivor, heard)
            assert maps(home) == maps(clean.home.root) != {} and not list(home.rglob("*.part"))
            assert survivor.terminate() == 0
            print(dict(moments), len(files), "inputs", Counter(event["stream"] for event in clean.events()), flush=True)


def earlier_versions(files):
    """Wrong or unfinished contents for some of the files, which the right ones later replace."""
    for name in files:
        stream, stem = name.split("/")
        if stream == "spread-f":
            yield name, picture("S" if files[name] != picture("S") else "N")
        elif stream == "pmse":
            day, first = map(int, stem.removesuffix(".hdf5").split("-"))
            yield name, rig.radar_run(rig.FIRST_DAY + day * DAY_S + 9 * 3600, slice(first, first + 25))
        elif stream == "insects":
            yield name, rig.insect_night(rig.FIRST_DAY + int(stem.removesuffix(".nc")) * DAY_S, seed=99)


def run_and_maybe_kill(rng, home, *arguments):
    """A command that is killed on the way is simply given again. It fails then if it had finished its change."""
    command = [*COMMAND, *arguments, "--home", home, "--yes"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        time.sleep(rng.uniform(0.3, LONGEST_LIFE_S))
        process.kill()
    assert "Traceback" not in subprocess.run(command, capture_output=True, text=True).stderr


def test_kills_during_corrections_change_nothing(start_daemon, tmp_path):
    files = {name: content for day in range(DAYS) for name, content in rig.day_of_inputs(day, scene_every=99).items()}
    local = {f"spread-f/{name}": content for name, content in night("SSSNS", "XY123").items()}
    final = f'backend = "cpu"\n{rig.VALLEY}[streams.spread-f.sites.XY123]\ntime_zone = "Asia/Tokyo"'
    scenes.terrain(tmp_path / "clean")
    clean = start_daemon(tmp_path / "clean", settings=final)
    rig.drop(clean.home.root, files | local)
    clean.wait_for_inputs(len(files | local))
    echowatch("sites", "rename", "XY123", "XY999", "--home", clean.home.root, "--yes")
    clean.terminate()
    for seed in range(HOMES):
        rng, home = random.Random(seed), tmp_path / f"killed{seed}"
        scenes.terrain(home)
        with closing(start_daemon(home, settings=f'backend = "cpu"\n{rig.VALLEY}')) as first:
            rig.drop(
                home, early := dict(earlier_versions(files)) | local | {f"spread-f/{name_at(0, 'ZZ111')}": picture("S")}
            )
            first.wait_for_inputs(len(early))
        echowatch("review", "confirm", next(e["id"] for e in first.events() if e["site"] == "ZZ111"), "--home", home)
        (home / "echowatch.toml").write_text(final)
        commands = [("forget", "--site", "ZZ111"), ("sites", "rename", "XY123", "XY999")]
        for number, portion in enumerate(portions(rng, files, repeated_share=0)):
            live_and_die(rng, home, portion)
            if number < len(commands):
                run_and_maybe_kill(rng, home, *commands[number])
        survivor = start_daemon(home)
        wait_for(lambda daemon=survivor: rig.catalogued(daemon) == rig.catalogued(clean), 120)
        assert survivor.terminate() == 0 and "confirmed" in echowatch("review", "log", "--home", home).stdout
