import json
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from echowatch.api import open_catalog
from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.events import results, tracking
from echowatch.catalog.inputs import sites
from echowatch.catalog.queries import event_list, rates
from echowatch.catalog.queries.selection import Binning, select
from echowatch.catalog.reviews import writing
from echowatch.catalog.reviews.records import ReviewVerdict
from echowatch.core.records import Coverage, Detection, Findings, Window
from echowatch.core.stations import Station
from echowatch.streams.registry import STREAMS
from tests.spread_f.files import MIDNIGHT, night
from tests.support.daemon import echowatch

pytest_plugins = ["tests.support.observatory"]


def test_hours_of_local_time_with_unobserved_ones_blank(command):
    bins = {rate["hour"]: rate for rate in json.loads(command("rates --site JI91J --format json"))}
    # Midnight UTC is 18:52:48 there. Of the 20:00 hour a quarter was unsure, and a third of the rest spread.
    assert [hour for hour, rate in bins.items() if rate["rate"] is not None] == [18, 19, 20, 21]
    assert [(bins[hour]["rate"], bins[hour]["observed_h"]) for hour in (18, 19, 20)] == [
        (0, 0.12),
        (0.75, 1),
        (0.3333, 0.75),
    ]
    assert bins[19]["low"] < 0.2 and bins[19]["high"] > 0.95 and bins[3]["low"] is None
    assert (
        command("rates --site JI91J --format csv").splitlines()[4]
        == "spread-f,JI91J,,local,3,,,,0.0,0.0,0,0.0,{},,,False,,,,"
    )
    lines = command("rates --site JI91J --by climatology").splitlines()
    assert (lines[2], lines[13].split()) == ("Jan", ["Dec", "0", "75", "33", "0"])
    assert "(times in UTC)" in command("rates --site XY123")


def test_a_rate_gives_its_unusable_time_with_the_reasons_and_the_bounds(bench):
    bench.feed(night("SUUUN", "XY123"))
    with open_catalog(bench.folder) as catalogue:
        (total,), (first, second, *_) = catalogue.rates("total"), catalogue.rates("hour")
    assert (total.rate, total.at_least, total.at_most, total.unusable_h) == (0.5, 0.2, 0.8, 0.75)
    assert total.unusable_reasons == dict(bench.rows("SELECT DISTINCT reason, 0.75 FROM coverage WHERE NOT usable"))
    assert [rate.mostly_unusable for rate in (total, first, second)] == [True, True, False]
    table = echowatch("rates", "--by", "total", "--home", bench.folder).stdout
    assert all(each in table for each in ("20.0% to  80.0%", "mostly unusable", *total.unusable_reasons))
    assert next(iter(total.unusable_reasons)) in echowatch("status", "--home", bench.folder).stdout


def test_a_day_that_is_wholly_unusable_has_bounds_but_no_rate(bench):
    bench.feed(night("UU", "XY123"))
    with open_catalog(bench.folder) as catalogue:
        assert [(r.bin, r.rate, r.at_least, r.at_most) for r in catalogue.rates("day")] == [
            ({"day": "2022-01-01"}, None, 0, 1)
        ]
        assert catalogue.rates("day", since="2030") == []


def test_rates_by_type_add_up_and_follow_reviews(bench):
    bench.feed(night("SSNSNN", "XY123"))
    with bench.catalog.transaction() as db:
        for event, name in ((1, "range"), (2, "frequency")):
            writing.review_event(db, event, ReviewVerdict.RELABELLED, details={"spread_type": name})
        writing.review_sounding(db, "spread-f", "XY123", MIDNIGHT.timestamp() + 4500, "spread-f", True)
    with open_catalog(bench.folder) as catalogue:
        hours = {rate.type: rate.detected_h for rate in catalogue.rates("total", type="each")}
        assert hours == {"frequency": 0.25, "range": 0.5, "unknown": 0.25}
        for counted in (False, True):
            assert [[e.id for e in catalogue.events(type=name, counted=counted)] for name in hours] == [[2], [1], [3]]


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({}, [1, 2]),
        ({"since": "2021-12-31", "until": "2022-01-05"}, [1, 2]),
        ({"since": "2022-01-01T00:50Z"}, [2]),
        ({"until": "2022-01-01T00:50Z"}, [1]),
        ({"hours": "20:00-21:00"}, [2]),
    ],
)
def test_the_events_behind_a_bin_are_those_of_its_local_day_within_the_chosen_time(bench, chosen, expected):
    bench.feed(night("NSNNNNSN"))
    with bench.catalog.read() as db:
        (day,) = rates.rates(db, select(**chosen), Binning.DAY)
        assert (day.bin, day.detected_h) == ({"day": "2021-12-31"}, len(expected) / 4)
        assert [event["id"] for event in event_list.events(db, select(**rates.bin_filters(chosen, day)))] == expected


def test_land_cover_counts_passes_however_long_each_is(bench):
    stream, first = STREAMS["land-cover"], MIDNIGHT.timestamp() - 10
    window, orbit = Window("AREA", first, first + 12 * 86_400, ()), {"relative_orbit": 1}
    coverage = [
        Coverage(first + day * 86_400, first + day * 86_400 + length_s, "", day < 3, not day, 0, reason, None, orbit)
        for day, (length_s, reason) in enumerate([(50, None), (25, None), (5, None), (25, "outside the area")])
    ]
    change = Detection(stream.detector.kinds[0], first, first + 2 * 86_400, 1, details={"bbox": [0, 0, 1, 1]})
    with bench.catalog.transaction() as db:
        engine_id = results.register_engine(db, stream.bundle(), 1, "0", "cpu", "any")
        results.replace_window(db, stream.name, window, 0, Findings(coverage, [change]), engine_id)
        tracking.retrack(db, stream.name, stream.tracker, [window], set())
    with open_catalog(bench.folder) as catalogue:
        (rate,) = catalogue.rates("total")
        assert (rate.passes, rate.detected_passes, rate.unusable_passes) == (3, 1, 1)
        assert (rate.rate, rate.at_least, rate.at_most) == (0.3333, 0.25, 0.5)
        assert [each.bin for each in catalogue.rates("day") if each.rate] == [{"day": "2021-12-31"}]
    assert "1 of 4 passes" in echowatch("rates", "--by", "total", "--home", bench.folder).stdout


@pytest.mark.parametrize("by", ["total", "hour", "day", "month", "year", "season", "climatology"])
def test_every_binning_adds_up_to_the_coverage(home, by):
    with open_catalog(home) as catalogue:
        for site in catalogue.query("SELECT * FROM site_totals"):
            rates = catalogue.rates(by, stream=site["stream"], site=site["site"])
            for name in ("observed", "detected"):
                assert sum(getattr(r, f"{name}_h") for r in rates) == pytest.approx(site[f"{name}_s"] / 3600, abs=0.01)
        assert not any(rate.days for rate in catalogue.rates(by, since="2030"))


def test_dates_months_hours_and_kinds_narrow_the_time(home):
    with open_catalog(home) as catalogue:

        def total(**filters):
            return [(rate.rate, rate.observed_h) for rate in catalogue.rates("total", **filters)]

        assert total(site="JI91J", since="2021-12-31", until="2021-12-31") == [(0.5, 2)]
        assert total(site="JI91J", months="nov-feb", hours="19-20") == [(0.75, 1)]
        assert total(site="JI91J", months=3) == [(None, 0)]
        assert total(kind="insect-layer")[0][0] == pytest.approx(4 / 6, abs=0.05)
        assert total(stream="insects", kind="insect-landing")[0][0] == 0


def test_a_corrected_longitude_moves_the_hours(home):
    with closing(CatalogWriter(home / "catalog.db")) as catalog, catalog.transaction() as db:
        sites.register_stations(db, [Station("XY123", None, 0, 90)])
    with open_catalog(home) as catalogue:
        assert [(r.clock, r.bin, r.rate) for r in catalogue.rates(site="XY123") if r.days] == [
            ("local", {"hour": 6}, 0.5)
        ]


@pytest.mark.parametrize(("nights", "chance"), [(5, 0.5), (30, 0.1), (30, 0.5), (120, 0.3)])
def test_the_intervals_hold_the_truth_though_a_night_is_all_of_a_piece(home, nights, chance):
    """Each year is one trial. A night with spread has from 1 to 11 of its 12 hours spread."""
    random, years = np.random.default_rng(0), np.arange("1700", "2000", dtype="datetime64[Y]")
    dusks = (years.astype("datetime64[h]").astype(int)[:, None] + 24 * np.arange(nights) + 18).ravel()
    lengths = random.integers(1, 12, len(dusks)) * (random.random(len(dusks)) < chance)
    rows = (
        (dusk + h, 3600 * (h < n))
        for dusk, n in zip(dusks.tolist(), lengths.tolist(), strict=True)
        for h in range(0, 12)
    )
    with closing(CatalogWriter(home / "catalog.db")) as catalog, catalog.transaction() as db:
        db.executemany(f"INSERT INTO hours VALUES ('spread-f', 'XY123', ?, 3600, 0, ?{', NULL' * 6})", rows)
    with open_catalog(home) as catalogue:
        rates = catalogue.rates("year", site="XY123", until="1999")
    assert np.mean([rate.low <= chance / 2 <= rate.high for rate in rates]) >= 0.93
    assert np.mean([rate.high - rate.low for rate in rates]) < 1.6 / np.sqrt(nights)


@pytest.mark.parametrize("by", ["hour", "day", "climatology"])
def test_plots(command, tmp_path, by):
    command(f"rates --by {by} --site JI91J --plot", tmp_path / "rates.png")
    assert len(Image.open(tmp_path / "rates.png").convert("RGB").getcolors(2**16)) > 100
