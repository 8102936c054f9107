import csv

import pytest

from echowatch.api import open_catalog
from echowatch.catalog.queries.rates import bin_filters
from echowatch.catalog.queries.selection import SelectionError, select
from tests.nights.records import listed, run


def tallies(home, options):
    rates = listed(home, "rates", "--count", "nights", *options.split())
    return [(each["nights"], each["detected_nights"], each["unusable_nights"]) for each in rates]


def test_a_share_of_nights_has_wilsons_interval_and_bounds(home):
    (rate,) = listed(home, "rates", "--count", "nights", "--by", "total")
    assert [rate[name] for name in ("rate", "low", "high", "at_least", "at_most")] == [0.5, 0.0945, 0.9055, 0.25, 0.75]
    assert "Unusable: 2 of 4 nights." in run(home, "rates", "--count", "nights", "--by", "month").stdout


def test_a_night_that_was_hardly_observed_does_not_count_even_with_an_event(home):
    (night,) = listed(home, "nights", "--since", "2022-04")
    assert (night["verdict"], night["usable_share"] < 0.5) == ("spread-f", True)
    assert tallies(home, "--by total --since 2022-04") == [(0, 0, 1)]


def test_midnight_splits_a_day_but_not_a_night(home):
    hours = {
        by: [(each[by], each["detected_h"]) for each in listed(home, "rates", "--by", by, "--since", "2022-04-01")]
        for by in ("day", "night")
    }
    assert hours == {"day": [("2022-04-01", 1), ("2022-04-02", 0.5)], "night": [("2022-04-01", 1.5)]}
    assert tallies(home, "--by month") == [(2, 1, 1), (0, 0, 1)]
    assert tallies(home, "--by total --months 4") == tallies(home, "--by total --since 2022-04") == [(0, 0, 1)]


def test_with_hours_or_types_only_those_are_judged(home):
    assert tallies(home, "--by total --hours 18-20") == [(3, 1, 0)]
    assert tallies(home, "--by hour --hours 0,19,23") == [(2, 1, 2), (3, 1, 0), (3, 2, 1)]
    assert tallies(home, "--by total --type each") == [(2, 1, 2), (2, 1, 2)]


def test_rates_are_filtered_and_split_by_indices_and_say_what_is_left_out(home):
    assert tallies(home, "--by total --max-kp 3") == [(1, 0, 1)]
    result = run(home, "rates", "--by", "total", "--split", "f107", "--format", "csv")
    rows = csv.DictReader(result.stdout.splitlines())
    hours = {row["split"]: float(row["observed_h"]) for row in rows}
    assert hours == {"f107<=100": 17, "100<f107<=150": 0, "f107>150": 12.75}
    assert "indices are missing: 1." in result.stderr
    assert tallies(home, "--by total --split kp=2,5+ --min-f107 95") == [(0, 0, 0), (1, 1, 1), (0, 0, 0)]


@pytest.mark.parametrize("by", ["total", "night", "month", "season", "climatology"])
@pytest.mark.parametrize("options", [{"count": "nights"}, {"split": "kp=2"}, {"count": "nights", "min_f107": "100"}])
def test_each_rate_leads_to_the_events_behind_it(home, by, options):
    with open_catalog(home) as catalogue:
        rates = [rate for rate in catalogue.rates(by, **options) if rate.observed_h]
        for rate in rates:
            events = list(catalogue.events(**bin_filters(options, rate)))
            assert bool(events) == bool(rate.detected_h)
            assert by == "climatology" or 0.25 * sum(each.details["soundings"] for each in events) == rate.detected_h
    assert any(rate.detected_h for rate in rates)


def test_events_are_chosen_by_night_and_by_index(home):
    def ids(filters):
        return [each["id"] for each in listed(home, "events", *filters.split())]

    assert ids("--until 2022-03-29") == [] and ids("--until 2022-03-29 --whole-nights") == ids("--min-kp 5") == [1, 2]
    assert ids("--since 2022-04-02") == [3] and ids("--since 2022-04-02 --whole-nights") == ids("--max-kp 5") == []


@pytest.mark.parametrize("filters", [{"min_kp": "10"}, {"max_f107": "nan"}, {"split": "dst"}, {"count": "days"}])
def test_a_wrong_filter_says_what_to_write(filters):
    with pytest.raises(SelectionError, match="Write"):
        select(**filters)
