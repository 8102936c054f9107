"""How readers turn local times, zones and impossible dates into UTC."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import netCDF4
import numpy as np
import pytest

from echowatch.core.times import iso
from echowatch.errors import BadInput, NotReady
from echowatch.ingest.eiscat import profiles
from echowatch.ingest.insects import scans
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.reading import Site
from echowatch.pipeline.read import read_file
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.streams.registry import STREAMS
from tests.pmse.runs import run_of, sky
from tests.pmse.test_readers import madrigal_table, table_of
from tests.spread_f import files

OSLO = ZoneInfo("Europe/Oslo")
# The clocks in Oslo went back at 01:00 UTC.
AUTUMN_NIGHT = [datetime(2021, 10, 30, 23, 30, tzinfo=UTC) + timedelta(minutes=n) for n in range(180)]
ASKS_FOR_ZONE = "the site's time_zone"


@pytest.fixture
def read(tmp_path):
    def read(stream, content, zone=None, name="file", folder="JI91J", **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        site = Site(folder, input=InsectInput(**settings), time_zones={"JI91J": zone and ZoneInfo(zone)})
        observations, note = read_file(STREAMS[stream], tmp_path / name, site)
        read.note = note or observations[0].note
        return observations

    return read


def starts(observations):
    return [start for each in scans.decode(observations) for start in each.records["start"].tolist()]


@pytest.mark.parametrize(
    ("name", "zone", "time"),
    [
        *((f"2013-03-16T{t}", "Asia/Tokyo", "17T00:00") for t in ("21:00:00-03:00", "21:00-03:00", "21:00-03")),
        *((f"20130316{t}", None, "17T00:00") for t in ("T2100-03", "T210000-0300", "_210000-0300", "_2100_UTC-3")),
        ("2013-03-16T21-00-00-03-00", None, "17T00:00"),
        ("2013-03-16T21:00:00.250+05:30", None, "16T15:30"),
        ("20130316_2100+8", None, "16T13:00"),
        ("2013-03-16 09.00.00 PM", None, "16T21:00"),
        ("Screenshot 2013-03-16 at 9.00.00\N{NARROW NO-BREAK SPACE}PM", None, "16T21:00"),
        ("20130316_1215am", None, "16T00:15"),
        ("2013-03-16 12.15 p.m. JST", None, "16T03:15"),
        ("20130316_0900_AMP", None, "16T09:00"),
        ("JI91J_2013075220000_saved_20240101_1200", None, "16T22:00"),
        ("JI91J_2013075220000_20240101_1200_JST", None, "16T22:00"),
        ("exported 2024-01-01 12.00 of 20130316_2200", None, "16T22:00"),
        ("20130316_2200_20130316_2205", None, "16T22:00"),
        ("20130317_0700JST_20130316_2200UT", None, "16T22:00"),
        ("20130316_2100_JST", "America/Lima", "16T12:00"),
        ("20130316_2100_cat_scan", None, "16T21:00"),
        *((f"20130316_1700{mark}", "America/Lima", "16T22:00") for mark in ("", "LT", "_IO_local", "00-01")),
        *((f"20130316_1700{mark}", "America/Lima", "16T17:00") for mark in ("Z", "_UT", " utc")),
        ("UT_20130316_1700", "America/Lima", "16T17:00"),
        ("20130316_1700_IST", "Asia/Kolkata", "16T11:30"),
        ("20130316_1700_CST", "Asia/Shanghai", "16T09:00"),
        ("20130316_1700_CST", "America/Chicago", "16T23:00"),
        ("20130316_1700_LST", "America/Chicago", "16T23:00"),
    ],
)
def test_the_time_in_a_name(read, name, zone, time):
    (found,) = read("spread-f", files.picture("U"), zone, f"{name}.png")
    assert iso(found.start) == f"2013-03-{time}:00Z"


@pytest.mark.parametrize(
    ("name", "zone", "reason"),
    [
        *((f"20130316_1700{mark}", None, ASKS_FOR_ZONE) for mark in ("_LT", "_IST", "CST", "00-03")),
        ("20130316_1700_IST", "America/Lima", ASKS_FOR_ZONE),
        ("20130316_2200_20240101_1200", None, "several times"),
        ("20211031_0230", "Europe/Oslo", "change of the clocks"),
        ("20210328_0230", "Europe/Oslo", "change of the clocks"),
    ],
)
def test_a_name_with_several_meanings_is_refused(read, name, zone, reason):
    with pytest.raises(BadInput, match=reason):
        read("spread-f", files.picture("U"), zone, f"{name}.png")


def test_a_file_in_the_inbox_takes_the_zone_of_the_site_that_it_names(read):
    for station, time in (("JI91J", "22:00"), ("AU930", "17:00")):
        (found,) = read("spread-f", files.picture("U"), "America/Lima", f"{station}_20130316_1700.png", None)
        assert iso(found.start) == f"2013-03-16T{time}:00Z"


@pytest.mark.parametrize(
    ("clock", "zone"),
    [
        ("2022.01.01 (001) 09:00:00.000 JST", None),
        ("2022.01.01 (001) 09:00:00 UTC+9", None),
        ("2021-12-31 09:00 PM -03:00", None),
        ("2021-12-31 19:00 (LT)", "America/Lima"),
        ("2021-12-31 19:00", "America/Lima"),
        ("2022-01-01 00:00 UT", "America/Lima"),
        ("2022-01-01 09:00\nTime zone: Asia/Tokyo", None),
    ],
)
def test_the_time_in_a_text_ionogram(read, clock, zone):
    echoes = files.echo_list(files.sweep()).replace("2022.01.01 (001) 00:00:00.000", clock)
    power = files.power_table(files.sweep()).replace("2022-01-01 09:00", clock).replace("Shigaraki", "Jicamarca")
    assert [read("spread-f", text, zone)[0].start for text in (echoes, power)] == [files.MIDNIGHT.timestamp()] * 2


@pytest.mark.parametrize("line", ["Start time: 2022-01-01 09:00 IST", "Start time (LT): 2022-01-01 09:00"])
def test_a_text_ionogram_in_an_unknown_zone_is_refused(read, line):
    text = files.power_table(files.sweep()).replace("Start time: 2022-01-01 09:00", line)
    with pytest.raises(BadInput, match=ASKS_FOR_ZONE):
        read("spread-f", text.replace("Shigaraki", "Jicamarca"))


def test_formats_that_are_in_utc_ignore_the_zone_and_the_name(read):
    for content in (files.digisonde(files.sweep()), files.vipir(files.sweep()), files.sao()):
        (found,) = read("spread-f", content, "America/Lima", "20130316_2200_20240101_1200_LT")
        assert found.start == files.MIDNIGHT.timestamp()


def table(form, cells, heading="time"):
    """A list or a matrix with one scan for each of these times."""
    if form == "by height":
        return "\n".join(",".join(row) for row in (["z", *cells], *([z] + ["1"] * len(cells) for z in ("200", "208"))))
    columns, rows = {
        "list": ("x,y,z", ["600,0,200"]),
        "by scan": ("200,208", ["1,1"]),
        "by cell": ("height,count", ["200,1", "208,1"]),
    }[form]
    return f"{heading},{columns}\n" + "".join(f"{cell},{row}\n" for cell in cells for row in rows)


@pytest.mark.parametrize("form", ["list", "by scan", "by cell"])
@pytest.mark.parametrize(
    ("heading", "cell", "zone", "settings"),
    [
        *((heading, "2021-08-15 19:30", "Asia/Tokyo", {}) for heading in ("time", "time_local", "LocalTime", "LT")),
        *((heading, "2021-08-15 19:30", None, {}) for heading in ("time (JST)", "time_jst", "Time [UTC+9]")),
        *((heading, "2021-08-15 10:30", "Asia/Tokyo", {}) for heading in ("time_utc", "UTC", "timeUTC")),
        *(("time", f"2021-08-15 {t}", None, {}) for t in ("19:30 JST", "7:30 p.m. (JST)", "07:30 GMT-3", "16:00+0530")),
        ("time", "2021-08-15 18:30 CST", "Asia/Shanghai", {}),
        ("time", "2021-08-15 16:15 LT", "Asia/Kathmandu", {}),
        ("time", "2021-08-15 11:30 WEST", "Europe/Lisbon", {}),
        ("time", "1629023400", "Asia/Tokyo", {}),
        ("time", "2021-08-15 18:30", "Asia/Tokyo", {"time_zone": "Asia/Shanghai"}),
        ("time", "2021-08-15 10:30", "Asia/Tokyo", {"time_zone": "UTC"}),
        ("time_local,time_utc", "2021-08-15 19:30,2021-08-15 10:30", None, {}),
        ("date,time,time_zone", "2021-08-15,19:30,Asia/Tokyo", None, {}),
        ("# Times are in JST\ntime", "2021-08-15 19:30", None, {}),
    ],
)
def test_the_time_in_a_table(read, form, heading, cell, zone, settings):
    found = read("insects", table(form, [cell], heading), zone, scan_seconds=60, **settings)
    assert list(map(iso, starts(found))) == ["2021-08-15T10:30:00Z"]


@pytest.mark.parametrize("form", ["list", "by scan"])
@pytest.mark.parametrize(
    ("heading", "mark"), [("time_local", ""), ("time (IST)", ""), ("time", " LT"), ("time", " CST")]
)
def test_a_table_in_an_unknown_zone_is_refused(read, form, heading, mark):
    with pytest.raises(BadInput, match=ASKS_FOR_ZONE):
        read("insects", table(form, [f"2021-08-15 19:30{mark}"], heading))


def counts_netcdf(units, times=(0, 60), name="time", kind="f8", **attributes):
    file = netCDF4.Dataset("counts", "w", format="NETCDF3_CLASSIC", memory=1)
    for axis, values in ((name, times), ("height", (200, 208))):
        file.createDimension(axis, len(values))
        file.createVariable(axis, kind, (axis,))[:] = values
    file.createVariable("counts", "i2", (name, "height"))[:] = 1
    file[name].setncatts({"units": units, **attributes})
    return bytes(file.close())


@pytest.mark.parametrize(
    ("epoch", "zone", "elapsed"),
    [
        *((f"2021-08-15 {t}", "Asia/Tokyo", 0) for t in ("19:30:00", "19:30 LT", "10:30:00 UTC", "10:30:00Z")),
        *((f"2021-08-15 {t}", None, 0) for t in ("10:30:00", "10:30:00 0:00", "19:30:00 JST", "4:30:0 -6:00")),
        ("2021-08-15 UTC", "Asia/Tokyo", 37_800),
        ("1970-01-01", "Asia/Tokyo", 1_629_023_400),
        ("2021-01-01", "Europe/Oslo", 226 * 86_400 + 45_000),
    ],
)
def test_the_time_in_a_netcdf_matrix(read, epoch, zone, elapsed):
    found = read("insects", counts_netcdf(f"seconds since {epoch}", (elapsed, elapsed + 60)), zone)
    assert iso(found[0].start) == "2021-08-15T10:30:00Z"


@pytest.mark.parametrize(
    ("units", "calendar", "first", "minute"),
    [
        *((f"{unit} since 2021-08-15 10:00:00 0:00", "standard", 1800, 60) for unit in ("s", "sec", "Seconds")),
        *((f"min since {t}", "gregorian", 30, 1) for t in ("2021-8-15 10", "20210815T100000Z", "2021/08/15 10:00")),
        *((f"min since 2021-08-15 {t}", "standard", 30, 1) for t in ("4:0:0.0 -6", "15:30 +5:30", "15:30:00+0530")),
        ("hours  since  2021-08-15T00:00:00.000Z", "proleptic_gregorian", 10.5, 1 / 60),
        ("nanoseconds since 2021-08-15 10:30:00", "proleptic_gregorian", 0, 6e10),
        ("hours since 1-1-1 00:00:0.0", "standard", 738_018 * 24 + 10.5, 1 / 60),
        ("hours since 0001-01-01", "proleptic_gregorian", 738_016 * 24 + 10.5, 1 / 60),
        ("minutes since 2021-08-02 10:30", "julian", 0, 1),
        ("minutes since 2020-01-01", "noleap", (365 + 226) * 1440 + 630, 1),
        ("minutes since 2021-01-01", "360_day", 224 * 1440 + 630, 1),
    ],
)
def test_the_forms_and_calendars_of_cf_time(read, units, calendar, first, minute):
    found = read("insects", counts_netcdf(units, (first, first + minute), calendar=calendar))
    assert starts(found) == pytest.approx([1_629_023_400, 1_629_023_460], abs=1e-3)


@pytest.mark.parametrize("units", ["seconds", "months since 2021-08-01", "s since 15/08/21", "s since 2021-13-01"])
def test_cf_time_without_one_meaning_is_refused(read, units):
    with pytest.raises(BadInput, match="gives no date"):
        read("insects", counts_netcdf(units))


def test_unix_time_in_32_bit_floats_is_refused(read):
    with pytest.raises(BadInput, match="32-bit"):
        read("insects", counts_netcdf("seconds since 1970-01-01", 1_629_023_400 + 66 * np.arange(20), kind="f4"))


def test_a_netcdf_matrix_in_an_unknown_zone_is_refused(read):
    units = "seconds since 2021-08-15 19:30"
    for content in (counts_netcdf(f"{units} IST"), counts_netcdf(units, name="time_local")):
        with pytest.raises(BadInput, match=ASKS_FOR_ZONE):
            read("insects", content)


FORMS = ["list", "by scan", "by cell", "by height"]


@pytest.mark.parametrize("form", FORMS)
def test_the_order_of_the_rows_resolves_the_repeated_hour(read, form):
    cells = [f"{time.astimezone(OSLO):%Y-%m-%d %H:%M}" for time in AUTUMN_NIGHT]
    found = read("insects", table(form, cells), "Europe/Oslo", scan_seconds=60)
    assert (starts(found), read.note) == ([time.timestamp() for time in AUTUMN_NIGHT], None)
    # Starting within it, the rows before the step back could be from either hour.
    found = read("insects", table(form, cells[40:]), "Europe/Oslo", scan_seconds=60)
    assert starts(found) == [time.timestamp() for time in AUTUMN_NIGHT[90:]]
    assert "change of the clocks" in read.note


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("place", [0, 5, 10])
@pytest.mark.parametrize("wrong", ["2201-08-15 10:30", "1970-01-01 00:05", "9999-12-31 23:59", "2021-03-28 02:30"])
def test_one_impossible_time_is_left_out_of_a_table(read, form, place, wrong):
    cells = [f"2021-08-15 12:{minute}" for minute in range(30, 40)]
    expected = read("insects", table(form, cells), "Europe/Oslo")
    found = read("insects", table(form, [*cells[:place], wrong, *cells[place:]]), "Europe/Oslo")
    assert [each.payload for each in found] == [each.payload for each in expected]
    assert "left out" in read.note


def test_one_impossible_time_is_left_out_of_the_other_formats(read):
    found = read("insects", counts_netcdf("seconds since 2021-08-15", (0, 6e9, 60, np.nan, -1.6289e9)))
    assert len(starts(found)) == 2 and read.note.startswith("record 2: it is dated 2211")
    day = b"".join(files.sao(files.MIDNIGHT.replace(year=year)) for year in (2022, 2201, 1970))
    assert len(read("spread-f", day)) == 1 and read.note.startswith("line 7: it is dated 2201")
    rows = table_of(madrigal_file(run_of(sky(records=5))))
    columns = {name: rows[name].astype(float) for name in rows.dtype.names}
    for edge in ("ut1_unix", "ut2_unix"):
        columns[edge][rows["recno"] == rows["recno"][-1]] += 6e9
    assert len(profiles.decode(read("pmse", madrigal_table(**columns)))) == 4 and "record 5" in read.note


@pytest.mark.parametrize("form", FORMS)
def test_a_table_that_is_all_in_the_future_is_tried_again(read, form):
    with pytest.raises(NotReady, match="in the future"):
        read("insects", table(form, ["2201-08-15 10:30", "2201-08-15 10:31"]))
