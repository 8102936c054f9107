import json
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from echowatch.api import open_catalog
from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs import sites
from echowatch.core.stations import Station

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
    assert command("rates --site JI91J --format csv").splitlines()[4] == "spread-f,JI91J,,local,3,,,,0.0,0.0,0"
    lines = command("rates --site JI91J --by climatology").splitlines()
    assert (lines[2], lines[-1].split()) == ("Jan", ["Dec", "0", "75", "33", "0"])
    assert "(times in UTC)" in command("rates --site XY123")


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
