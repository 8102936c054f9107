"""The paper's measures. A pixel left unclassified counts as wrong."""

import numpy as np
from numpy.typing import NDArray

from echowatch.core.land_classes import CLASSES

CODES = len(CLASSES) + 1


def confusion(labels: NDArray[np.uint8], predicted: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Rows are the five true classes, and columns unclassified and then the five."""
    return np.bincount((labels * np.uint8(CODES) + predicted).ravel(), minlength=CODES**2).reshape(CODES, CODES)[1:]


def metrics(counts: NDArray[np.int64]) -> dict[str, float]:
    """The means are over the classes that the labels hold."""
    right, true, claimed = counts[:, 1:].diagonal(), counts.sum(axis=1), counts[:, 1:].sum(axis=0)
    present = np.flatnonzero(true)
    iou = right[present] / (true + claimed - right)[present]
    return {
        "pixel_accuracy": float(right.sum() / true.sum()),
        "mean_accuracy": float(np.mean(right[present] / true[present])),
        "mean_iou": float(iou.mean()),
        **{f"iou_{CLASSES[index]}": float(value) for index, value in zip(present, iou, strict=True)},
    }
