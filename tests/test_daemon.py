import os
import random
import shutil
import socket
import sqlite3
import struct
import subprocess
import threading
import zlib
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
import pytest
import requests

from echowatch.daemon import health
from echowatch.simulate.ionograms.archives import NoaaArchive
from echowatch.simulate.ionograms.pictures import to_png
from echowatch.simulate.loopback import Reply, loopback_server
from tests.spread_f.files import name_at, night, picture
from tests.support.bench import without_ids
from tests.support.daemon import echowatch, wait_for
from tests.support.poison import poisoned


def drop(daemon, files):
    for name, content in files.items():
        (daemon.home.inbox("spread-f") / name).write_bytes(content)


def noaa_settings(url, extra=""):
    source = f'type = "noaa"\nurl = "{url}"\ninterval_seconds = 0.2\npause_seconds = 0\n'
    return f"{extra}\n[[streams.spread-f.sites.JI91J.sources]]\n{source}"


def test_from_inbox_to_events_and_metrics(start_daemon):
    daemon = start_daemon()
    drop(daemon, night("NSSUN") | night("S", "XY123"))
    daemon.wait_for_inputs(6)
    unknown, known = daemon.events()
    assert (known["start"], known["local_start"]) == ("2022-01-01T00:15:00Z", "2021-12-31T19:07:48")
    assert (unknown["site"], unknown["local_start"]) == ("XY123", None)
    assert wait_for(lambda: daemon.metric("inputs_total", stream="spread-f", state="done") == 6)
    expected = {
        "detections_total": 2,
        "events": 1,
        "open_events": 0,
        "observed_seconds": 3600,
        "detected_seconds": 1800,
    }
    assert {name: daemon.metric(name, site="JI91J") for name in expected} == expected
    assert daemon.metric("observations_total", site="JI91J", outcome="unsure") == 1
    assert daemon.metric("newest_data_timestamp_seconds", site="JI91J") == 1640995200 + 3600
    assert daemon.metric("queue_depth", stream="spread-f") == 0
    assert daemon.metric("stage_seconds_count", stream="spread-f", stage="read") >= 6
    assert daemon.metric("engine_info", stream="spread-f", model="spread-f-compact") == 1
    assert requests.get(f"{daemon.url}/healthz", timeout=10).json()["status"] == "ok"
    assert daemon.terminate() == 0
    assert {p.name: p.read_bytes() for p in daemon.home.inbox("spread-f").iterdir()} == night("NSSUN") | night(
        "S", "XY123"
    )


def bomb():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**7))) + chunk(b"IEND", b"")


def test_each_bad_file_gets_a_reason_and_the_next_is_processed(start_daemon):
    photograph = cv2.resize(np.random.default_rng(0).integers(0, 255, (9, 12, 3), np.uint8), (800, 600))
    bad = {
        "empty": b"",
        "cut short": picture("S")[:5000],
        "no ionogram plot": to_png(photograph),
        "HTML page": b"<html><body>502 Bad Gateway</body></html>",
        "limit of 25,000,000 pixels": bomb(),
    }
    daemon = start_daemon()
    drop(daemon, {name_at(-1 - index): content for index, content in enumerate(bad.values())} | night("S"))
    daemon.wait_for_inputs(1, rejected=5)
    reasons = {rejection["name"]: rejection["reason"] for rejection in daemon.status()["faults"]}
    assert all(cause in reasons[name_at(-1 - index)] for index, cause in enumerate(bad))
    drop(daemon, {name_at(-2): picture("S")})
    daemon.wait_for_inputs(2, rejected=4)


def assert_a_crash_changes_nothing(start_daemon, tmp_path, files):
    ordered = start_daemon(tmp_path / "ordered")
    drop(ordered, files)
    ordered.wait_for_inputs(len(files))
    names = random.Random(1).sample(sorted(files), len(files))
    victim = start_daemon(tmp_path / "shuffled")
    dropping = threading.Thread(target=drop, args=(victim, {name: files[name] for name in names}))
    dropping.start()
    wait_for(lambda: victim.status()["inputs"]["done"] > len(files) // 4)
    victim.kill()
    dropping.join()
    assert victim.status()["inputs"]["done"] < len(files)
    survivor = start_daemon(tmp_path / "shuffled")
    survivor.wait_for_inputs(len(files))
    assert len(ordered.events()) > 5
    assert without_ids(survivor.events()) == without_ids(ordered.events())
    totals = [[(s["observed_s"], s["detected_s"]) for s in daemon.status()["sites"]] for daemon in (ordered, survivor)]
    assert totals[0] == totals[1]


def test_shuffled_and_killed_equals_ordered(start_daemon, tmp_path):
    assert_a_crash_changes_nothing(start_daemon, tmp_path, night(random.Random(0).choices("SSNU..", k=900)))


def test_all_of_chillan_shuffled_and_killed_equals_ordered(start_daemon, tmp_path, ionograms):
    frames = {path.name: path.read_bytes() for path in sorted(ionograms.glob("chillan_ips42/*"))}
    assert len(frames) == 2880
    assert_a_crash_changes_nothing(start_daemon, tmp_path, frames)


def test_a_poller_resumes_after_a_restart_and_old_downloads_are_pruned(start_daemon):
    archive, now, asked = NoaaArchive(), datetime.now(UTC), []
    first = archive.publish("JI91J", now - timedelta(minutes=30), picture("S"))
    with loopback_server(lambda path, query: asked.append(path) or archive.respond(path, query)) as url:
        daemon = start_daemon(settings=noaa_settings(url))
        daemon.wait_for_inputs(1)
        daemon.terminate()
        (download,) = daemon.home.downloads.rglob("*.PNG")
        os.utime(download, (0, 0))
        archive.publish("JI91J", now, picture("S"))
        daemon = start_daemon()
        daemon.wait_for_inputs(2)
        assert wait_for(lambda: not download.exists())
        polls = len(asked)
        wait_for(lambda: len(asked) > polls + 10)
    assert (asked.count(first), daemon.events()[0]["soundings"]) == (1, 2)


def test_a_failing_server_is_reported_without_its_password(start_daemon):
    with loopback_server(lambda path, query: Reply(b"", 403)) as url:
        daemon = start_daemon(settings=noaa_settings(url.replace("//", "//me:hunter2@")))
        wait_for(lambda: daemon.metric("source_errors_total", source="noaa") >= 2)
    assert daemon.metric("newest_data_timestamp_seconds", site="JI91J") == 0
    assert "HTTP 403" in str(daemon.status()["sources"]) and "HTTP 403" in daemon.log()
    assert "hunter2" not in daemon.log() + str(daemon.status())


def test_a_stalled_server_delays_neither_the_inbox_nor_the_exit(start_daemon):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        daemon = start_daemon(settings=noaa_settings(f"http://127.0.0.1:{silent.getsockname()[1]}/"))
        drop(daemon, night("S"))
        daemon.wait_for_inputs(1)
        assert wait_for(lambda: daemon.metric("missed_runs_total"))
        assert daemon.terminate() == 0


def test_systemd_is_told_of_a_fault_that_no_restart_would_mend_and_is_still_fed(start_daemon, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0echowatch-test-{os.getpid()}")
        systemd.settimeout(30)
        daemon = start_daemon(env={"NOTIFY_SOCKET": f"@echowatch-test-{os.getpid()}", "WATCHDOG_USEC": "400000"})
        assert [systemd.recv(999).split()[0] for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
        with closing(sqlite3.connect(daemon.home.catalog, isolation_level=None)) as saboteur:
            saboteur.execute("ALTER TABLE files RENAME TO hidden")
            assert b"WATCHDOG=1" in wait_for(lambda: b"no such table" in (message := systemd.recv(999)) and message)
            assert requests.get(f"{daemon.url}/healthz", timeout=10).status_code == 503
            saboteur.execute("ALTER TABLE hidden RENAME TO files")
        wait_for(lambda: b"no such table" not in systemd.recv(999))
        daemon.process.terminate()
        wait_for(lambda: systemd.recv(999) == b"STOPPING=1")
        assert daemon.process.wait(30) == 0


def test_a_worker_that_stops_beating_is_in_trouble(monkeypatch):
    heartbeat = health.Heartbeat()
    assert heartbeat.trouble() is None and not heartbeat.is_stalled()
    monkeypatch.setattr(health, "STALL_S", -1)
    assert "no progress" in heartbeat.trouble() and not heartbeat.is_stalled(grace_s=60)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_unit_passes_systemd_analyze():
    unit = Path(__file__).parents[1] / "deploy/echowatch.service"
    result = subprocess.run(
        ["systemd-analyze", "verify", *unit.parent.glob("*.service")], capture_output=True, text=True
    )
    assert result.returncode == 0 and "echowatch" not in result.stderr
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=30", unit], check=True)


def test_an_input_that_kills_or_hangs_its_reader_is_set_aside_and_can_be_retried(start_daemon, tmp_path):
    daemon = start_daemon(settings="hang_seconds = 3", env={"PYTHONPATH": poisoned(tmp_path)})
    poison = {f"JI91J_20220011{hour}0000_{fault}.PNG": picture("N") for hour, fault in enumerate(("segfault", "hang"))}
    for name, content in (night("SSSNNN") | poison).items():
        (daemon.home.inbox("spread-f") / name).write_bytes(content)
    wait_for(lambda: "a reader" in requests.get(f"{daemon.url}/healthz", timeout=10).text)
    daemon.wait_for_inputs(done=6, rejected=2)
    assert sorted(fault["reason"][:15] for fault in daemon.status()["faults"]) == ["its reader died", "its reader hung"]
    wait_for(lambda: daemon.metric("healthy", stream="spread-f"))
    lost = daemon.metric("readers_lost_total", stream="spread-f")
    assert echowatch("retry", min(poison), "--home", daemon.home.root).stdout == "1 queued\n"
    wait_for(lambda: daemon.metric("readers_lost_total", stream="spread-f") == lost + 3)
