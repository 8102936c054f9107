"""A landscape with exact labels, and C-band backscatter at the levels and textures of real scenes."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from echowatch.core.land_classes import AGRICULTURE, FOREST, URBAN, WATER
from echowatch.ingest.sar.radiometry import LOOKS

# In the order of the class codes 1 to 5.
USUAL_SHARES = (0.7, 1.0, 1.0, 0.25, 0.6)
# A field is bare if a normal deviate is above this. Its ratio of VV to VH is then as high as a flooded marsh's.
BARE_FIELDS_FROM = 1.2

Plane = NDArray[Any]
Shape = tuple[int, int]


class Landscape(NamedTuple):
    """The true classes of a simulated landscape, and its backscatter."""

    classes: NDArray[np.uint8]
    decibels: Plane
    """Mean sigma0 with axes (VV or VH, row, column), before speckle and noise."""


def simulate_landscape(rng: Generator, shape: Shape, classes: NDArray[np.uint8] | None = None) -> Landscape:
    """Simulate a landscape, with a random season, wind, angle of view and relief."""
    parcels = _parcels(rng, shape)
    classes = _cover(rng, parcels) if classes is None else classes
    power = np.zeros((2, *shape), np.float32)
    for code, surface in enumerate((_town, _farmland, _forest, _wetland, _water), 1):
        own_rng = rng.spawn(1)[0]
        if (own := classes == code).any():
            power += own * 10 ** (np.stack(surface(own_rng, parcels)) / 10)
    # Tall things are bright on the side that faces the radar, and cast a shadow on the other.
    tall = _blur(np.isin(classes, (FOREST, URBAN)).astype(np.float32), 1.0)
    slopes = _along_range(tall) * rng.uniform(0, 7) * rng.choice((-1, 1))
    hills = _along_range(_field(rng, shape, rng.uniform(10, 35)) + 0.12 * _field(rng, shape, 5))
    slopes += hills / hills.std() * rng.choice((0.2, 0.8, 1.6, 3.0)) * np.where(classes == FOREST, 1, 0.35)
    decibels = 10 * np.log10(np.stack([_blur(plane, 0.7) for plane in power])) + slopes * (classes != WATER)
    return Landscape(classes, decibels.astype(np.float32))


def cleared_forest(rng: Generator, shape: Shape) -> Landscape:
    """Simulate dry fields and clearings in a forest. Like a flood, they are darker than what is around them."""
    is_open = _field(rng, shape, rng.uniform(15, 50)) > rng.uniform(-0.6, 1.5)
    for (top, left), (height, width) in zip(
        rng.integers(shape, size=(3, 2)), rng.integers(15, 90, (3, 2)), strict=True
    ):
        is_open[top : top + height, left : left + width] = True
    landscape = simulate_landscape(rng, shape, np.where(is_open, AGRICULTURE, FOREST).astype(np.uint8))
    landscape.decibels[:, is_open] -= rng.uniform(0, 2)
    return landscape


def flood_outline(rng: Generator, shape: Shape) -> NDArray[np.bool_]:
    """Return where water stands: in hollows of any size, and sometimes along a channel."""
    ground = _field(rng, shape, np.exp(rng.uniform(1.2, 3.2))) + rng.uniform(0.1, 0.5) * _field(rng, shape, 2.5)
    course = _field(rng, shape, rng.uniform(15, 50))
    channel = np.abs(course) < rng.uniform(-2, 4) * np.hypot(*np.gradient(course))
    return (ground > rng.uniform(-0.3, 1.8)) | channel


def flooded(rng: Generator, landscape: Landscape) -> Landscape:
    """Flood whole fields or hollows. Shallow water leaves plants standing, which keep some of the land's echo."""
    shape = landscape.classes.shape
    if (kind := rng.random()) < 0.5:
        depth = _field(rng, shape, rng.uniform(7, 35)) + rng.uniform(0.15, 0.45) * _field(rng, shape, rng.uniform(2, 6))
        depth += rng.uniform(-0.8, 1.0)
        wet, loss_db = depth > 0, rng.uniform(0.8, 3) + rng.uniform(1.5, 7) * depth.clip(min=0)
    else:
        fields = _by_parcel(rng, _parcels(rng, shape), 1) + _field(rng, shape, 30) > rng.uniform(0, 1.8)
        wet = fields if kind < 0.7 else flood_outline(rng, shape)
        loss_db = (rng.uniform(5, 16) + 4 * _field(rng, shape, rng.uniform(2, 10))).clip(min=2)
    wet &= ~np.isin(landscape.classes, (URBAN, WATER))
    # Stems and the water between them reflect VV back as a corner does.
    bounce_db = np.minimum(rng.uniform(1, 9 if kind < 0.5 else 5), 1.5 + loss_db)
    vh = rng.normal(-16.5, 1) + 0.6 * _field(rng, shape, 2) - loss_db
    plants = np.stack([vh + 6.8 + bounce_db, vh])
    water = np.reshape([rng.uniform(-25, -15), rng.uniform(-34, -26)], (2, 1, 1))
    share = _blur(wet.astype(np.float32), 0.8)
    decibels = landscape.decibels * (1 - share) + _with(water, 10 ** (plants / 10)) * share
    return Landscape(np.where(wet, np.uint8(WATER), landscape.classes), decibels.astype(np.float32))


def speckled(rng: Generator, power: Plane) -> Plane:
    """Add gamma-distributed speckle. Neighbours are correlated, since pixels are half a resolution cell."""
    normal = np.stack([_field(rng, plane.shape, 0.75) for plane in power])
    return power * np.maximum(1 - 1 / (9 * LOOKS) + normal / (9 * LOOKS) ** 0.5, 0.2) ** 3


def _blur(plane: Plane, pixels: float) -> Plane:
    return cv2.GaussianBlur(plane, (0, 0), pixels)


def _along_range(plane: Plane) -> Plane:
    return np.gradient(plane, axis=1)


def _field(rng: Generator, shape: tuple[int, ...], pixels: float) -> Plane:
    """Smooth noise of unit variance."""
    step = max(int(pixels / 2), 1)
    coarse = _blur(rng.standard_normal((shape[0] // step + 8, shape[1] // step + 8), np.float32), pixels / step)
    enlarged = cv2.resize(
        coarse * (2 * np.pi**0.5 * pixels / step), None, fx=step, fy=step, interpolation=cv2.INTER_CUBIC
    )
    return enlarged[3 * step :, 3 * step :][: shape[0], : shape[1]]


def _parcels(rng: Generator, shape: Shape) -> NDArray[np.intp]:
    """Each pixel's parcel, numbered from 0: bent strips, cut into uneven lengths."""
    rows, columns = (axis + rng.uniform(0, 9) * _field(rng, shape, 35) for axis in np.indices(shape))
    angle, width = rng.uniform(0, np.pi), np.exp(rng.uniform(np.log(7), np.log(40)))
    across, along = (rows * np.cos(a) + columns * np.sin(a) for a in (angle, angle + np.pi / 2))
    strip = ((across - across.min()) / width + 0.3 * np.sin(across / width * 2.3)).astype(int)
    lengths = width * np.exp(rng.normal(0.2, 0.5, strip.max() + 1))
    piece = ((along - along.min()) / lengths[strip] + rng.random(len(lengths))[strip]).astype(int)
    return np.unique(strip * 10_000 + piece, return_inverse=True)[1].reshape(shape)


def _by_parcel(rng: Generator, parcels: NDArray[np.intp], spread: float) -> Plane:
    return rng.normal(0, spread, parcels.max() + 1).astype(np.float32)[parcels]


def _cover(rng: Generator, parcels: NDArray[np.intp]) -> NDArray[np.uint8]:
    """Draw the classes. Land changes class at the edges of parcels, and water anywhere."""
    scores = [
        _field(rng, parcels.shape, rng.uniform(18, 45)) + np.log(share) + rng.normal(0, 1.3) for share in USUAL_SHARES
    ]
    sizes = np.bincount(parcels.ravel())
    for code in (URBAN, AGRICULTURE, FOREST):
        scores[code - 1] = (np.bincount(parcels.ravel(), scores[code - 1].ravel()) / sizes)[parcels]
    classes = (np.argmax(scores, axis=0) + 1).astype(np.uint8)
    if rng.random() < 0.15:
        course = _field(rng, parcels.shape, 70)
        classes[np.abs(course) < rng.uniform(3, 9) * np.hypot(*np.gradient(course))] = WATER
    return classes


def _scatterers(rng: Generator, shape: tuple[int, ...], density: float | Plane, mean_db: float) -> Plane:
    """The power of walls, roofs and ships, which has a long tail."""
    points = (rng.random(shape) < density) * 10 ** (rng.normal(mean_db, 5.5, shape).clip(max=28) / 10)
    return _blur(points.astype(np.float32), 0.9)


def _with(decibels: Plane, power: Plane) -> Plane:
    return 10 * np.log10(10 ** (decibels / 10) + power)


def _town(rng: Generator, parcels: NDArray[np.intp]) -> tuple[Plane, Plane]:
    shape = parcels.shape
    ground = rng.normal(-10.5, 1.2) + _by_parcel(rng, parcels, 1.0) + 1.6 * _field(rng, shape, 1.6)
    density = np.exp(rng.uniform(-4.0, -2.0) + 0.6 * _field(rng, shape, 9))
    # A wall square to the track returns VV alone, and one at a slant VH too.
    square, slanted = _scatterers(rng, shape, density, rng.normal(1, 2)), _scatterers(rng, shape, density / 2, -2)
    return _with(ground, square + slanted), _with(ground - rng.normal(6.4, 0.6), square / 60 + slanted / 2.5)


def _farmland(rng: Generator, parcels: NDArray[np.intp]) -> tuple[Plane, Plane]:
    shape, variety = parcels.shape, rng.uniform(0.9, 2.4)
    vh = rng.normal(-18.3, 1.3) + _by_parcel(rng, parcels, variety) + 0.5 * _field(rng, shape, 3)
    # The less a field's crop scatters, the more its soil shows in VV.
    vv = vh + rng.normal(6.5, 0.7) + _by_parcel(rng, parcels, variety * 0.6) - 0.1 * (vh + 19)
    (season,) = rng.spawn(1)
    is_bare, rain_db = _by_parcel(season, parcels, 1) > BARE_FIELDS_FROM, max(season.uniform(-16, 4), 0)
    vv, vh = vv + 1.5 * is_bare + rain_db, vh - 1.5 * is_bare + rain_db / 2
    edges = cv2.morphologyEx(parcels.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0
    trees = edges * (_field(rng, shape, 6) > rng.uniform(-0.5, 2.5)) * np.float32(0.12)
    farms = _scatterers(rng, shape, (_field(rng, shape, 4) > rng.uniform(2, 3.5)) * np.float32(0.06), -1)
    return _with(vv, trees + farms), _with(vh, trees / 4 + farms / 8)


def _forest(rng: Generator, parcels: NDArray[np.intp]) -> tuple[Plane, Plane]:
    shape = parcels.shape
    stands = _by_parcel(rng, parcels, rng.uniform(0.1, 0.6)) + rng.uniform(0.1, 0.5) * _field(rng, shape, 8)
    vh = rng.normal(-15.0, 1.2) + stands + rng.uniform(0.2, 1.1) * _field(rng, shape, 1.5)
    return vh + rng.normal(5.8, 0.6) + 0.3 * _field(rng, shape, 6), vh


def _wetland(rng: Generator, parcels: NDArray[np.intp]) -> tuple[Plane, Plane]:
    wetness = _field(rng, parcels.shape, rng.uniform(3, 10))
    vh = rng.normal(-22, 1.8) - rng.uniform(0.8, 2.2) * wetness
    return vh + rng.normal(9, 1.3) + 0.8 * _field(rng, parcels.shape, 4), vh


def _water(rng: Generator, parcels: NDArray[np.intp]) -> tuple[Plane, Plane]:
    """From calm to a gale, which is as bright as farmland in VV but still dark in VH."""
    shape, wind = parcels.shape, rng.random()
    gusts = rng.uniform(0.2, 1.6) * _field(rng, shape, 25) + rng.uniform(0, 0.9) * _field(rng, shape, 2.5)
    ships = _scatterers(rng, shape, (_field(rng, shape, 2) > 3.9) * np.float32(0.5), 3)
    return _with(-26 + 18 * wind + gusts, ships), _with(-35 + 8 * wind + gusts / 2, ships / 8)
