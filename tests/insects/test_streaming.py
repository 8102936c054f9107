import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from echowatch.ingest.insects.reader import follow_targets
from echowatch.ingest.reading import NO_SITE
from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from echowatch.simulate.insects.radar import ScanPlan, cloud_radar, record
from tests.insects.nights import EVENING, hours, layer, night
from tests.support.daemon import wait_for

T = hours(3)
# A window ends 73 scans in. The radar's own scans start 20 s into the paper's.
NIGHT = night(layer(T, 0.3, 2.4, 600, peak=4) + layer(T, 0.6, 2.2, 760, peak=4))
NIGHT = replace(NIGHT, start=NIGHT.start - EVENING % 21_120 + 21_120 - 73 * 66 + 20)
SCANS = [target_rows(np.random.default_rng(i), NIGHT, slice(i, i + 1)) for i in range(len(T))]
WHOLE = TARGET_HEADER + b"".join(SCANS)


@pytest.fixture
def new_bench(new_bench, insect_engine):
    return lambda: new_bench(insect_engine)


@pytest.fixture
def at_once(new_bench):
    bench = new_bench()
    bench.feed({"all.csv": WHOLE})
    assert [event["kind"] for event in bench.events()] == ["insect-layer"] * 2
    assert bench.rows("SELECT count(DISTINCT window_id) FROM detections") == [(2,)]
    return bench.contents()


def test_appended_scan_by_scan_a_layer_keeps_its_id(new_bench, at_once):
    bench, ids = new_bench(), []
    for index, scan in enumerate(SCANS):
        bench.append("live.csv", scan if index else TARGET_HEADER + scan)
        ids.append([event["id"] for event in bench.events() if event["kind"] == "insect-layer"])
    assert bench.contents() == at_once
    assert ids[70:] == [ids[-1]] * len(ids[70:])


def test_appended_in_pieces_cut_anywhere_then_copied_whole(new_bench, at_once):
    bench, cuts = new_bench(), [0, *sorted(random.Random(0).sample(range(500, len(WHOLE)), 30)), None]
    for first, last in pairwise(cuts):
        bench.append("live.csv", WHOLE[first:last])
    assert bench.contents() == at_once
    bench.feed({"copy.csv": WHOLE})
    assert bench.contents() == at_once


def test_a_file_for_each_scan_in_any_order(new_bench, at_once):
    bench, order = new_bench(), random.Random(0).sample(range(len(SCANS)), len(SCANS))
    for first in range(0, len(order), 6):
        bench.feed({f"{index}.csv": TARGET_HEADER + SCANS[index] for index in order[first : first + 6]})
    assert bench.contents() == at_once


def test_rows_appended_for_scans_long_past(new_bench, at_once):
    bench, lines = new_bench(), WHOLE.splitlines(keepends=True)
    bench.append("live.csv", b"".join(lines[0::2]))
    bench.append("live.csv", b"".join(lines[1::2]))
    assert bench.contents() == at_once


def test_only_new_rows_are_read_unless_the_file_was_replaced(tmp_path):
    (path := tmp_path / "live.csv").write_bytes(WHOLE.removesuffix(SCANS[-1]))
    first = follow_targets(path, NO_SITE, None)
    path.write_bytes(WHOLE + b"oops\n")
    grown = follow_targets(path, NO_SITE, first.bookmark)
    assert grown.offset == len(WHOLE) - len(SCANS[-1])
    assert grown.reading.note.startswith(f"line {len(WHOLE.splitlines()) + 1}:")
    path.write_bytes(TARGET_HEADER + b"".join(SCANS[1:] + SCANS[-3:]))
    assert follow_targets(path, NO_SITE, grown.bookmark).offset == 0


def test_a_growing_cloudnet_file(new_bench):
    rng = np.random.default_rng(2)
    day = record(rng, ScanPlan(EVENING // 30 * 30, 12, cloud_radar(rng), 30))
    whole, grown = new_bench(), new_bench()
    whole.feed({"day.nc": netcdf_file(day)})
    for count in (200, 700, 1440, 1000):
        so_far = replace(day, start=day.start[:count], values=day.values[:count], rain=day.rain[:count])
        grown.feed({"day.nc": netcdf_file(so_far)})
    assert whole.events() and grown.contents() == whole.contents()


def test_the_daemon_follows_a_list_across_a_crash_and_takes_a_rejected_one_once_configured(start_daemon, at_once):
    daemon = start_daemon()
    path = daemon.home.inbox("insects") / "live.csv"
    path.write_bytes(b"time,x,y,hoehe\n" + b"".join(SCANS[:50]))
    daemon.wait_for_inputs(0, rejected=1)
    daemon.kill()
    settings = '[streams.insects.sites.UNKNOWN]\nsources = [{ type = "folder", path = "inbox/insects" }]\n'
    for number, rest in enumerate((SCANS[50:100], SCANS[100:])):
        daemon = start_daemon(settings=settings + 'input.columns.z = "hoehe"')
        daemon.wait_for_inputs(1 + number)
        daemon.kill()
        with path.open("ab") as file:
            file.write(b"".join(rest) + b"oops\n" * number)
    daemon = start_daemon()
    daemon.wait_for_inputs(3)
    assert [{k: v for k, v in event.items() if k != "id"} for event in daemon.events()] == at_once[0]
    assert "it has 1 values" in daemon.status()["faults"][0]["reason"] and wait_for(lambda: "line " in daemon.log())
