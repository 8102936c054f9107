import runpy
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from echowatch.core.history import NO_HISTORY, History
from echowatch.core.indices import INTERVALS_S, Indices
from echowatch.core.stations import Station, find_station
from echowatch.core.times import DAY_S
from echowatch.forecast.drivers import SpaceWeather
from echowatch.forecast.grid import Clock, joined
from echowatch.forecast.hindcast import hindcast
from echowatch.forecast.model import Basis, Forecasts, NightForecaster
from echowatch.forecast.shipped import JICAMARCA, load_shipped, shipped_for
from echowatch.forecast.skill import outcomes_of, skills
from tests.conftest import samples
from tests.forecast.histories import FIRST, history, indices

PERU, NO_INDICES = Clock.at(-76.8), Indices()


def day(number, hour=0):
    return FIRST + number * DAY_S + hour * 3600


def forecasts(record, since, given=NO_INDICES, clock=None, shipped=None):
    stages = list(hindcast(record, SpaceWeather(given), since, clock, shipped))
    return Forecasts(*map(np.concatenate, zip(*(stage.forecasts for stage in stages), strict=True))), stages


def scores(record, found, clock=PERU):
    return {each.lead: each for each in skills(found, outcomes_of(record, found.start), clock)}


@pytest.mark.parametrize("offset_h", [-5, 1, 9])
def test_it_finds_local_time_and_beats_climatology_despite_gaps(offset_h):
    record = history(500, offset_h)
    record = record.where((record.time // (20 * DAY_S) % 3 > 0) & (np.arange(len(record.time)) % 7 > 0))
    found, (*_, last) = forecasts(record, day(300))
    assert last.clock == Clock(3600 * offset_h, is_guessed=True)
    assert last.clock.hour(found.issued[0]) == 12 and (found.start >= found.issued).all()
    scored = scores(record, found, last.clock)
    assert scored["starting"].skill > 0.5 and scored["evening"].skill > 0.03
    assert scored["starting"].calibration_error < 0.04


def test_a_record_of_whole_days_is_timed_by_its_spread():
    record = history(30, offset_h=8)
    times = np.arange(day(0), day(31), 900.0)
    whole = joined(record, History(times, np.zeros(len(times)), np.full(len(times), np.nan)))
    assert abs(Clock.guess(whole).offset_s - 8 * 3600) <= 3600


@pytest.mark.parametrize("cut", [day(5, 3), day(30, 17), day(75, 2), day(100, 21), day(110, 6)])
@pytest.mark.parametrize("is_shortened", [False, True])
def test_changing_the_future_leaves_the_earlier_forecasts_unchanged(cut, is_shortened):
    record, given, other = history(120, height="tells"), indices(125), indices(125, seed=1)
    is_later = record.time >= cut
    changed = History(record.time, abs(record.spread - is_later), record.height_km + 100 * is_later)
    for name, values in other.series().items():
        values.update({t: v for t, v in given.series()[name].items() if t + INTERVALS_S[name] <= cut})
    first, _ = forecasts(record, day(0), given)
    second, _ = forecasts(changed.before(cut + DAY_S) if is_shortened else changed, day(0), other)
    before, after = (np.array(each)[:, each.issued <= cut] for each in (first, second))
    assert np.array_equal(before, after) and (before.size or cut < day(7))
    assert is_shortened or not np.array_equal(first.probability, second.probability)


def test_a_short_history_gets_no_forecast_and_then_its_climatology():
    found, stages = forecasts(history(70), day(0), clock=PERU)
    firsts = {stage.model.basis: stage.model.nights for stage in reversed(stages)}
    assert firsts == {Basis.NONE: 0, Basis.CLIMATOLOGY: 7, Basis.OWN: 60}
    assert found.issued[0] == day(7, 17)
    assert np.array_equal(*np.array(found[2:])[:, found.issued < day(60, 17)])


def test_the_live_forecast_is_the_hindcasts():
    record, given = history(90), indices(95)
    found, _ = forecasts(record, day(89, 14), given, PERU)
    forecaster = NightForecaster(record, SpaceWeather(given), PERU, PERU.night(day(89, 17)), None)
    for issued in (day(89, 17), day(90, 3), day(90, 10)):
        live = forecaster.forecast(record, SpaceWeather(given), issued)
        assert len(live.start) and np.array_equal(live, np.array(found)[:, found.issued == issued])


def test_height_is_used_only_where_it_helps():
    results = {}
    for height in ("tells", "noise"):
        found, (stage,) = forecasts(record := history(400, height=height), day(300), clock=PERU)
        at_dusk = Forecasts(*(column[found.issued % DAY_S == 0] for column in found))
        results[height] = stage.model.uses_height, scores(record, at_dusk)["all"].skill
    assert results["tells"][0] and not results["noise"][0]
    assert results["tells"][1] > results["noise"][1] + 0.1


def test_stale_indices_and_a_late_feed_still_give_a_forecast():
    record = history(300)
    fresh, stale = (scores(record, forecasts(record, day(220), indices(days))[0]) for days in (305, 200))
    assert stale["starting"].skill > fresh["starting"].skill - 0.02
    nightly = record.spread.reshape(300, -1)
    night = next(n for n in range(250, 300) if nightly[n, 12:20].all())
    forecaster = NightForecaster(record, SpaceWeather(NO_INDICES), PERU, PERU.night(day(night, 17)), None)
    issued = day(night + 1, 4)
    prompt, late, silent = (
        forecaster.forecast(record.before(issued - delay_s), SpaceWeather(NO_INDICES), issued).probability[0]
        for delay_s in (0, 3600, 8 * 3600)
    )
    assert prompt > 0.8 and late > silent > 0.1


def test_jicamarca_starts_from_the_shipped_model_and_its_own_record_takes_over():
    shipped, weather = shipped_for(find_station("JI91J")), SpaceWeather(NO_INDICES)
    assert JICAMARCA.stat().st_size < 100_000 and "not an ionosonde" in shipped.card["learned_from"]
    assert shipped_for(Station("OWN", None, -11.9, -76.9)) and not shipped_for(find_station("TR169"))
    quiet = history(365)._replace(spread=np.zeros(365 * 48))
    peaks = []
    for record in (NO_HISTORY, quiet.where(quiet.time > day(360)), quiet):
        forecaster = NightForecaster(record, weather, PERU, PERU.night(day(365, 17)), shipped)
        assert forecaster.model.basis == Basis.SHIPPED
        peaks.append(forecaster.forecast(record, weather, day(365, 23)).probability.max())
    assert peaks[0] > 0.6 > peaks[1] > 0.05 > peaks[2]


def test_the_shipped_model_forecasts_no_night_that_it_learned_from():
    first = datetime(2016, 10, 1, tzinfo=UTC).timestamp()
    record, shipped = history(110, first=first), load_shipped()
    alone, helped = (forecasts(record, first + 70 * DAY_S, clock=PERU, shipped=each)[0] for each in (None, shipped))
    is_earlier = alone.issued <= shipped.learned_until
    assert is_earlier.any() and np.array_equal(np.array(alone)[:, is_earlier], np.array(helped)[:, is_earlier])
    assert not np.array_equal(alone.probability, helped.probability)
    night = PERU.night(first + 80 * DAY_S)
    assert NightForecaster(record, SpaceWeather(NO_INDICES), PERU, night, shipped).model.basis == Basis.OWN


def test_the_skill_is_the_brier_skill_over_climatology():
    hours = day(0, 23) + 3600 * np.arange(3)
    found = Forecasts(np.full(3, hours[0]), hours, np.array([0.8, 0.3, 0.9]), np.full(3, 0.5))
    assert skills(found, np.array([1, 0, np.nan]), PERU) == [
        ("evening", 2, 0.74, 0.25),
        ("starting", 1, 0.84, 0.2),
        ("all", 2, 0.74, 0.25),
    ]


def test_the_shipped_model_is_made_again_from_jicamarcas_record_and_has_the_promised_skill():
    folder, script = samples("forecast"), runpy.run_path(str(Path(__file__).parents[2] / "scripts/train_forecast.py"))
    made, shipped = script["train"](folder / "jicamarca_julia_2000-2016.csv", folder / "SW-All.txt"), load_shipped()
    assert made.card == shipped.card
    for new, old in zip(made[1:], shipped[1:], strict=True):
        np.testing.assert_allclose(new, old, atol=1e-3)
    evening, starting, _ = made.card["scores"]
    assert evening["skill"] >= 0.25 and starting["skill"] >= 0.45
    assert max(evening["calibration_error"], starting["calibration_error"]) < 0.04
