"""A SAFE product, as a folder or a zip: its manifest, and the files that it names."""

import re
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from echowatch.errors import BadInput
from echowatch.ingest.sar import xml_values as xml
from echowatch.ingest.sar.names import MANIFEST

POLARISATIONS = ("vv", "vh")
SCHEMAS = {
    "annotation": "s1Level1ProductSchema",
    "calibration": "s1Level1CalibrationSchema",
    "noise": "s1Level1NoiseSchema",
    "measurement": "s1Level1MeasurementSchema",
}
# AWS and Planetary Computer shorten this to the mode and polarisation, but leave the manifest as it is.
_LONG_NAME = re.compile(r"s1[a-z]?-(\w+)-grd-([vh]{2})-.*")


class Product:
    """A Sentinel-1 SAFE product, in a folder or a zip, with the facts from its manifest."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._root = None if path.is_dir() else _root_in_zip(path)
        self._manifest = manifest = self._xml(MANIFEST)
        self.name = (Path(self._root or "").name or path.absolute().name).removesuffix(".zip").removesuffix(".SAFE")
        self.platform = "S1" + re.sub(r"[^A-Z]", "", xml.text(manifest, ".//{*}platform/{*}number"))[:1]
        self.start, self.end = (
            xml.seconds(xml.text(manifest, f".//{{*}}acquisitionPeriod/{{*}}{edge}Time")) for edge in ("start", "stop")
        )
        self.absolute_orbit = int(xml.number(manifest, ".//{*}orbitNumber"))
        self.relative_orbit = int(xml.number(manifest, ".//{*}relativeOrbitNumber"))
        self.orbit_start = xml.seconds(xml.text(manifest, ".//{*}ascendingNodeTime"))
        corners = re.split(r"[\s,]+", xml.text(manifest, ".//{*}footPrint/{*}coordinates"))
        self.corners = [(float(lon), float(lat)) for lat, lon in zip(corners[::2], corners[1::2], strict=True)]
        # A COG twin's outermost processing step is its conversion, so the processor is found by name.
        software = manifest.find(".//{*}software[@name='Sentinel-1 IPF']")
        self.processor = float(software.get("version") or "inf") if software is not None else float("inf")
        stops = [step.get("stop") for step in manifest.iterfind(".//{*}processing")]
        self.processed = max((xml.seconds(stop) for stop in stops if stop), default=self.end)

    def measurement_bytes(self, polarisation: str) -> int:
        """Return the unpacked size of one polarisation's image file."""
        return self._size(self._member("measurement", polarisation))

    def is_deflated(self) -> bool:
        """Return whether the images are compressed in a zip."""
        if self._root is None:
            return False
        with zipfile.ZipFile(self._path) as archive:
            return any(info.compress_type for info in archive.infolist() if "measurement/" in info.filename)

    def unsuitable(self) -> str | None:
        """Return why this kind of product cannot be mapped, or None if it can."""
        kind, mode = xml.text(self._manifest, ".//{*}productType"), xml.text(self._manifest, ".//{*}mode")
        channels = [
            (each.text or "").strip() for each in self._manifest.iterfind(".//{*}transmitterReceiverPolarisation")
        ]
        needs = (
            (kind == "GRD", f"its type is {kind}, not GRD"),
            (mode == "IW", f"its mode is {'stripmap' if mode == 'SM' else mode}, not IW"),
            (sorted(channels) == ["VH", "VV"], f"its polarisation is {'/'.join(channels)}, not VV/VH"),
        )
        return "; ".join(fault for met, fault in needs if not met) or None

    def xml(self, kind: str, polarisation: str) -> Element:
        """Parse one polarisation's annotation, calibration or noise file."""
        return self._xml(self._member(kind, polarisation))

    def measurement(self, polarisation: str) -> str:
        """Return the name by which GDAL opens one polarisation's image, without unpacking it."""
        member = self._member("measurement", polarisation)
        if not self._size(member):
            raise BadInput(f"it has no {polarisation.upper()} measurement file ({member}): it is incomplete")
        path = self._path.absolute()
        return str(path / member) if self._root is None else f"/vsizip/{{{path}}}/{self._root}{member}"

    def _member(self, kind: str, polarisation: str) -> str:
        for location in self._manifest.iterfind(f".//dataObject[@repID='{SCHEMAS[kind]}']//fileLocation"):
            member = PurePosixPath(location.get("href", ""))
            if member.is_absolute() or ".." in member.parts:
                raise BadInput(f"its manifest names a file outside the product: {member}")
            if f"-{polarisation}-" in member.name.lower():
                short = str(member.with_name(_LONG_NAME.sub(r"\1-\2", member.stem) + member.suffix))
                return short if not self._size(str(member)) and self._size(short) else str(member)
        raise BadInput(f"its manifest names no {polarisation.upper()} {kind} file")

    def _size(self, member: str) -> int:
        if self._root is None:
            return (self._path / member).stat().st_size if (self._path / member).is_file() else 0
        with zipfile.ZipFile(self._path) as archive:
            return sum(info.file_size for info in archive.infolist() if info.filename == self._root + member)

    def _xml(self, member: str) -> Element:
        if not self._size(member):
            raise BadInput(f"it has no {member}: it is incomplete, or not a Sentinel-1 product")
        if self._root is None:
            with (self._path / member).open("rb") as file:
                return xml.parse(file.read(xml.MAX_XML_BYTES + 1), member)
        try:
            with zipfile.ZipFile(self._path) as archive, archive.open(self._root + member) as packed:
                return xml.parse(packed.read(xml.MAX_XML_BYTES + 1), member)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise BadInput(f"{member} is damaged in the zip: {error}") from error


def _root_in_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            manifests = [name for name in archive.namelist() if PurePosixPath(name).name == MANIFEST]
    except zipfile.BadZipFile as error:
        raise BadInput(
            "it is neither a Sentinel-1 SAFE folder nor a whole zip of one, and is not named .tif"
        ) from error
    if len(manifests) != 1:
        raise BadInput(f"the zip holds {len(manifests) or 'no'} Sentinel-1 products, not one")
    return manifests[0].removesuffix(MANIFEST)
