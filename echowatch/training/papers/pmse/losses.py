"""The six losses of the paper's Table 3, taken over measured cells."""

from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn import functional

Objective = Literal["bce", "dice", "focal", "dice+bce", "dice+boundary-increase", "dice+boundary-rebalance"]
FOCAL_ALPHA, FOCAL_GAMMA = 0.8, 2.0
STEPS_PER_RISE = 5
# The boundary term alone is least for an empty mask, so some Dice always stays.
MAX_REBALANCE = 0.99


def increase(step: int) -> float:
    return min(0.01 * (1 + step // STEPS_PER_RISE), 1)


def rebalance(step: int) -> float:
    rises = np.arange(STEPS_PER_RISE, step + 1, STEPS_PER_RISE)
    return min(0.005 + float(np.select([rises < 100, rises < 300], [0.005, 0.01], 0.02).sum()), MAX_REBALANCE)


BOUNDARY_WEIGHTS = {"dice+boundary-increase": increase, "dice+boundary-rebalance": rebalance}


def losses(logits: Tensor, truth: Tensor, measured: Tensor, distances: Tensor, alpha: float) -> dict[Objective, Tensor]:
    """`alpha` is the boundary term's weight. Dice is pooled over the batch, as in the author's code."""
    logits, cells = logits.float(), measured.sum().clamp(min=1)
    predicted, truth = torch.sigmoid(logits) * measured, truth * measured
    entropy = functional.binary_cross_entropy_with_logits(logits, truth, measured, reduction="none") / cells
    focus = torch.where(truth > 0, FOCAL_ALPHA, 1 - FOCAL_ALPHA) * (predicted - truth).abs() ** FOCAL_GAMMA
    dice = 1 - (2 * (predicted * truth).sum() + 1) / (predicted.sum() + truth.sum() + 1)
    boundary = (predicted * distances).sum() / cells
    return {
        "bce": entropy.sum(),
        "dice": dice,
        "focal": (focus * entropy).sum(),
        "dice+bce": dice + entropy.sum() / 2,
        "dice+boundary-increase": dice + alpha * boundary,
        "dice+boundary-rebalance": (1 - alpha) * dice + alpha * boundary,
    }


def signed_distances(mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    """To the outline, in cells, and negative inside. Zero where there is no outline."""
    if mask.all() or not mask.any():
        return np.zeros(mask.shape, np.float32)
    return np.where(mask, 1 - distance_transform_edt(mask), distance_transform_edt(~mask)).astype(np.float32)
