"""Which paths are Sentinel-1 products or analysis-ready GeoTIFFs, and which files belong together."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from echowatch.ingest.compression import plain_name
from echowatch.ingest.reading import InputFiles

MANIFEST = "manifest.safe"
MAX_FILE_BYTES = 16 * 2**30
# annotation/calibration/ is as deep as a product goes.
DEPTH = 3
GRD_NAME = re.compile(
    r"(?P<head>S1[A-Z]_IW_GRDH_1SDV_(?P<day>\d{8})T\d{6})_\d{8}T\d{6}_\d{6}_(?P<datatake>[0-9A-F]{6})"
    r"_[0-9A-F]{4}(?:_COG)?(?:\.SAFE)?",
    re.ASCII,
)
HYP3_NAME = re.compile(r"_RTC\d\d_[A-Z]_(?P<radiometry>[gs])(?P<scale>[pda])[uw](?P<filter>[nf])\w\w_[0-9A-F]{4}")
POLARISATION = re.compile(r"(?<![A-Z])(?:VV|VH|HH|HV)(?![A-Z])|(?<![A-Za-z])(?:vv|vh|hh|hv)(?![a-z])")
HYP3_MASK, OPERA_MASK = "ls_map", "mask"
_BY_PRODUCT = re.compile(
    r"\.(eof|md5|sha256|txt|json|log|png|kmz|h5|shp|shx|dbf|prj|tfw|ovr|(aux|iso|png|tiff?)\.xml)$"
    r"|(_mask|_ls_map|_inc_map|\.(angle|map|backscatter|probabilities|passes)|_RTC\d\d_\w+_(area|dem|rgb)|_RTC-S1-STATIC_.*|_BROWSE)\.tiff?$",
    re.IGNORECASE,
)


class Pair(NamedTuple):
    """The names of the GeoTIFFs that hold one image."""

    vv: str
    vh: str
    mask: str | None = None
    """The layover and shadow mask beside them."""


def is_by_product(name: str) -> bool:
    """Return whether the name is that of an orbit file, mask, note or map that is kept beside the inputs."""
    return _BY_PRODUCT.search(name) is not None


def is_geotiff(name: str) -> bool:
    """Return whether the name ends like a GeoTIFF's."""
    return name.lower().endswith((".tif", ".tiff"))


def polarisations_in(text: str) -> list[str]:
    """Return the polarisations that a name mentions, in capitals."""
    return [each.upper() for each in POLARISATION.findall(text)]


def renamed(name: str, word: str) -> str:
    """Return the name with `word` in place of its last polarisation, which keeps its capitals."""
    last = [*POLARISATION.finditer(name)][-1]
    return name[: last.start()] + (word.lower() if last[0].islower() else word) + name[last.end() :]


def pair_of(name: str, exists: Callable[[str], bool]) -> Pair | None:
    """Return the pair that a GeoTIFF is in, or None if it is in none or its partner is missing."""
    if not is_geotiff(name) or polarisations_in(name)[-1:] not in (["VV"], ["VH"]):
        return None
    if not (exists(vv := renamed(name, "VV")) and exists(vh := renamed(name, "VH"))):
        return None
    return Pair(vv, vh, next(filter(exists, (renamed(name, HYP3_MASK), renamed(name, OPERA_MASK))), None))


def pair_at(path: Path) -> Pair | None:
    """Return the pair that a file on disk is in."""
    return pair_of(path.name, lambda name: path.with_name(name).is_file())


def product_of(path: Path) -> Path:
    """Return the input that a file belongs to: a SAFE folder, the VV file of a pair, or else the file itself."""
    for folder in path.parents[:DEPTH]:
        if folder.suffix.upper() == ".SAFE" or (folder / MANIFEST).is_file():
            # Some tools unpack NAME.SAFE.zip into a folder of the same name, and some keep the zip in one.
            return path if plain_name(path.name).lower().endswith(".zip") else folder
    member = path.parent / re.sub(rf"(?<=_)({HYP3_MASK}|{OPERA_MASK})(?=\.tiff?$)", "VV", path.name)
    return path.with_name(pair.vv) if (pair := pair_at(member)) else path


def companions_of(path: Path) -> list[Path]:
    """Return the other files that are read with the VV file of a pair."""
    pair = pair_at(path)
    return [path.with_name(name) for name in pair[1:] if name] if pair and pair.vv == path.name else []


def group_files(files: list[Path], _named: Collection[Path]) -> list[InputFiles]:
    """Group files into one input for each product or pair."""
    return [InputFiles(product, [product]) for product in dict.fromkeys(map(product_of, files))]
