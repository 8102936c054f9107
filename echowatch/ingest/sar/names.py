"""Which paths are Sentinel-1 products, and what their names tell."""

import re
from collections.abc import Collection
from pathlib import Path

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


def is_by_product(name: str) -> bool:
    """Return whether the name is that of an orbit file, checksum or note kept beside products."""
    return name.lower().endswith((".eof", ".md5", ".sha256", ".txt", ".json", ".log"))


def product_of(path: Path) -> Path:
    """Return the SAFE folder that a file lies in, or else the file itself."""
    for folder in path.parents[:DEPTH]:
        if folder.suffix.upper() == ".SAFE" or (folder / MANIFEST).is_file():
            # Some tools unpack NAME.SAFE.zip into a folder of the same name, and some keep the zip in one.
            return path if plain_name(path.name).lower().endswith(".zip") else folder
    return path


def group_files(files: list[Path], _named: Collection[Path]) -> list[InputFiles]:
    """Group files into one input for each product."""
    return [InputFiles(product, [product]) for product in dict.fromkeys(map(product_of, files))]
