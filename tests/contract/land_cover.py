"""A valley, as a Sentinel-1 product and as analysis-ready GeoTIFFs."""

from functools import cache

import numpy as np

from echowatch.ingest.reading import Site
from echowatch.ingest.sar.settings import Box, MapSettings
from echowatch.simulate.sar.product import tiff
from tests.contract.sky import FILLS, Sky
from tests.land_cover import scenes

NAME = "S1A_20250503T163000"
WEST, SOUTH, EAST, NORTH = BOUNDS = (528_000, 6_483_000, 530_000, 6_485_000)


@cache
def power():
    """VV and VH with speckle, where the town meets fields and the lake."""
    mean = 10 ** (scenes.landscape().decibels[:, 60:260, 320:520] / 10)
    return (mean * np.random.default_rng(0).gamma(4.4, 1 / 4.4, mean.shape)).astype(np.float32)


def both(values, names=("VV", "VH"), bounds=BOUNDS, **options):
    return tiff(values, bounds, "EPSG:32633", names, **options)


def pair(values):
    return {f"{NAME}_{name}.tif": both(band, ()) for name, band in zip(("VV", "VH"), values, strict=True)}


def shares(report):
    hectares = report["hectares"]
    return list(hectares), np.divide(list(hectares.values()), sum(hectares.values()))


ANALYSIS_READY = Sky(
    "land-cover",
    f"{NAME}.tif",
    power,
    formats={"GeoTIFF": both, "a pair of GeoTIFFs": pair},
    senseless={
        "one value": lambda values: np.full_like(values, 0.05),
        "digital numbers": lambda values: np.sqrt(values) * 600,
        "stretched to bytes": lambda values: (10 * np.log10(values) * 8 + 255).clip(0, 255).round(),
        "classes": lambda values: np.digitize(values, [0.01, 0.03, 0.1, 0.3]).astype(np.float32) + 1,
    },
    equivalents={
        "dB": lambda: both(10 * np.log10(power())),
        "amplitude": lambda: both(np.sqrt(power()), ("VV amplitude", "VH amplitude")),
        "VH first": lambda: both(power()[::-1], ("VH", "VV")),
        "no names": lambda: both(power()[::-1], ()),
        "scaled integers": lambda: both((1000 * np.log10(power())).round().astype(np.int16), scale=0.01),
        "south up": lambda: both(power()[:, ::-1], bounds=(WEST, NORTH, EAST, SOUTH)),
    },
    doubtful={
        "amplitude unsaid": (lambda: both(np.sqrt(power())), "amplitude"),
        "scale unsaid": (lambda: both((1000 * np.log10(power())).round().astype(np.int16)), "scale"),
        "names exchanged": (lambda: both(power()[::-1]), "VH"),
        "VV twice": (lambda: both(power()[[0, 0]]), "VH"),
    },
    answer=shares,
    tolerance=0.02,
)


def product(numbers):
    scene = scenes.acquisition()
    return {f"{scene.name}.zip": scene.zipped(numbers.astype(np.uint16))}


SAFE = Sky(
    "land-cover",
    "",
    lambda: scenes.numbers().astype(float),
    formats={"SAFE": product},
    senseless={},
    equivalents={},
    doubtful={},
    answer=shares,
    tolerance=0.02,
    # The format fixes the units and the fill value, so any other number is a measurement.
    cannot_hold={"SAFE": {*FILLS} - {"zeros"}},
    site=lambda folder: Site(input=MapSettings({"VALLEY": Box(15.49, 58.494, 15.51, 58.506)}, scenes.terrain(folder))),
)
