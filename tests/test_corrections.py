"""Replaced and growing files, changed settings and wrong sites."""

import shutil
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
    assert [(each["soundings"], each["review"]) for each in home.retry().events()] == [(2, "confirmed")]


def test_a_read_does_not_wait_for_a_transaction(bench):
    with bench.catalog.transaction() as db:
        db.execute("DELETE FROM stations")
        reader = threading.Thread(target=lambda: found.extend(bench.rows("SELECT 1 FROM stations LIMIT 1")))
        found = []
        reader.start()
        reader.join(5)
        assert found == [(1,)]


def night_list(days_later=0, scans=slice(None)):
    shifted = replace(NIGHT, start=NIGHT.start + days_later * 86_400)
    return TARGET_HEADER + target_rows(np.random.default_rng(0), shifted, scans)


def observed_hours(home):
    return round(sum(seconds for (seconds,) in home.rows("SELECT observed_s FROM site_totals")) / 3600)


@pytest.mark.parametrize("stray_day", [-4000, -30, 0.5])
def test_one_row_with_a_stray_date_does_not_wipe_out_the_nights_before(new_home, stray_day):
    home, stray = new_home("insects").start(), night_list(stray_day).splitlines(keepends=True)[1]
    for day in range(3):
        home.write({"inbox/insects/today.csv": night_list(day)})
    for content in (night_list(3), night_list(3) + stray):
        home.write({"inbox/insects/today.csv": content}).let_files_rest()
    assert (observed_hours(home), len(home.events())) == (16, 4)


def test_hours_that_are_cut_out_of_a_growing_list_go(new_home):
    rows = [night_list(scans=slice(n, n + 12)).removeprefix(TARGET_HEADER) for n in range(0, 216, 12)]
    home, edited = new_home("insects").start(), {"inbox/insects/a.csv": TARGET_HEADER + rows[0] + rows[-1]}
    for count in range(1, len(rows) + 1):
        home.write({"inbox/insects/a.csv": TARGET_HEADER + b"".join(rows[:count])})
    assert home.write(edited).contents() == new_home("insects").start().write(edited).contents()


def test_a_new_time_zone_leaves_the_earlier_versions_of_a_file_in_utc(new_home):
    def hour(number):
        return {"radar/latest.nc": netcdf_file(replace(first_scans(54), start=NIGHT.start[:54] + 3600 * number))}

    home = new_home("insects").start(RADAR)
    for number in range(11):
        if number == 7:
            home.start(RADAR + 'time_zone = "America/Chicago"')
        home.write(hour(number))
    assert observed_hours(home) == 11


@pytest.mark.parametrize("how", ["rotated", "copied and truncated", "copied and deleted"])
def test_a_file_that_has_moved_to_another_name_can_still_be_corrected(new_home, how):
    home = new_home("insects").start(RADAR).write({"radar/a.csv": night_list()})
    if how == "rotated":
        (home.root / "radar/a.csv").rename(home.root / "radar/b.csv")
    else:
        home.write({"radar/b.csv": night_list()})
    if how == "copied and deleted":
        (home.root / "radar/a.csv").unlink()
    else:
        home.write({"radar/a.csv": night_list(1)})
    settings, files = RADAR + 'time_zone = "Asia/Shanghai"', home.root.glob("radar/*")
    clean = new_home("insects").start(settings).write({f"radar/{path.name}": path.read_bytes() for path in files})
    assert home.start(settings).contents() == clean.contents()


def test_retry_brings_back_what_was_forgotten_even_if_its_file_is_gone(new_home):
    home = new_home("insects").start(RADAR).write({"radar/a.nc": netcdf_file(NIGHT)})
    before = home.contents(), home.rows("SELECT * FROM stations")
    (home.root / "radar/a.nc").unlink()
    assert (
        home.forget("a.nc").events() == []
        and not home.rows("SELECT longitude FROM stations WHERE code = 'RADAR'")[0][0]
    )
    assert (home.retry("a.nc").contents(), home.rows("SELECT * FROM stations")) == before


def test_a_name_with_a_folder_forgets_only_that_file_and_a_corrected_name_comes_in(new_home):
    site = '[streams.spread-f.sites.{0}]\nsources = [{{ type = "folder", path = "{0}" }}]\n'.format
    home = new_home("spread-f").start(site("A1") + site("B2"))
    home.write({f"{code}/IMG_20140316_2300.png": picture("S") for code in ("A1", "B2")})
    assert [event["site"] for event in home.forget("./A1/IMG_20140316_2300.png").events()] == ["B2"]
    (home.root / "A1/IMG_20140316_2300.png").rename(home.root / "A1/IMG_20130316_2300.png")
    assert [(event["site"], event["start"][:4]) for event in home.scan().events()] == [("A1", "2013"), ("B2", "2014")]


def test_a_merge_is_taken_back_with_its_reviews_and_without_the_files(new_home):
    files = inbox("spread-f", night("SS..SS", "AA111") | night(".SS", "BB222"))
    later, homes = inbox("spread-f", night(".......S", "AA111")), [new_home("spread-f").start() for _ in range(2)]
    for home in homes:
        home.write(files)
        for event, verdict in zip(home.events(), (ReviewVerdict.CONFIRMED, ReviewVerdict.REJECTED), strict=True):
            with home.catalog.transaction() as db:
                writing.review_event(db, event["id"], verdict)
    merged, clean = homes[0].rename_site("AA111", "BB222").write(later), homes[1].write(later)
    for path in merged.root.glob("inbox/*/*"):
        path.unlink()
    assert merged.undo_rename("AA111", "BB222").contents() == clean.contents()
    assert merged.rows("SELECT site FROM reviews") == [("AA111",), ("BB222",)]


def test_a_review_made_since_a_rename_goes_back_with_its_data(new_home):
    home = new_home("spread-f").start().write(inbox("spread-f", night("SS")))
    for verdict, new_name in ((ReviewVerdict.REJECTED, "NEW"), (ReviewVerdict.CONFIRMED, None)):
        with home.catalog.transaction() as db:
            writing.review_event(db, 1, verdict)
        if new_name:
            home.rename_site("JI91J", new_name)
    assert [(each["site"], each["review"]) for each in home.undo_rename("JI91J", "NEW").events()] == [
        ("JI91J", "confirmed")
    ]


def test_the_settings_of_a_renamed_site_apply_under_either_code(new_home):
    home = new_home("spread-f").start().write({"inbox/spread-f/IONO_20220101_0000.png": picture("S")})
    home.rename_site("UNKNOWN", "MINE").start('[streams.spread-f.sites.MINE]\ntime_zone = "Asia/Tokyo"')
    assert [(event["site"], event["start"]) for event in home.events()] == [("MINE", "2021-12-31T15:00:00Z")]
    home.rename_site("MINE", "OURS").start("[streams.spread-f.sites.MINE]\nlongitude = 15")
    assert home.rows("SELECT site, offset_s FROM clocks") == [("OURS", 3600)]


def test_taking_a_site_out_of_the_settings_changes_none_of_its_results(new_home):
    home = new_home("insects").start(RADAR + 'time_zone = "Asia/Tokyo"').write({"radar/a.csv": target_list()})
    events = home.events()
    assert home.start("").events() == events


def test_a_copy_of_a_home_follows_its_own_files(new_home):
    original, copy = new_home("spread-f").start().write(inbox("spread-f", night("S"))), new_home("spread-f")
    original.close()
    shutil.copytree(original.root, copy.root, dirs_exist_ok=True)
    assert copy.start().write(inbox("spread-f", night("N"))).rows("SELECT outcome FROM coverage") == [("normal",)]
    assert copy.rows("SELECT count(*) FROM observations") == [(1,)]
