"""Terrain flattening at La Roche: the forest on steep slopes, and the correction beside sarsen's if it is on the PATH.

python -m benchmarks.slopes [SAMPLES]
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import rasterio

from benchmarks.harness import SAMPLES, report
from echowatch.engines.cpu import load_cpu_engine
from echowatch.ingest.sar.grid import Grid
from echowatch.ingest.sar.safe import Product
from echowatch.streams.registry import STREAMS
from tests.land_cover import la_roche

SENTINEL1 = SAMPLES / "sentinel1"
REFERENCE = Grid("EPSG:32631", range(-556500, -555988), range(68100, 68612))


def sarsen_gain_db(work: Path) -> np.ndarray:
    """Its flattened gamma0 over its own beta0, in decibels."""
    dem = SENTINEL1 / "reference_sarsen/laroche_dem_ellipsoidal_utm31_10m.tif"
    command = ("sarsen", "rtc", la_roche.product(SENTINEL1), "IW/VV", dem, "--output-urlpath", work / "rtc.tif")
    subprocess.run(command, check=True, capture_output=True)
    with rasterio.open(work / "rtc.tif") as gamma, rasterio.open(dem.with_name("laroche_vv_gtc.tif")) as beta:
        return 10 * np.log10(gamma.read(1) / beta.read(1))[::-1]


def compare_with_sarsen() -> None:
    plain, flattened = (la_roche.backscatter(SENTINEL1, REFERENCE, each) for each in (False, True))
    tables = Product(la_roche.product(SENTINEL1)).xml("calibration", "vv").find(".//calibrationVector")
    pixels, gamma, beta = (np.array(tables.findtext(name).split(), float) for name in ("pixel", "gamma", "betaNought"))
    level_db = 20 * np.log10(beta[0] / np.interp(8600, pixels, gamma))
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        ours, theirs = 10 * np.log10(flattened[0] / plain[0]), sarsen_gain_db(Path(folder)) - level_db
    # sarsen sums areas in the radar's geometry, so it has too little along the window's edge.
    ours, theirs = (each[16:-16, 16:-16] for each in (ours, theirs))
    both = np.isfinite(ours + theirs)
    ours, theirs = ours[both], theirs[both]
    apart = np.percentile(np.abs(ours - theirs), (50, 95))
    report("correction", "from {:.1f} to {:.1f} dB in 98% of pixels".format(*np.percentile(ours, (1, 99))))
    report("  sarsen's", f"correlates {np.corrcoef(ours, theirs)[0, 1]:.3f}, bias {np.mean(ours - theirs):+.2f} dB")
    report("  difference", f"median {apart[0]:.2f} dB, 95th percentile {apart[1]:.2f} dB")


def main() -> None:
    engine = load_cpu_engine(STREAMS["land-cover"].bundle())
    for flattened in (False, True):
        forest, vh_db = la_roche.steep_slopes(SENTINEL1, engine, flattened)
        found = "forest {:.1%} and {:.1%}; VH {:.1f} and {:.1f} dB".format(*forest, *vh_db)
        report(f"slopes toward and away, {'flattened' if flattened else 'not flattened'}", found)
    if shutil.which("sarsen"):
        compare_with_sarsen()


if __name__ == "__main__":
    main()
