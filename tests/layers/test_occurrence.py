from dataclasses import replace

import numpy as np
import pytest

from echowatch.api.occurrence import days_from_solstice
from echowatch.catalog.queries.selection import SelectionError
from echowatch.core.times import DAY_S
from tests.insects import nights
from tests.layers.skies import ALTITUDE_KM, layer, run_with
from tests.pmse.runs import LATE_EVENING, part_of

MINUTES = np.arange(200)


def steady_run(first, last, height_km=85, **changes):
    return run_with(layer(height_km, width_km=1.5) * ((first <= MINUTES) & (last > MINUTES)), **changes)


def at(rows, height_m):
    return [row for row in rows if row["height_m"] == height_m]


@pytest.mark.parametrize(
    ("by", "filters"),
    [
        ("total", {}),
        ("hour", {}),
        ("day", {}),
        ("season", {}),
        ("total", {"hours": "2-4"}),
        ("hour", {"since": "2021-07-04"}),
        ("total", {"until": "2021-07-02T01:10Z", "months": "jul"}),
    ],
)
def test_at_the_height_of_the_only_layer_it_is_the_rate(observe_pmse, by, filters):
    later = steady_run(100, 190, seed=2, record_s=48, start=LATE_EVENING + 2 * DAY_S + 17)
    api = observe_pmse(part_of(steady_run(25, 140), 0, 80), part_of(steady_run(25, 140), 95, 200), later).api
    rows, rates = api.occurrence(by, **filters), api.rates(by, **filters)
    assert any(rate.detected_h for rate in rates)
    for row, rate in zip(at(rows, 85_000), rates, strict=True):
        for name in ("rate", "low", "high", "observed_h", "detected_h", "days", "unusable_h"):
            assert row[name] == pytest.approx(getattr(rate, name), abs=0.0011), name
    assert not any(row["detected_h"] for row in at(rows, 80_000) + at(rows, 90_000))


def test_a_height_counts_only_while_it_was_measured(observe_pmse):
    run = steady_run(0, 100)
    run.log_density[ALTITUDE_KM > 90.5, 100:] = np.nan
    rows = observe_pmse(run).api.occurrence(step="1km")
    assert [row["height_m"] for row in rows] == list(range(75_000, 96_000, 1000))
    (low,), (high,) = at(rows, 85_000), at(rows, 93_000)
    assert (low["rate"], low["observed_h"], low["unusable_h"]) == (0.5, 3.333, 0)
    assert (high["rate"], high["observed_h"], high["unusable_h"], high["at_most"]) == (0, 1.667, 1.667, 0.5)


def test_it_follows_reviews(observe_pmse):
    observed = observe_pmse(steady_run(20, 80))
    observed.command("review reject 1")
    span = "--start 2021-07-02T01:30Z --end 2021-07-02T02:00Z --bottom 87km --top 89km"
    observed.command(f"review missed --stream pmse --site TRO-VHF {span}")
    rows, (rate,) = observed.api.occurrence(), observed.api.rates("total")
    assert at(rows, 85_000)[0]["rate"] == 0 and at(rows, 88_000)[0]["rate"] == rate.rate == 0.15
    observed.command("review undo 1")
    assert at(observed.api.occurrence(), 85_000)[0]["rate"] == pytest.approx(0.3, abs=0.01)


def test_years_share_their_days_of_season(observe_pmse, tmp_path):
    runs = steady_run(0, 200), steady_run(0, 0, start=LATE_EVENING + 365 * DAY_S)
    observed = observe_pmse(*runs, steady_run(0, 0, start=LATE_EVENING + 2 * DAY_S))
    rows = at(observed.api.occurrence("day-of-season"), 85_000)
    assert [(row["day_of_season"], row["rate"], row["days"]) for row in rows] == [
        (11, 0.5, 2),
        (12, None, 0),
        (13, 0, 1),
    ]
    for by, label in (("total", "95% interval"), ("hour", "Local time (h)"), ("day-of-season", "summer solstice")):
        observed.command(f"occurrence --by {by} --plot", tmp_path / "a.svg", "--out", tmp_path / "a.parquet")
        assert label in (tmp_path / "a.svg").read_text()


def test_the_southern_season_runs_through_the_new_year():
    days = np.array(["2020-11-21", "2020-12-21", "2021-01-10", "2021-06-21"], "datetime64[D]").astype(np.int64)
    assert days_from_solstice(days, is_south=True).tolist() == [-30, 0, 20, 182]
    assert days_from_solstice(days, is_south=False)[-1] == 0


def test_insects_are_counted_by_kind_and_overlapping_events_once(observe_insects):
    t = nights.hours(6)
    night = nights.night(nights.take_off(t, 0.7) + nights.layer(t, 2, 5, 1100))
    api = observe_insects(replace(night, values=np.where(abs(t - 5.6) < 0.2, np.nan, night.values))).api
    (rate,), rows = api.rates("total", kind="insect-layer"), api.occurrence(kind="insect-layer")
    (row,) = at(rows, 1100)
    assert (row["observed_h"], row["unusable_h"]) == (rate.observed_h, rate.unusable_h) and rate.unusable_h > 0.3
    assert row["rate"] == pytest.approx(rate.rate, abs=0.005) and at(rows, 300)[0]["rate"] == 0
    assert at(api.occurrence(), 300)[0]["detected_h"] == pytest.approx(0.8, abs=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": "1m"}, "from 50 to 25000 m"),
        ({"step": "tall"}, "step: cannot read 'tall'"),
        ({"by": "climatology"}, "choose from total"),
        ({"type": "range"}, "filtered only by"),
        ({"kind": "spread-f"}, "no kind of event that has layers"),
    ],
)
def test_what_cannot_be_counted_is_refused(observe_pmse, arguments, message):
    with pytest.raises(SelectionError, match=message):
        observe_pmse(part_of(steady_run(0, 0), 0, 10)).api.occurrence(**arguments)
