"""Files that grow or are half written: what was read before keeps its bytes, and what is incomplete is left out."""

import hashlib
import json
import random
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import netCDF4
import numpy as np
import pytest

from echowatch.errors import BadInput
from echowatch.ingest.eiscat import profiles
from echowatch.ingest.insects import target_list
from echowatch.ingest.insects.reader import follow_targets
from echowatch.ingest.netcdf import open_classic
from echowatch.ingest.reading import NO_SITE, Site
from echowatch.pipeline.read import read_file
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.insects.files import netcdf_file
from echowatch.simulate.insects.radar import ScanPlan, cloud_radar, record
from echowatch.streams.registry import STREAMS
from tests.insects.nights import EVENING, hours, layer, night
from tests.pmse.runs import run_of, sky
from tests.pmse.test_readers import madrigal_table, madrigal_text, table_of
from tests.spread_f import files
from tests.test_reader_times import AUTUMN_NIGHT, OSLO, table

IN_OSLO = Site("OSLO", time_zones={"OSLO": OSLO})
ROWS = [f"{EVENING + 10 * n},600,0,{200 + n % 700}\n" for n in range(1500)]
HEADER = "time,x,y,z\n"


@pytest.fixture
def read(tmp_path):
    def read(stream, content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(STREAMS[stream], tmp_path / "file", NO_SITE).observations

    return read


def assert_starts_alike(part, whole):
    assert part[:-1] == whole[: len(part) - 1]


@pytest.mark.parametrize("is_cloudnet", [False, True])
def test_the_earlier_blocks_of_a_matrix_keep_their_bytes_when_its_spacing_wanders(read, is_cloudnet):
    rng = np.random.default_rng(1)
    day = record(rng, ScanPlan(EVENING, 3, cloud_radar(rng), 30)) if is_cloudnet else night(layer(hours(6), 0, 1, 700))
    count = len(day.start)
    day = replace(day, start=EVENING + np.cumsum(np.linspace(58, 40, count) + rng.uniform(0, 4, count)))
    whole = read("insects", netcdf_file(day))
    assert len(whole) > 4
    for n in range(10, count, 23):
        part = replace(day, start=day.start[:n], values=day.values[:n], rain=day.rain[:n])
        assert_starts_alike(read("insects", netcdf_file(part)), whole)


def test_the_earlier_blocks_of_a_madrigal_file_keep_their_bytes_when_later_records_have_more_gates(read):
    rows = table_of(madrigal_file(run_of(sky(records=120))))
    rows = rows[rows["gdalt"] < 85 + rows["recno"] / 12]
    parts = (rows[rows["recno"] < count] for count in (40, 70, 100, 999))
    *earlier, whole = (read("pmse", madrigal_table(**{n: part[n] for n in rows.dtype.names})) for part in parts)
    for part in earlier:
        assert len(part) > 1
        assert_starts_alike(part, whole)


def grow(path, content, cuts, site=NO_SITE):
    """Append a list in pieces, and check after each that the stored blocks are those of a whole reading."""
    stored, bookmark, offsets = {}, None, []
    for first, last in zip([0, *cuts], [*cuts, None], strict=True):
        with path.open("ab") as file:
            file.write(content[first:last])
        increment, whole = (follow_targets(path, site, mark) for mark in (bookmark, None))
        new = {each.start // 3600: each for each in increment.reading.observations}
        if not increment.offset:
            stored = {}
            assert increment.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
        stored = {hour: each for hour, each in stored.items() if not (new and min(new) <= hour <= max(new))} | new
        assert [stored[hour] for hour in sorted(stored)] == whole.reading.observations
        bookmark = increment.bookmark
        offsets.append(increment.offset)
    return offsets


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S.%f", "%d.%m.%Y %H:%M:%S,%f", "days"])
def test_a_list_grows_through_the_change_of_the_clocks_and_past_bad_rows(tmp_path, spelling):
    def spelled(moment):
        days = moment.replace(tzinfo=UTC).timestamp() / 86_400 + 25_569
        return f"{days:.8f}" if spelling == "days" else f'"{moment:{spelling}}"'

    rng = random.Random(0)
    moments = [(minute + timedelta(seconds=rng.uniform(0, 59))).astimezone(OSLO) for minute in AUTUMN_NIGHT]
    cells = list(map(spelled, moments))
    for place, year in ((20, 2201), (70, 1970), (100, 2201)):
        cells.insert(place, spelled(moments[0].replace(year=year)))
    cells.insert(120, "never")
    content = table("list", cells).encode()
    offsets = grow(tmp_path / "live.csv", content, sorted(rng.sample(range(200, len(content)), 120)), IN_OSLO)
    assert all(offsets[1:])
    found = follow_targets(tmp_path / "live.csv", IN_OSLO, None).reading
    assert found.observations[-1].end - found.observations[0].start == pytest.approx(3 * 3600, abs=132)
    assert found.note.endswith("4 bad row(s) left out")


@pytest.mark.parametrize("seed", range(4))
def test_a_list_with_rows_out_of_order_gives_the_blocks_of_a_whole_reading(tmp_path, seed):
    rng, rows = random.Random(seed), ROWS.copy()
    for _ in range(6):
        rows.insert(rng.randrange(9, len(rows)), f"{EVENING + rng.uniform(-9000, 30_000):.1f},600,0,300\n")
    content = "".join([HEADER, *rows]).encode()
    offsets = grow(tmp_path / "live.csv", content, sorted(rng.sample(range(200, len(content)), 60)))
    assert offsets.count(0) < 20


def test_a_last_row_without_an_ending_counts_after_a_gap_unless_its_time_may_be_cut(read):
    assert read("insects", HEADER + ROWS[0] + ROWS[50].rstrip())[0].end == EVENING + 8 * 66
    assert read("insects", f"z,time\n200,{EVENING}\n200,{EVENING + 500}")[0].end == EVENING + 66


@pytest.fixture
def followed(tmp_path):
    (path := tmp_path / "live.csv").write_text("".join([HEADER, *ROWS[:-9]]))
    return path, follow_targets(path, NO_SITE, None).bookmark


@pytest.mark.parametrize(("checked_bytes", "edited"), [(2**22, slice(700, 701)), (4096, slice(700, 900))])
def test_a_list_that_was_edited_and_has_grown_is_read_whole(tmp_path, monkeypatch, checked_bytes, edited):
    monkeypatch.setattr(target_list, "CHECKED_BYTES", checked_bytes)
    (path := tmp_path / "live.csv").write_text("".join([HEADER, *ROWS[:-9]]))
    bookmark, rows = follow_targets(path, NO_SITE, None).bookmark, ROWS.copy()
    path.write_text("".join([HEADER, *rows]))
    assert follow_targets(path, NO_SITE, bookmark).offset
    rows[edited] = [row.replace(",600,", ",100,") for row in rows[edited]]
    path.write_text("".join([HEADER, *rows]))
    assert follow_targets(path, NO_SITE, bookmark).offset == 0


def test_another_file_other_settings_or_an_old_bookmark_lead_to_a_whole_reading(followed):
    path, bookmark = followed
    path.write_text("".join([HEADER, *ROWS]))
    old = json.dumps({"offset": 11, "size": 11, "lines": 1, "fingerprint": "0" * 64, "scans": []})
    assert len(follow_targets(path, NO_SITE, bookmark).reading.observations) == 1
    assert follow_targets(path, IN_OSLO, bookmark).offset == follow_targets(path, NO_SITE, old).offset == 0
    path.with_suffix(".new").write_bytes(path.read_bytes())
    path.with_suffix(".new").replace(path)
    assert follow_targets(path, NO_SITE, bookmark).offset == 0


def test_rows_from_the_future_count_once_the_clock_has_caught_up(followed, monkeypatch):
    path, _ = followed
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: EVENING - 86_400 + 600)
        early = follow_targets(path, NO_SITE, None)
    assert "in the future" in early.reading.note
    path.write_text("".join([HEADER, *ROWS]))
    assert follow_targets(path, NO_SITE, early.bookmark) == follow_targets(path, NO_SITE, None)


@pytest.mark.parametrize("form", ["by scan", "by cell"])
def test_an_incomplete_last_scan_of_a_matrix_is_left_out(read, form):
    cells = [f"{datetime.fromtimestamp(EVENING + 66 * n, UTC):%F %T}" for n in range(12)]
    (expected,), text = read("insects", table(form, cells[:-1])), table(form, cells)
    for cut in range(len(table(form, cells[:-1])) + 1, len(text) - 3):
        (found,) = read("insects", text[:cut])
        assert found.payload == expected.payload and "left out" in found.note


def test_an_incomplete_last_record_of_madrigal_text_is_left_out(read):
    text = madrigal_text(run_of(sky(records=4)))
    whole, lines = profiles.decode(read("pmse", text)), text.splitlines(keepends=True)
    for rest in (b"", lines[-20][:30]):
        (found,) = read("pmse", b"".join(lines[:-20]) + rest)
        assert profiles.decode([found]).tobytes() == whole[:3].tobytes() and "cut short" in found.note


def test_an_incomplete_last_record_of_an_sao_file_is_left_out(read):
    (found,) = read("spread-f", files.sao() + files.sao(files.MIDNIGHT + timedelta(minutes=5))[:-40])
    assert found.start == files.MIDNIGHT.timestamp() and "line 7 is cut short" in found.note


@pytest.mark.parametrize("write", [files.echo_list, files.power_table])
def test_a_text_ionogram_cut_within_its_last_row_is_refused(read, write):
    text = write(files.sweep())
    assert read("spread-f", text[:-1])
    for missing in range(2, 30):
        with pytest.raises(BadInput):
            read("spread-f", text[:-missing])


def test_a_digisonde_file_without_its_last_block_is_refused(read, ionograms):
    with pytest.raises(BadInput, match=r"it ends at 9\.75 of 10 MHz"):
        read("spread-f", (ionograms / "digisonde_raw/MHJ45_2018330151500.RSF").read_bytes()[:-4096])


@pytest.mark.parametrize("records", [0, 1, 30])
def test_a_classic_netcdf_file_with_a_long_header_opens_unless_it_is_cut(tmp_path, records):
    with netCDF4.Dataset(path := tmp_path / "live.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.setncatts({f"note_{n}": "x" * 100 for n in range(80)})
        file.createDimension("time", None)
        file.createVariable("time", "f8", ("time",))[:] = np.full(records, 1.1)
    content = path.read_bytes().rstrip(b"\0")  # the library leaves spare room at the end
    with open_classic(content) as dataset:
        assert dataset["time"].shape == (records,)
    for length in (*range(8, len(content), 97), *range(len(content) - 8 * min(records, 2), len(content))):
        with pytest.raises(BadInput, match="cut short"), open_classic(content[:length]):
            pass
