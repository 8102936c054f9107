"""Soundings with chosen verdicts and heights, stored as the pipeline stores them, and files of indices."""

import json
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from typer.testing import CliRunner

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.events import results, tracking
from echowatch.catalog.inputs import sites
from echowatch.cli.main import app
from echowatch.core.records import Coverage, Detection, Findings, Window
from echowatch.core.stations import Station
from echowatch.streams.registry import STREAMS

# Local time is UTC less five hours. In late March, the Sun sets at about 18:10 and rises at about 06:04.
STATION = Station("EQ1", "Equator", 0.0, -75.0)
LOCAL = timedelta(hours=-5)
TYPES = {"S": "range", "F": "frequency"}
BUNDLE = SimpleNamespace(sha256="ab" * 32, card={"name": "made up", "limits": ["It is not real."]})


def utc(local):
    return (datetime.fromisoformat(local).replace(tzinfo=UTC) - LOCAL).timestamp()


@contextmanager
def writing(home):
    with closing(CatalogWriter(home / "catalog.db")) as catalog, catalog.transaction() as db:
        yield db


def add(db, first, letters, heights=(), site=STATION.code):
    """A sounding every 15 minutes from a local time: S and F are spread, N is normal, U is unsure and a dot is none."""
    sites.register_stations(db, [STATION])
    engine, windows = results.register_engine(db, BUNDLE, 1, "0", "cpu", "none"), []
    for index, letter in enumerate(letters):
        if letter != ".":
            time, is_spread = utc(first) + 900 * index, letter in TYPES
            values = {"form": "raw"} | ({"hF_km": heights[index]} if index < len(heights) and heights[index] else {})
            verdict, reason = {"N": ("normal", None), "U": ("unsure", "no echoes")}.get(letter, ("spread-f", None))
            covered = Coverage(time, time, verdict, not reason, is_spread, 900, reason, 0.9 * is_spread, values)
            found = Detection("spread-f", time, time, 0.9, 2e5, 4e5, {"spread_type": TYPES.get(letter), **values})
            windows.append(Window(site, time, time + 60, ()))
            results.replace_window(db, "spread-f", windows[-1], 0, Findings([covered], [found] * is_spread), engine)
    tracking.retrack(db, "spread-f", STREAMS["spread-f"].tracker, windows, set())


def run(home, *arguments):
    """Run a command in this process, which is far quicker than starting one."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--home", str(home)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def listed(home, *arguments):
    return json.loads(run(home, *arguments, "--format", "json").stdout)


def celestrak_text(days, predicted=()):
    """Each day is its date, its eight Kp in tenths and its F10.7. ap is twice Kp's tenths."""

    def row(day, kp, flux, quality):
        numbers = "".join(f"{value:3}" for value in kp) + f"{sum(kp):4}" + "".join(f"{2 * value:4}" for value in kp)
        fluxes = f"999.9{quality:>2} 111.1 112.2{flux:6.1f} 113.3 114.4"
        return f"{day.replace('-', ' ')} 2600  1{numbers}   9 0.5 2 100 {fluxes}"

    lines = ["DATATYPE CssiSpaceWeather", "# yy mm dd BSRN ND Kp", "BEGIN OBSERVED"]
    lines += [row(day, kp, flux or 77, "0" if flux else "4") for day, kp, flux in days]
    return "\r\n".join([*lines, "END OBSERVED", "", "BEGIN DAILY_PREDICTED", *(row(*day, "") for day in predicted), ""])


def celestrak_csv(days, predicted=()):
    def row(day, kp, flux, origin):
        values = (
            day,
            2600,
            1,
            *kp,
            sum(kp),
            *(2 * value for value in kp),
            9,
            0.5,
            2,
            100,
            flux,
            999.9,
            origin,
            1,
            2,
            3,
            4,
        )
        return ",".join(map(str, values))

    kp, ap = (",".join(f"{name}{slot}" for slot in range(1, 9)) for name in ("KP", "AP"))
    heading = f"DATE,BSRN,ND,{kp},KP_SUM,{ap},AP_AVG,CP,C9,ISN,F10.7_OBS,F10.7_ADJ,F10.7_DATA_TYPE,A,B,C,D"
    lines = [row(day, kp, flux or 77, "OBS" if flux else "INT") for day, kp, flux in days]
    return "\n".join(
        [
            heading,
            *lines,
            *(row(*day, "PRD") for day in predicted),
            row("2040-01-01", [], 70, "PRM").replace(",0,", "," * 18),
            "",
        ]
    )


def gfz_daily(days, definitive=0):
    def row(day, kp, flux):
        numbers = "".join(f"{round(0.3 * value) / 3:7.3f}" for value in kp) + "".join(f"{2 * value:5}" for value in kp)
        return (
            f"{day.replace('-', ' ')} 33000 33000.5 2600  1{numbers}     9 100 {flux or -1:8.1f}    999.9 {definitive}"
        )

    return "\n".join(
        ["# LICENSE: CC BY 4.0", "#YYY MM DD  days  days_m  Bsr dB    Kp1", *(row(*day) for day in days), ""]
    )


def gfz_three_hourly(days):
    return "".join(
        f"{day.replace('-', ' ')} {3 * slot:04.1f} {3 * slot + 1.5:05.2f} 33000.0 33000.1"
        f" {round(0.3 * kp) / 3:6.3f} {2 * kp:4} 1\n"
        for day, values, _ in days
        for slot, kp in enumerate(values)
    )
