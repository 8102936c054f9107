"""A sounding with strong spread-F, in each ionosonde's format."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image

from tests.contract.sky import FILLS, Sky
from tests.spread_f import files
from tests.support.matrices import netcdf

MHZ, KM = files.SOUNDER.frequencies, files.SOUNDER.heights


def snr_db():
    return files.sweep("strong").snr_db


def sounder(write):
    return lambda values: write(replace(files.sweep("strong"), snr_db=values))


def vipir(frequencies=1000 * MHZ, heights=KM, power=None, units=("kHz", "km"), axes=("Frequency", "Range")):
    power = 40 + snr_db().T.clip(0) if power is None else power
    variables = {
        name: ((), getattr(files.MIDNIGHT, name), {}) for name in ("year", "month", "day", "hour", "minute", "second")
    }
    for name, values, unit in zip(("Frequency", "Range"), (frequencies, heights), units, strict=True):
        variables[name] = ((name,), values, {"units": unit})
    return netcdf(variables | {"total_power": (axes, power, {})})


def with_rows(text, first, arrange):
    lines = text.splitlines(keepends=True)
    return "".join(lines[:first] + arrange(lines[first:]))


def table(**axes):
    return files.power_table(replace(files.sweep("strong"), sounder=replace(files.SOUNDER, **axes)))


ONLY_BYTES = {*FILLS} - {"zeros"}
# A format that lists only the echoes has no cells to fill.
ONLY_ECHOES = ONLY_BYTES | {"one value"}
SPREAD_F = Sky(
    "spread-f",
    files.name_at(0, ending=""),
    snr_db,
    formats={
        "VIPIR": lambda values: vipir(power=values.T.clip(0) + 40 if values is snr_db() else values.T),
        "RSF": sounder(files.digisonde),
        "SBF": sounder(lambda sweep: files.digisonde(sweep, "SBF")),
        "CADI": sounder(lambda sweep: files.cadi([sweep])),
        "echo list": sounder(files.echo_list),
        "power table": sounder(files.power_table),
        "picture": lambda values: (
            files.picture("S")
            if values is snr_db()
            else files.saved(Image.fromarray(values.clip(0, 255).astype(np.uint8)))
        ),
    },
    senseless={
        "one value": lambda values: np.full_like(values, 20),
        "noise": lambda values: np.random.default_rng(0).uniform(0, 30, values.shape).astype(np.float32),
    },
    equivalents={
        "last echo first": lambda: with_rows(files.echo_list(files.sweep("strong")), 5, lambda rows: rows[::-1]),
        "highest row first": lambda: with_rows(table(), 4, lambda rows: rows[::-1]),
        "JPEG": lambda: files.saved(Image.open(io.BytesIO(files.picture("S"))).convert("RGB"), "JPEG", quality=95),
    },
    doubtful={
        "MHz": (lambda: vipir(MHZ, units=("MHz", "km")), "frequenc"),
        "metres": (lambda: vipir(heights=1000 * KM, units=("kHz", "m")), "height"),
        "from the top": (
            lambda: vipir(1000 * MHZ[::-1], KM[::-1], 40 + snr_db().T.clip(0)[::-1, ::-1]),
            "height|frequenc",
        ),
        "range by frequency": (lambda: vipir(power=40 + snr_db().clip(0), axes=("Range", "Frequency")), "by range"),
        "linear power": (lambda: vipir(power=10 ** (4 + snr_db().T.clip(0) / 10)), "not a vertical ionogram"),
        "a table in kHz": (lambda: table(frequencies=1000 * MHZ).replace(".00", ". "), "frequenc"),
    },
    answer=lambda report: ((report["verdict"], report["time"]), []),
    tolerance=0,
    cannot_hold=dict.fromkeys(("RSF", "SBF", "picture"), ONLY_BYTES)
    | dict.fromkeys(("CADI", "echo list"), ONLY_ECHOES),
)
