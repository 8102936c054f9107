"""Counts as VPTS CSV, the aeroecologists' exchange format (aloftdata.eu/vpts-csv)."""

from pathlib import Path

import numpy as np

from echowatch.core.atomic import atomic_write
from echowatch.core.times import iso
from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.masks import Mask

COLUMNS = (
    "radar,datetime,height,u,v,w,ff,dd,sd_vvp,gap,eta,dens,dbz,dbz_all,n,n_dbz,n_all,n_dbz_all,rcs,sd_vvp_threshold,"
    "vcp,radar_latitude,radar_longitude,radar_height,radar_wavelength,source_file"
)
SUFFIX = ".vpts.csv"


def write_vpts(heatmap: Heatmap, usable: Mask, site: str, stem: Path) -> None:
    """Only where there is a density to give, and all that the format requires of the radar is known."""
    instrument = heatmap.instrument
    radar = (instrument.latitude, instrument.longitude, instrument.altitude_m, instrument.wavelength_cm)
    if instrument.area_km2 is None or instrument.altitude_m is None or None in radar:
        return
    fixed = {"radar": site} | dict(zip(COLUMNS.split(",")[-5:-1], map("{:g}".format, radar), strict=True))
    fixed |= {"radar_height": f"{instrument.altitude_m:.0f}", "datetime": "{}", "height": "{:.0f}", "dens": "{}"}
    row = ",".join(fixed.get(name, "") for name in COLUMNS.split(",")) + "\r\n"
    bottoms = (instrument.edges[:-1] + instrument.altitude_m).tolist()
    densities = np.where(usable[:, None], heatmap.values, np.nan) / (
        instrument.area_km2 * np.diff(instrument.edges) / 1000
    )
    with atomic_write(stem.with_name(stem.name + SUFFIX)) as file:
        file.write(f"{COLUMNS}\r\n".encode())
        for time, profile in zip(map(iso, heatmap.start), densities, strict=True):
            texts = ("" if np.isnan(density) else f"{density:.1f}" for density in profile)
            file.write("".join(row.format(time, *cell) for cell in zip(bottoms, texts, strict=True)).encode())
