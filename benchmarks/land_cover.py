"""Land cover on a full-size product, beside Orfeo ToolBox (Debian's otb-bin) and sarsen if they are on the PATH.

    python -m benchmarks.land_cover [SAMPLES]

It needs Debian's proj-data for the geoid, and 7 GB of temporary space.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import rasterio

from benchmarks.full_scene import make_dem, make_scene
from benchmarks.harness import (
    CORES,
    SAMPLES,
    latencies_ms,
    percentiles,
    report,
    seconds,
    wait_until_done,
    watching_memory,
)
from benchmarks.sigma0_window import PROFILE, SIDE, WINDOW
from echowatch.ingest.sar.geocoding import place
from echowatch.ingest.sar.geometry import Geometry
from echowatch.ingest.sar.safe import Product
from echowatch.ingest.sar.settings import TerrainSettings
from echowatch.ingest.sar.terrain import Terrain
from tests.support.daemon import COMMAND, DaemonProcess

GEOID = Path("/usr/share/proj/egm96_15.gtx")
TWENTY_KM = "5.4,49.7,5.678,49.88"


def run(*arguments: object) -> float:
    """Returns its peak memory in MB."""
    environment = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": str(CORES)}
    process = subprocess.Popen(
        list(map(str, arguments)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment
    )
    with watching_memory(process.pid) as peak:
        assert process.wait() == 0, arguments
    return max(peak)


def orfeo(product: Path, dem: Path, reach, work: Path) -> None:
    """It cannot flatten. It gets only the part of the image that is needed, and a quick 40 m resampling grid."""
    box = f"?&box={reach.samples.start}:{reach.lines.start}:{len(reach.samples)}:{len(reach.lines)}"
    west, north = WINDOW.transform @ (0.5, 0.5)
    grid = {"ulx": west, "uly": north, "sizex": SIDE, "sizey": SIDE, "spacingx": 10, "spacingy": -10}
    for image in sorted(product.glob("measurement/*")):
        calibrated, filtered = work / "calibrated.tif", work / "filtered.tif"
        run("otbcli_SARCalibration", "-in", image, "-removenoise", 1, "-out", f"{calibrated}{box}", "-ram", 1024)
        lee = ("-filter.lee.rad", 3, "-filter.lee.nblooks", 4.4)
        run("otbcli_Despeckle", "-in", calibrated, *lee, "-out", filtered, "-ram", 1024)
        run(
            *(
                "otbcli_OrthoRectification",
                "-io.in",
                filtered,
                "-io.out",
                work / "orfeo.tif",
                "-interpolator",
                "linear",
            ),
            *("-map", "epsg", "-map.epsg.code", 32631, "-elev.dem", dem, "-elev.geoid", GEOID),
            *("-opt.gridspacing", 40, "-opt.ram", 1024),
            *(each for name, value in grid.items() for each in (f"-outputs.{name}", value)),
        )


def sarsen(product: Path, work: Path) -> None:
    """It flattens, but neither denoises nor filters, and is handed the heights ready on the map's grid."""
    for group in ("IW/VV", "IW/VH"):
        run("sarsen", "rtc", product, group, work / "heights.tif", "--output-urlpath", work / "sarsen.tif")


def likeness(ours: Path, theirs: Path) -> str:
    with rasterio.open(ours) as first, rasterio.open(theirs) as second:
        a, b = (np.log10(raster.read(1).clip(1e-3)).ravel() for raster in (first, second))
    return f"VV correlates {np.corrcoef(a, b)[0, 1]:.3f}, medians {10 * (np.median(a) - np.median(b)):+.2f} dB apart"


def compare_chains(product: Path, dem: Path, work: Path) -> None:
    command = (sys.executable, "-m", "benchmarks.sigma0_window", product, dem, GEOID, work / "ours.tif")
    ours = seconds(lambda: run(*command))
    report("4,096-pixel window, both polarisations, flattened, start to exit", f"{ours:.2f} s")
    terrain, nodes = Terrain(TerrainSettings(dem=dem, geoid=GEOID)), WINDOW.nodes()
    heights, undulation = terrain.heights(WINDOW, *nodes), terrain.undulation(*nodes)
    if shutil.which("otbcli_SARCalibration"):
        reach = place(Geometry(Product(product).xml("annotation", "vv")), *nodes, undulation, heights).reach
        theirs = seconds(lambda: orfeo(product, dem, reach, work), 1)
        run(*command, "unflattened")
        report(
            "  Orfeo ToolBox",
            f"{theirs:.1f} s, {theirs / ours:.1f}x; {likeness(work / 'ours.tif', work / 'orfeo.tif')}",
        )
    if shutil.which("sarsen"):
        with rasterio.open(work / "heights.tif", "w", "GTiff", count=1, **PROFILE) as raster:
            raster.write(heights + WINDOW.spread(undulation), 1)
        theirs = seconds(lambda: sarsen(product, work), 1)
        report("  sarsen, flattening", f"{theirs:.1f} s, {theirs / ours:.1f}x")


def time_detect(name: str, product: Path, dem: Path, *options: object, repeats: int = 1) -> None:
    peaks = []
    command = (*COMMAND, "detect", "land-cover", product, "--dem", dem, "--geoid", GEOID, "--backend", "cpu", *options)
    report(f"detect, {name}", f"{seconds(lambda: peaks.append(run(*command)), repeats):.1f} s, {max(peaks):.0f} MB")


def ionograms_beside_a_scene(product: Path, dem: Path, work: Path) -> None:
    pictures = sorted(SAMPLES.glob("ionograms/**/*.png"), key=lambda path: path.stat().st_size)
    content = pictures[len(pictures) // 2].read_bytes()
    names = (f"JI91J_2020{day:03}{hour:02}0000.png" for day in range(1, 300) for hour in range(24))
    settings = f'backend = "cpu"\n[streams.land-cover.terrain]\ndem = "{dem}"\ngeoid = "{GEOID}"'
    running = DaemonProcess(work / "home", settings).wait_until_ready()
    try:
        idle = latencies_ms(running, "spread-f", ((next(names), content) for _ in range(100)))
        product.rename(running.home.inbox("land-cover") / product.name)
        started, busy = time.perf_counter(), []
        while not any(running.home.root.glob("maps/*/*.tif")):
            busy.extend(latencies_ms(running, "spread-f", [(next(names), content)]))
            time.sleep(0.2)
        wait_until_done(running, 101 + len(busy), 0.02)
        report("daemon, whole scene", f"{time.perf_counter() - started:.0f} s")
        report("ionogram to row, daemon idle", percentiles(idle))
        report("ionogram to row, during that scene", f"{percentiles(np.array(busy))}, worst {max(busy):.0f} ms")
    finally:
        running.kill()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        product, dem = make_scene(SAMPLES, work), make_dem(work / "dem")
        os.sync()
        compare_chains(product, dem, work)
        time_detect("20 km area", product, dem, "--bbox", TWENTY_KM, "--out", work, repeats=3)
        with zipfile.ZipFile(zipped := work / "scene.zip", "w") as archive:
            for path in product.rglob("*"):
                archive.write(path, path.relative_to(work))
        os.sync()
        time_detect("20 km area, from a zip", zipped, dem, "--bbox", TWENTY_KM, "--out", work, repeats=3)
        time_detect("whole scene, from a zip", zipped, dem, "--out", work)
        ionograms_beside_a_scene(product, dem, work)


if __name__ == "__main__":
    main()
