"""What the catalogue keeps of one scene over one area. This is a stored format."""

import io
import json
from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

# A cell is its class code, plus this if the model was sure of it.
SURE_BIT = 8
# VH is kept in steps of this many levels, about 1 dB.
VH_STEP = 6


@dataclass(frozen=True)
class Summary:
    product: str
    platform: str
    absolute_orbit: int
    relative_orbit: int
    orbit_start: float
    processed: float
    reason: str | None = None
    """Why there is no map. Then what follows is empty."""
    model_sha256: str = ""
    provisional: bool = False
    orbit_source: str = ""
    map: str = ""
    """The GeoTIFF's path below the home folder."""
    crs: str = ""
    bounds: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The map's first and past-the-end row, then column, on the projection's 10 m grid."""
    pixels: list[int] = field(default_factory=list)
    """How many have data, by class code."""
    brightness_db: float = 0.0

    @classmethod
    def of(cls, payload: bytes) -> Self:
        return cls(**json.loads(stored_array(payload, "summary").tobytes()))


def pack(summary: Summary, **arrays: NDArray[np.uint8]) -> bytes:
    """The arrays are `cells` at 40 m, `vh` at 80 m, and for quick-looks `small_classes` and `backdrop`, a JPEG."""
    payload = io.BytesIO()
    text = np.frombuffer(json.dumps(asdict(summary)).encode(), np.uint8)
    np.savez_compressed(payload, allow_pickle=False, summary=text, **arrays)
    return payload.getvalue()


def stored_array(payload: bytes, name: str) -> NDArray[np.uint8]:
    with np.load(io.BytesIO(payload)) as arrays:
        return arrays[name]
