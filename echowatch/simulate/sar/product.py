"""A small IW GRD product of a flat landscape, laid out as ESA's are."""

import io
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from affine import Affine
from numpy.polynomial import Polynomial
from numpy.random import Generator
from numpy.typing import NDArray
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile

from echowatch.ingest.sar.geometry import LIGHT_M_PER_S
from echowatch.ingest.sar.grid import PIXEL_M
from echowatch.ingest.sar.safe import POLARISATIONS, SCHEMAS
from echowatch.simulate.sar.landscape import Plane, speckled
from echowatch.simulate.sar.swath import GEOID_M, GROUND_M, LINE_S, ORBIT_RADIUS_M, RADIANS_PER_S, Swath

GAIN, NOISE = 600.0, 1400.0


@dataclass(frozen=True)
class Acquisition:
    """One simulated pass over a swath, which can be written as a SAFE product."""

    swath: Swath
    start: float
    platform: str = "S1C"
    relative_orbit: int = 44
    processor: float = 3.9
    suffix: str = "A1B2"
    processed_after_s: float = 3600

    @property
    def absolute_orbit(self) -> int:
        """Return an orbit number that rises with time."""
        return int(self.start // 5925) % 1_000_000

    @property
    def name(self) -> str:
        """Return the product's name in ESA's form."""
        start, end = (_stamp(t)[:19].replace("-", "").replace(":", "") for t in (self.start, self.start + 1))
        orbit = self.absolute_orbit
        return f"{self.platform}_IW_GRDH_1SDV_{start}_{end}_{orbit:06}_{orbit:06X}_{self.suffix}"

    def files(self, numbers: NDArray[np.uint16]) -> dict[str, bytes]:
        """Return the product's files by their paths within the SAFE folder."""
        content = {"annotation": _annotation(self), "calibration": _table("calibration", sigmaNought=GAIN, dn=GAIN)}
        content["noise"] = _table("noiseRange", noiseRangeLut=NOISE)
        files: dict[str, bytes] = {}
        for polarisation, image in zip(POLARISATIONS, numbers, strict=True):
            files |= {_member(kind, polarisation): text.encode() for kind, text in content.items()}
            files[_member("measurement", polarisation)] = tiff(image)
        return files | {"manifest.safe": _manifest(self).encode()}

    def zipped(self, numbers: NDArray[np.uint16], compression: int = zipfile.ZIP_STORED) -> bytes:
        """Return the product as a zip."""
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for member, content in self.files(numbers).items():
                archive.writestr(zipfile.ZipInfo(f"{self.name}.SAFE/{member}"), content, compression)
        return packed.getvalue()


def digital_numbers(rng: Generator, decibels: Plane) -> NDArray[np.uint16]:
    """Convert mean backscatter to a GRD image's 16-bit values, with speckle and thermal noise."""
    power = speckled(rng, 10 ** (decibels / 10) * GAIN**2 + NOISE)
    return np.sqrt(power).round().clip(1, 2**16 - 1).astype(np.uint16)


def tiff(values: NDArray[np.generic], bounds: Sequence[float] | None = None) -> bytes:
    """Write a one-band GeoTIFF. `bounds` are west, south, east and north."""
    height, width = values.shape
    place = {}
    if bounds:
        west, south, east, north = bounds
        place = {
            "crs": "EPSG:4326",
            "transform": Affine((east - west) / width, 0, west, 0, (south - north) / height, north),
        }
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning), MemoryFile() as file:
        with file.open(driver="GTiff", height=height, width=width, count=1, dtype=values.dtype, **place) as raster:
            raster.write(values, 1)
        return bytes(file.getbuffer())


def _stamp(seconds: float) -> str:
    return str(np.datetime64(round(seconds * 1e6), "us"))


def _member(kind: str, polarisation: str) -> str:
    folder = {"annotation": "annotation/", "measurement": "measurement/"}.get(kind, f"annotation/calibration/{kind}-")
    return f"{folder}s1-iw-grd-{polarisation}-001.{'tiff' if kind == 'measurement' else 'xml'}"


def _xml(content: object) -> str:
    """A mapping is elements by tag, a list under a tag repeats it, and an array is numbers with spaces between."""
    if isinstance(content, Mapping):
        pairs = (
            (tag, each) for tag, value in content.items() for each in (value if isinstance(value, list) else [value])
        )
        return "".join(f"<{tag}>{_xml(each)}</{tag.split()[0]}>" for tag, each in pairs)
    return " ".join(map(str, content.tolist())) if isinstance(content, np.ndarray) else str(content)


def _table(name: str, **values: float) -> str:
    vector = {"line": 0, "pixel": 0, **values}
    return _xml({"table": {f"{name}VectorList": {f"{name}Vector": vector}}})


def _annotation(scene: Acquisition) -> str:
    height, width = scene.swath.shape
    line, sample = np.meshgrid(
        np.linspace(0, height - 1, 3).round(), np.linspace(0, width - 1, 5).round(), indexing="ij"
    )
    longitude, latitude, slant = scene.swath.ground(line, sample)
    names = ("line", "pixel", "longitude", "latitude", "slantRangeTime")
    columns = np.reshape([line, sample, longitude, latitude, 2 * slant / LIGHT_M_PER_S], (5, -1))
    points = [dict(zip(names, point, strict=True), height=GROUND_M + GEOID_M) for point in columns.T.tolist()]
    conversions = [
        {
            "azimuthTime": _stamp(scene.start + lines[0] * LINE_S),
            "sr0": ranges[0],
            "srgrCoefficients": Polynomial.fit(ranges - ranges[0], samples * PIXEL_M, 2).convert().coef,
            "grsrCoefficients": Polynomial.fit(samples * PIXEL_M, ranges, 2).convert().coef,
        }
        for lines, samples, ranges in zip(line, sample, slant, strict=True)
    ]
    image = {
        "productFirstLineUtcTime": _stamp(scene.start),
        "azimuthTimeInterval": LINE_S,
        "rangePixelSpacing": PIXEL_M,
    }
    product = {
        "generalAnnotation": {"orbitList": {"orbit": _state_vectors(scene)}},
        "imageAnnotation": {
            "imageInformation": image | {"numberOfLines": height, "numberOfSamples": width},
            "processingInformation": {"thermalNoiseCorrectionPerformed": "false"},
        },
        "geolocationGrid": {"geolocationGridPointList": {"geolocationGridPoint": points}},
        "coordinateConversion": {"coordinateConversionList": {"coordinateConversion": conversions}},
    }
    return _xml({"product": product})


def _state_vectors(scene: Acquisition) -> list[dict[str, object]]:
    seconds = np.arange(-64.0, 70, 10)
    up, ahead, _ = scene.swath.satellite(seconds)
    return [
        {
            "time": _stamp(scene.start + t),
            "position": dict(zip("xyz", ORBIT_RADIUS_M * position, strict=True)),
            "velocity": dict(zip("xyz", ORBIT_RADIUS_M * RADIANS_PER_S * velocity, strict=True)),
        }
        for t, position, velocity in zip(seconds, up, ahead, strict=True)
    ]


def _manifest(scene: Acquisition) -> str:
    height, width = scene.swath.shape
    longitude, latitude, _ = scene.swath.ground(np.array([0, 0, height, height]), np.array([0, width, width, 0]))
    software = f'software name="Sentinel-1 IPF" version="{scene.processor:06.2f}"'
    metadata = {
        f'processing stop="{_stamp(scene.start + scene.processed_after_s)}"': {software: ""},
        "platform": {"number": scene.platform[-1], "mode": "IW"},
        "acquisitionPeriod": {"startTime": _stamp(scene.start), "stopTime": _stamp(scene.start + height * LINE_S)},
        "orbitNumber": scene.absolute_orbit,
        "relativeOrbitNumber": scene.relative_orbit,
        "ascendingNodeTime": _stamp(scene.start // 5925 * 5925),
        "productType": "GRD",
        "transmitterReceiverPolarisation": ["VV", "VH"],
        "footPrint": {"coordinates": " ".join(f"{y},{x}" for x, y in zip(longitude, latitude, strict=True))},
    }
    objects = {
        f'dataObject repID="{schema}"': [{f'fileLocation href="./{_member(kind, each)}"': ""} for each in POLARISATIONS]
        for kind, schema in SCHEMAS.items()
    }
    return _xml({"XFDU": {"metadataSection": metadata, "dataObjectSection": objects}})
