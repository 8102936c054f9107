"""Pictures that have a plain background but are not ionograms, which a model must decline to classify."""

import cv2
import numpy as np
from numpy.random import Generator

from echowatch.ingest.ionograms.sounding import EchoGrid

SIZE = 480


def random_lookalike(rng: Generator) -> EchoGrid:
    """Draw a mask of 0 and 255, such as the picture reader would cut from a chart, text or a photograph."""
    mask = np.zeros((SIZE, SIZE), np.uint8)
    painters = (_line_chart, _scatter_chart, _shapes, _text, _clouds, _static)
    for _ in range(rng.integers(1, 3)):
        painters[rng.integers(len(painters))](rng, mask)
    return mask


def _line_chart(rng: Generator, mask: EchoGrid) -> None:
    x = np.linspace(rng.uniform(0, 40), SIZE - rng.uniform(0, 40), 200)
    for _ in range(rng.integers(1, 4)):
        wave = rng.uniform(40, 180) * np.sin(x / rng.uniform(10, 70) + rng.uniform(0, 6))
        y = rng.uniform(100, 380) + wave + np.cumsum(rng.normal(0, rng.uniform(0, 9), x.size))
        points = np.stack([x, y] if rng.random() < 0.8 else [y, x], axis=1).astype(np.int32)
        cv2.polylines(mask, [points], False, (255,), int(rng.integers(1, 5)))


def _scatter_chart(rng: Generator, mask: EchoGrid) -> None:
    shape = rng.normal(0, rng.uniform(50, 110), (2, 2))
    radius = int(rng.integers(2, 7))
    for x, y in rng.normal(size=(rng.integers(30, 500), 2)) @ shape + rng.uniform(180, 300, 2):
        cv2.circle(mask, (int(x), int(y)), radius, (255,), cv2.FILLED)


def _shapes(rng: Generator, mask: EchoGrid) -> None:
    for _ in range(rng.integers(1, 9)):
        (x, y), (width, height) = (map(int, rng.integers(0, SIZE, size=2)), map(int, rng.integers(12, 130, size=2)))
        thickness = int(rng.choice([cv2.FILLED, cv2.FILLED, 2]))
        if rng.random() < 0.5:
            cv2.rectangle(mask, (x, y if rng.random() < 0.5 else 0), (x + width, y + height), (255,), thickness)
        else:
            cv2.ellipse(mask, (x, y), (width, height), rng.uniform(0, 180), 0, 360, (255,), thickness)


def _text(rng: Generator, mask: EchoGrid) -> None:
    text = np.zeros_like(mask)
    scale, left = rng.uniform(0.35, 1.2), int(rng.integers(0, 150))
    for y in range(rng.integers(20, 200), rng.integers(220, SIZE), int(40 * scale)):
        words = "".join(rng.choice(list("etaoinshrdlu0123   "), rng.integers(8, 60)))
        cv2.putText(text, words, (left, y), cv2.FONT_HERSHEY_SIMPLEX, scale, (255,))
    mask[text[::-1] > 60] = 255


def _clouds(rng: Generator, mask: EchoGrid) -> None:
    octaves = (cv2.resize(rng.normal(size=(n, n)), mask.shape) / n ** rng.uniform(0.6, 1) for n in (4, 12, 40, 160))
    field = np.sum(list(octaves), axis=0)
    mask[field > np.quantile(field, rng.uniform(0.6, 0.95))] = 255


def _static(rng: Generator, mask: EchoGrid) -> None:
    cells = int(rng.integers(100, SIZE))
    noise = rng.random((cells, cells)) < rng.uniform(0.002, 0.4) * rng.random(cells) ** rng.uniform(0, 3)
    mask |= cv2.resize(noise.astype(np.uint8) * 255, mask.shape, interpolation=cv2.INTER_NEAREST)
