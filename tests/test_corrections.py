"""Replaced and growing files, changed settings and wrong sites."""

import threading
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from echowatch.catalog.reviews import writing
from echowatch.catalog.reviews.records import ReviewVerdict
from echowatch.pipeline import infer
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from tests.insects import nights
from tests.pmse.runs import LATE_EVENING, part_of, run_of, sky
from tests.spread_f.files import name_at, night, picture

RUN = run_of(sky([Layer(10, 100)]))
NIGHT = nights.night(nights.layer(nights.hours(4), 1, 3, 500))
QUIET_NIGHT = nights.night(0 * nights.hours(4) * nights.Z)
RADAR = '[streams.insects.sites.RADAR]\nsources = [{ type = "folder", path = "radar" }]\n'


def first_scans(count, recording=NIGHT):
    return replace(
        recording, start=recording.start[:count], values=recording.values[:count], rain=recording.rain[:count]
    )


def target_list(recording=NIGHT):
    return TARGET_HEADER + target_rows(np.random.default_rng(0), recording)


def inbox(stream, files):
    return {f"inbox/{stream}/{name}": content for name, content in files.items()}


def start_of(event):
    return datetime.fromisoformat(event["start"]).timestamp()


@pytest.mark.parametrize(
    ("stream", "name", "wrong", "right"),
    [
        ("spread-f", name_at(0), lambda: picture("S"), lambda: picture("N")),
        ("insects", "a.nc", lambda: netcdf_file(NIGHT), lambda: netcdf_file(replace(NIGHT, values=0 * NIGHT.values))),
        ("insects", "a.csv", target_list, lambda: target_list(QUIET_NIGHT)),
        (
            "pmse",
            "a.hdf5",
            lambda: madrigal_file(RUN),
            lambda: madrigal_file(replace(RUN, log_density=RUN.log_density * np.nan)),
        ),
    ],
)
def test_a_replaced_file_loses_its_events_but_a_damaged_one_does_not(new_home, stream, name, wrong, right):
    home = new_home(stream).start().write(inbox(stream, {name: wrong()}))
    events = home.events()
    for damaged in (b"", wrong()[:40]):
        assert home.write(inbox(stream, {name: damaged})).events() == events != []
    clean = new_home(stream).start().write(inbox(stream, {name: right()}))
    assert home.write(inbox(stream, {name: right()})).events() == [] and home.contents() == clean.contents()
    assert home.rows("SELECT sha256 FROM inputs") == clean.rows("SELECT sha256 FROM inputs")


def test_a_recalibrated_file_gives_its_new_densities_and_keeps_the_events_id(new_home):
    home = new_home("pmse").start().write({"inbox/pmse/a.hdf5": madrigal_file(RUN)})
    (before,) = home.events()
    home.write({"inbox/pmse/a.hdf5": madrigal_file(replace(RUN, log_density=RUN.log_density + np.log10(3)))})
    (after,) = home.events()
    assert (
        after["peak_density_m3"] == pytest.approx(3 * before["peak_density_m3"], 0.01) and after["id"] == before["id"]
    )


def test_one_name_written_day_after_day_or_as_a_rolling_window_keeps_its_other_times(new_home):
    home, whole = new_home("pmse").start(), new_home("pmse").start().write({"inbox/pmse/a.hdf5": madrigal_file(RUN)})
    for first, last in ((0, 47), (47, 80), (65, 101), (90, 120)):
        home.write({"inbox/pmse/latest.hdf5": madrigal_file(part_of(RUN, first, last))})
    assert home.contents() == whole.contents()
    home.write({"inbox/pmse/latest.hdf5": madrigal_file(run_of(sky()))})
    assert home.events() == [] and home.rows("SELECT count(*) FROM inputs") == [(1,)]


def test_a_copy_keeps_the_old_version_until_it_is_replaced_too_but_a_moved_file_does_not(new_home):
    home, quiet = new_home("spread-f").start(), {name_at(0): picture("U")}
    home.write(inbox("spread-f/a", night("S")) | inbox("spread-f/b", night("S")))
    assert len(home.write(inbox("spread-f/a", quiet)).rows("SELECT id FROM observations")) == 2
    home.write(inbox("spread-f/b", quiet))
    assert home.events() == [] and len(home.rows("SELECT id FROM observations")) == 1
    home.write(inbox("spread-f/c", night(".S")))
    (home.root / "inbox/spread-f/c" / name_at(15)).unlink()
    assert len(home.write(inbox("spread-f/d", night(".S"))).events()) == 1
    assert home.write(inbox("spread-f/d", night(".U"))).events() == []


def test_deleting_a_file_changes_nothing_and_renaming_it_corrects_its_time(new_home):
    home = new_home("spread-f").start().write(inbox("spread-f", night("S.......S")))
    folder, (_, last) = home.root / "inbox/spread-f", home.events()
    (folder / name_at(120)).unlink()
    (folder / name_at(0)).rename(folder / name_at(600))
    assert [start_of(event) - start_of(last) for event in home.scan().events()] == [0, 480 * 60]


@pytest.mark.parametrize("form", ["matrix", "list", "madrigal"])
def test_a_grown_file_takes_no_more_room_and_only_its_new_windows_are_analysed(new_home, monkeypatch, form):
    rows = [target_rows(np.random.default_rng(n), NIGHT, slice(n, n + 4)) for n in range(0, 216, 4)]
    stream, name, versions = {
        "matrix": ("insects", "a.nc", (netcdf_file(first_scans(n)) for n in range(12, 218, 4))),
        "list": ("insects", "a.csv", (TARGET_HEADER + b"".join(rows[:n]) for n in range(1, 55))),
        "madrigal": ("pmse", "a.hdf5", (madrigal_file(part_of(RUN, 0, n)) for n in range(3, 121, 3))),
    }[form]
    grown, analysed, detect = new_home(stream).start(), [], infer.detect_windows
    monkeypatch.setattr(infer, "detect_windows", lambda *given: analysed.extend(given[2]) or detect(*given))
    for content in versions:
        analysed.clear()
        grown.write(inbox(stream, {name: content}))
    changed = {window.start for window in analysed}
    last_block = grown.rows("SELECT max(start) FROM observations")[0][0]
    assert changed and len(changed) == len(analysed)
    assert all(window.end + (window.end - window.start) > last_block for window in analysed)
    once = new_home(stream).start().write(inbox(stream, {name: content}))
    stored = "SELECT start, end, payload FROM observations ORDER BY start"
    assert grown.rows(stored) == once.rows(stored) and grown.contents() == once.contents()
    assert grown.let_files_rest().rows("SELECT name, sha256 FROM inputs") == once.rows(
        "SELECT name, sha256 FROM inputs"
    )


def test_each_download_of_a_real_time_madrigal_file_replaces_the_one_before(new_home):
    folder = "downloads/pmse/TRO-VHF/madrigal"
    home = new_home("pmse").start(f'[streams.pmse.sites.TRO-VHF]\nsources = [{{ type = "folder", path = "{folder}" }}]')
    for hour, records in enumerate((40, 80, 120)):
        home.write({f"{folder}/2021-07-01/run.202107020{hour}0000.hdf5": madrigal_file(part_of(RUN, 0, records))})
    assert home.rows("SELECT name, count(*) FROM inputs JOIN observations ON input_id = inputs.id GROUP BY 1") == [
        ("run.20210702020000.hdf5", 4)
    ]
    assert (
        home.write({f"{folder}/2021-07-01/run.20210702030000.hdf5": madrigal_file(run_of(sky()))}).start().events()
        == []
    )


def test_a_new_time_zone_moves_the_events_and_a_renamed_file_counts_once(new_home):
    home = new_home("insects").start(RADAR).write({"radar/a.csv": target_list()})
    ((wrong, observed),) = ((start_of(each), home.rows("SELECT observed_s FROM site_totals")) for each in home.events())
    home.close()
    (home.root / "radar/a.csv").rename(home.root / "radar/b.csv")
    (event,) = home.start(RADAR + 'time_zone = "Asia/Shanghai"').events()
    assert start_of(event) == pytest.approx(wrong - 8 * 3600, abs=300)
    assert home.rows("SELECT observed_s FROM site_totals")[0] == pytest.approx(observed[0], abs=66)
    assert home.rows("SELECT DISTINCT input_name, settings FROM provenance") == [
        ("b.csv", '{"time_zone": "Asia/Shanghai"}')
    ]


def test_a_site_with_a_time_zone_still_has_its_downloads_in_utc(new_home):
    settings = (
        '[streams.spread-f.sites.JI91J]\ntime_zone = "America/Lima"\nsources = [{ type = "folder", path = "%s" }]'
    )
    starts = [
        start_of(
            *new_home("spread-f").start(settings % folder).write({f"{folder}/{name_at(0)}": picture("S")}).events()
        )
        for folder in ("own", "downloads/spread-f")
    ]
    assert starts[0] - starts[1] == 5 * 3600


def test_the_nearest_folder_decides_the_site_even_after_the_files_were_read(new_home):
    site = '[streams.spread-f.sites.{0}]\nsources = [{{ type = "folder", path = "inbox/spread-f/{0}" }}]\n'
    files = {f"{code}/x/IONO_20220101_0000.png": picture(letter) for code, letter in (("AA111", "S"), ("BB222", "N"))}
    home = new_home("spread-f").start().write(inbox("spread-f", files))
    ((note,),) = home.rows("SELECT reason FROM inputs WHERE reason IS NOT NULL")
    assert "differs from another file" in note and home.rows("SELECT site FROM site_totals") == [("UNKNOWN",)]
    home.start(site.format("AA111") + site.format("BB222"))
    assert home.rows("SELECT site, detected_s FROM site_totals ORDER BY 1") == [("AA111", 900), ("BB222", 0)]
    assert home.rows("SELECT reason FROM inputs") == [(None,)] * 2 and not home.rows(
        "SELECT * FROM hours WHERE site = 'UNKNOWN'"
    )


def test_a_files_position_gives_its_site_a_local_time_unless_the_settings_give_one(new_home):
    home = new_home("insects").start(RADAR).write({"radar/a.nc": netcdf_file(NIGHT)})
    longitude = "SELECT longitude, offset_s / 240 FROM stations JOIN clocks ON site = code"
    assert home.start().rows(longitude) == [pytest.approx((nights.HPAR.longitude,) * 2)]
    assert home.events()[0]["local_start"] and home.start(RADAR + "longitude = 10").rows(longitude) == [(10, 10)]


def test_a_forgotten_stretch_stays_out_while_its_file_grows_and_until_it_is_retried(new_home):
    home, middle = new_home("pmse").start(), (LATE_EVENING + 40 * 60, LATE_EVENING + 65 * 60)
    home.write({"inbox/pmse/a.hdf5": madrigal_file(part_of(RUN, 0, 70))}).forget(since=middle[0], until=middle[1])
    home.write({"inbox/pmse/a.hdf5": madrigal_file(RUN)})
    parts = {
        f"inbox/pmse/{first}.hdf5": madrigal_file(part_of(RUN, first, last)) for first, last in ((0, 40), (65, 120))
    }
    assert home.start().contents() == new_home("pmse").start().write(parts).contents() and len(home.events()) == 2
    assert (
        home.retry("a.hdf5").contents()
        == new_home("pmse").start().write({"inbox/pmse/a.hdf5": madrigal_file(RUN)}).contents()
    )


def test_forgetting_takes_a_reviewed_event_out_and_a_corrected_file_comes_in(new_home):
    home = new_home("spread-f").start().write(inbox("spread-f", night("SS")))
    with home.catalog.transaction() as db:
        writing.review_event(db, 1, ReviewVerdict.CONFIRMED)
    empty = new_home("spread-f").start().contents()
    assert home.forget(site="JI91J").write(inbox("spread-f", night("SS"))).contents() == empty
    assert home.write(inbox("spread-f", night("N"))).rows("SELECT outcome FROM coverage") == [("normal",)]
    assert [(each["soundings"], each["review"]) for each in home.retry().events()] == [(1, "confirmed")]


def test_a_read_does_not_wait_for_a_transaction(bench):
    with bench.catalog.transaction() as db:
        db.execute("DELETE FROM stations")
        reader = threading.Thread(target=lambda: found.extend(bench.rows("SELECT 1 FROM stations LIMIT 1")))
        found = []
        reader.start()
        reader.join(5)
        assert found == [(1,)]
