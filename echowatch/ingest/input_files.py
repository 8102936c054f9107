"""What a one-off command takes as one input."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class InputFiles(NamedTuple):
    path: Path
    """What it is reported as."""
    files: Sequence[Path]
    companions: Sequence[Path] = ()
    """Files that add to it if they can be read."""
