import gzip
from contextlib import closing
from datetime import UTC, datetime
from itertools import permutations

import pytest

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.indices import store_indices, stored_indices
from echowatch.errors import BadInput, CatalogError
from echowatch.ingest.indices import MAX_FILE_BYTES, parse_indices, read_indices
from tests.conftest import samples
from tests.nights.records import celestrak_csv, celestrak_text, gfz_daily, gfz_three_hourly, run

DAYS = [("2024-05-10", [27, 27, 23, 20, 37, 77, 87, 87], 223.4), ("2024-05-11", [90, 83, 83, 90, 87, 83, 77, 0], None)]
LATER = [("2024-05-12", [13] * 8, 150)]
START = int(datetime(2024, 5, 10, tzinfo=UTC).timestamp())
KP = {START + 10800 * slot: value / 10 for slot, value in enumerate(DAYS[0][1] + DAYS[1][1])}
CSV = celestrak_csv(DAYS, LATER)


@pytest.mark.parametrize(
    "text",
    [
        celestrak_text(DAYS, LATER),
        CSV,
        "\ufeffIndices\r\n" + CSV.replace(",", ";").replace("223.4", "223,4").replace("\n", "\r\n") + ";;;\r\n",
        gfz_daily(DAYS),
        gfz_three_hourly(DAYS),
    ],
    ids=["text", "csv", "spreadsheet", "daily", "three-hourly"],
)
def test_every_form_gives_the_observed_values_and_no_others(text):
    indices = parse_indices(text.encode())
    assert (indices.kp, indices.ap) == (KP, {start: round(20 * kp) for start, kp in KP.items()})
    assert indices.f107 == ({START: 223.4} if "223" in text else {})


def test_a_missing_value_and_a_future_one_are_left_out():
    text = gfz_daily([("2024-05-10", [10] * 8, 100), ("2999-01-01", [10] * 8, 100)]).replace(
        "  1.000   20", " -1.000   20"
    )
    indices = parse_indices(text.encode())
    assert (len(indices.kp), len(indices.ap), len(indices.f107)) == (7, 8, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<!DOCTYPE html><html>Too many requests</html>", "HTML page"),
        ("time,spread_f\n", "no observed Kp"),
        (celestrak_text([], LATER), "no observed Kp"),
        (celestrak_text(DAYS)[:260], "line 5 has 18 values"),
        (CSV.replace("2024-05-11", "11/05/2024"), "line 3: write the date '11/05/2024' with its year first"),
        (CSV.replace("F10.7_DATA_TYPE", "TYPE"), "column F10.7_DATA_TYPE is missing"),
        (CSV.replace(",27,27,", ",2.7,2.7,"), "line 2: 2.7 is not a possible value of kp"),
        (gfz_daily(DAYS).replace("05 11", "02 30"), "line 4: 2024-02-30 is not a date"),
        ("2024 05 10 00.0 00.25 33000.0 33000.1 2.667 12 0", "Hp30"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, message):
    (path := tmp_path / "bad.txt").write_text(text)
    with pytest.raises(BadInput, match=f"bad.txt: .*{message}"):
        read_indices(path)


def test_a_file_may_be_compressed_but_not_too_large(tmp_path):
    (path := tmp_path / "sw.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    assert read_indices(path).kp == KP
    with pytest.raises(BadInput, match="larger than the limit"):
        parse_indices(bytes(MAX_FILE_BYTES + 1))


def test_definitive_and_then_later_values_win_in_any_order(tmp_path):
    early = gfz_daily([("2024-05-10", [10] * 8, 100)], definitive=1)
    middle = celestrak_text([("2024-05-10", [40] * 8, 120), ("2024-05-11", [40] * 8, 120)])
    late = gfz_daily([("2024-05-11", [20] * 8, 110), *LATER])
    with closing(CatalogWriter(tmp_path / "catalog.db")) as catalog, catalog.transaction() as db:
        for order in permutations([early, middle, late]):
            db.execute("DELETE FROM indices")
            for text in order:
                store_indices(db, parse_indices(text.encode()))
            stored = stored_indices(db)
            assert (list(stored.kp.values())[::8], list(stored.f107.values())) == ([1, 2, 1.3], [120, 110, 150])


def test_the_command_imports_all_files_or_none_and_can_start_again(tmp_path):
    good, bad, other = (tmp_path / name for name in ("good.csv", "bad.txt", "other.txt"))
    good.write_text(CSV), bad.write_text("nothing"), other.write_text(gfz_daily(LATER))
    with pytest.raises(CatalogError, match="no catalogue"):
        run(tmp_path, "indices", good)
    (tmp_path / "echowatch.toml").touch()
    assert "33 values are new" in run(tmp_path, "indices", good).stdout
    assert " 0 values are new" in run(tmp_path, "indices", good).stdout
    with pytest.raises(BadInput):
        run(tmp_path, "indices", "--clear", other, bad)
    assert "kp 16 2024-05-10T00:00:00Z 2024-05-12T00:00:00Z CelesTrak" in " ".join(
        run(tmp_path, "indices").stdout.split()
    )
    assert "CelesTrak" not in run(tmp_path, "indices", "--clear", other).stdout


def test_the_real_file_gives_the_storm_of_may_2024_and_stops_before_its_predictions():
    indices = read_indices(samples("forecast") / "SW-All.txt")
    assert (indices.kp[START + 86400], indices.ap[START + 86400], indices.f107[START]) == (9, 400, 223.4)
    assert datetime.fromtimestamp(max(indices.kp), UTC) == datetime(2025, 7, 20, 21, tzinfo=UTC)
