"""Augmented batches of simulated and real examples, and the loss on them."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from echowatch.detectors.spread_f.outputs import SPREAD_TYPES, TRACE_MAP_SIZE, network_input
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, EchoGrid
from echowatch.training.loop import Batch, Draw
from echowatch.training.spread_f.network import SpreadFNet
from echowatch.training.spread_f.simulated import Example

BATCH, REAL_IN_BATCH = 64, 24
UNKNOWN = -1
SPREAD_TARGETS = {"spread-f": 1, "normal": 0, "unsure": UNKNOWN}


def mixed_draw(real: Sequence[Example], sites: Sequence[str], simulated: Callable[[], Sequence[Example]]) -> Draw:
    """One site or label may outnumber the others twenty to one; the root evens that out in part."""
    strata = [(site, example.label) for site, example in zip(sites, real, strict=True)]
    sizes = Counter(strata)
    weights = np.array([sizes[stratum] ** -0.5 for stratum in strata])

    def draw(rng: Generator) -> Batch:
        others = simulated()
        count = REAL_IN_BATCH if others else BATCH
        chosen = [real[i] for i in rng.choice(len(real), count, p=weights / weights.sum())] if real else []
        if others:
            chosen += [others[i] for i in rng.integers(len(others), size=BATCH - len(chosen))]
        return make_batch(rng, chosen)

    return draw


def with_own_answers(draw: Draw, network: SpreadFNet) -> Draw:
    """Simulated examples get, in place of their labels, the answers that the network gives now.

    Their true labels would pull it back towards the simulator, and undo what it has learned from real soundings.
    """
    teacher = copy.deepcopy(network).eval()

    def taught(rng: Generator) -> Batch:
        grids, spread, has_trace, _, maps = batch = draw(rng)
        if (simulated := maps[:, 0, 0, 0] != UNKNOWN).any():
            with torch.no_grad():
                logits = teacher.logits(torch.from_numpy(grids[simulated]))
            for name, targets in (("spread", spread), ("has_trace", has_trace), ("trace_map", maps)):
                targets[simulated] = torch.sigmoid(logits[name]).numpy()
        return batch

    return taught


def make_batch(rng: Generator, examples: Sequence[Example]) -> Batch:
    """Inputs, then a target for each output, with UNKNOWN where an example does not say."""
    grids, trace_maps = zip(*(_augment(rng, example) for example in examples), strict=True)
    return (
        np.stack([network_input(grid) for grid in grids]),
        np.array([[SPREAD_TARGETS[example.label]] for example in examples], np.float32),
        np.array([[example.label != "unsure"] for example in examples], np.float32),
        np.array([SPREAD_TYPES.index(e.spread_type) if e.spread_type else UNKNOWN for e in examples]),
        np.stack(trace_maps)[:, None],
    )


def loss(network: SpreadFNet, grids: Tensor, spread: Tensor, has_trace: Tensor, types: Tensor, maps: Tensor) -> Tensor:
    logits = network.logits(grids)
    type_loss = functional.cross_entropy(logits["spread_type"], types, ignore_index=UNKNOWN, reduction="sum")
    return (
        _binary_loss(logits["spread"], spread)
        + 0.5 * _binary_loss(logits["has_trace"], has_trace)
        + 0.4 * type_loss / len(types)
        + 5 * _binary_loss(logits["trace_map"], maps)
    )


def _binary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    known = (targets != UNKNOWN).float()
    losses = functional.binary_cross_entropy_with_logits(logits, targets, known, reduction="sum")
    return losses / torch.clamp(known.sum(), min=1)


def _augment(rng: Generator, example: Example) -> tuple[EchoGrid, np.ndarray]:
    """Other axes, other dot sizes and other noise. The simulator has varied its own already."""
    is_real = example.trace is None
    stretch_x, stretch_y = np.exp(rng.uniform(-1, 1, 2) * ((0.4, 0.22) if is_real else (0.1, 0.08)))
    shift_x, shift_y = rng.uniform(-4, 4, 2)
    if is_real and not example.grid[:, :4].any():
        shift_x -= rng.uniform(0, 22) * stretch_x
    warp = np.array([[stretch_x, 0, shift_x], [0, stretch_y, shift_y]])
    size = (GRID_SIZE, GRID_SIZE)
    method = cv2.INTER_NEAREST if rng.random() < 0.6 else cv2.INTER_LINEAR
    grid = cv2.warpAffine(example.grid, warp, size, flags=method) * np.float32(np.exp(rng.uniform(-0.35, 0.5)))
    if is_real and rng.random() < 0.4:
        specks = rng.random(size, np.float32) < rng.uniform(0, 0.01) + 0.3 * (rng.random(GRID_SIZE) < 0.02)
        grid += specks * np.float32(rng.uniform(1, 10))
    grid = np.minimum(np.rint(grid), FULL_CELL).astype(np.uint8)
    if example.trace is None:
        return grid, np.full((TRACE_MAP_SIZE, TRACE_MAP_SIZE), UNKNOWN, np.float32)
    trace = cv2.warpAffine(example.trace, warp, size).astype(np.float32)
    shrunk = cv2.resize(trace, (TRACE_MAP_SIZE, TRACE_MAP_SIZE), interpolation=cv2.INTER_AREA)
    return grid, (shrunk > 0.04).astype(np.float32)
