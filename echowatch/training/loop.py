"""The training loop and its schedule. A recipe gives it the network, the batches and the loss."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from echowatch.core.atomic import atomic_write
from echowatch.errors import ConfigError
from echowatch.training.muon import Muon
from echowatch.training.progress import with_progress

log = logging.getLogger(__name__)

CHECKPOINT_EVERY, CHECKPOINT_EVERY_S = 250, 60
OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "muon": Muon,
    "adam": torch.optim.Adam,
    "adam-gan": partial(torch.optim.Adam, betas=(0.0, 0.99)),
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}

TrainingBatch = Sequence[np.ndarray]
BatchSampler = Callable[[Generator], TrainingBatch]


def warm_cosine(progress: float) -> float:
    """Return the share of the learning rate for a short linear warm-up followed by a cosine decay to zero."""
    return min(progress / 0.05, (1 + math.cos(math.pi * progress)) / 2)


def constant(progress: float) -> float:
    """Keep the learning rate constant."""
    return 1.0


@dataclass(frozen=True)
class Schedule:
    """The length, learning rate and optimiser of a training run."""

    steps: int
    learning_rate: float
    weight_decay: float = 0.02
    seed: int = 0
    optimiser: Literal["adamw", "muon", "adam", "adam-gan", "sgd"] = "adamw"
    """SGD has a momentum of 0.9, and Adam for GANs has none."""
    shape: Callable[[float], float] = warm_cosine
    """Maps the share of the steps that are done to the share of the learning rate."""
    ramp: Callable[[int], float] | None = None
    """Maps the step to a weight that changes during training. The loss is given it as `ramp`."""
    max_gradient: float | None = None
    """Gradients are clipped to this norm."""
    check_every: int = 0
    """The steps between validations. The best weights are kept, or with 0 the last ones."""
    patience: int | None = None
    """Training stops after this many checks without a better score."""
    cpu_bfloat16: bool = False
    """Whether to use bfloat16 on a processor that has it, which can halve the time."""

    def rate_at(self, step: int) -> float:
        """Return the learning rate at a step."""
        return self.learning_rate * self.shape((step + 1) / (self.steps + 1))


@dataclass
class FitResult:
    """How far training has come."""

    steps: int = 0
    best_step: int | None = None
    best_score: float | None = None
    checks_without_gain: int = 0


def choose_device(cpu_bfloat16: bool = False) -> tuple[torch.device, torch.dtype]:
    """Return the device to train on, and the precision for convolutions and matrix products there."""
    if not torch.cuda.is_available():
        has_bfloat = cpu_bfloat16 and torch.cpu._is_avx512_bf16_supported()
        return torch.device("cpu"), torch.bfloat16 if has_bfloat else torch.float32
    has_bfloat = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.device("cuda"), torch.bfloat16 if has_bfloat else torch.float16


def on_device(network: nn.Module, batch: TrainingBatch) -> list[Tensor]:
    """Return a batch as tensors on the network's device."""
    device = next(network.parameters()).device
    return [torch.from_numpy(np.ascontiguousarray(array)).to(device) for array in batch]


def fit(
    network: nn.Module,
    draw_batch: BatchSampler,
    loss: Callable[..., Tensor],
    schedule: Schedule,
    checkpoint: Path,
    validate: Callable[[], float] | None = None,
) -> FitResult:
    """Train in place on `loss(network, *batch)`, resuming from `checkpoint` if it exists.

    `draw_batch` runs a step ahead in another thread, and must use only the random generator that it is given.
    `validate` scores the network as it is now; higher is better.
    """
    run, saved_at, losses = _Trainer(network, schedule, checkpoint), time.monotonic(), []
    first = schedule.steps if run.is_finished else run.outcome.steps
    for batch in with_progress(_batches(draw_batch, schedule, first), checkpoint.stem, schedule.steps, first):
        losses.append(run.step(loss, batch))
        step = run.outcome.steps
        if validate and schedule.check_every and (step % schedule.check_every == 0 or step == schedule.steps):
            run.check(validate)
        if step % CHECKPOINT_EVERY == 0 or run.is_finished or time.monotonic() - saved_at > CHECKPOINT_EVERY_S:
            run.save(torch.stack(losses).nanmean().item())
            saved_at, losses = time.monotonic(), []
        if run.is_finished:
            break
    if run.best_weights:
        network.load_state_dict(run.best_weights)
    network.cpu().eval()
    return run.outcome


def _batches(draw_batch: BatchSampler, schedule: Schedule, first: int) -> Iterator[TrainingBatch]:
    """Draw each batch one step ahead. The seed includes the step, so a resumed run gets the same batches."""
    with ThreadPoolExecutor(1) as pool:
        ready = None
        for step in range(first, schedule.steps):
            coming = pool.submit(draw_batch, np.random.default_rng((schedule.seed, step)))
            if ready:
                yield ready.result()
            ready = coming
        if ready:
            yield ready.result()


class _Trainer:
    """The state of one training run, which is saved in its checkpoint."""

    def __init__(self, network: nn.Module, schedule: Schedule, checkpoint: Path) -> None:
        self._network, self._schedule, self._checkpoint = network, schedule, checkpoint
        self._device, self._precision = choose_device(schedule.cpu_bfloat16)
        network.to(self._device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._optimiser = OPTIMISERS[schedule.optimiser](self._learned, weight_decay=schedule.weight_decay)
        # Unlike bfloat16, float16 has too little range for small gradients.
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=self._precision == torch.float16)
        self.outcome = FitResult()
        self.best_weights: dict[str, Any] = {}
        if checkpoint.exists():
            self._resume()
        log.info("%s: from step %d, on %s in %s", checkpoint.stem, self.outcome.steps, self._device, self._precision)

    @property
    def is_finished(self) -> bool:
        """Whether all the steps are done, or early stopping has ended the run."""
        patience = self._schedule.patience or math.inf
        return self.outcome.steps >= self._schedule.steps or self.outcome.checks_without_gain >= patience

    def step(self, loss: Callable[..., Tensor], batch: TrainingBatch) -> Tensor:
        """Take one optimiser step, and return its loss."""
        schedule, step = self._schedule, self.outcome.steps
        torch.manual_seed(schedule.seed * 1_000_003 + step)  # for dropout
        self._optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
        ramp = {"ramp": schedule.ramp(step)} if schedule.ramp else {}
        with torch.autocast(self._device.type, self._precision, enabled=self._precision != torch.float32):
            value = loss(self._network, *on_device(self._network, batch), **ramp)
        self._optimiser.zero_grad()
        self._scaler.scale(value).backward()
        if schedule.max_gradient:
            self._scaler.unscale_(self._optimiser)
            nn.utils.clip_grad_norm_(self._learned, schedule.max_gradient)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self.outcome.steps += 1
        return value.detach().float()

    def check(self, validate: Callable[[], float]) -> None:
        """Score the network and keep its weights if they are the best so far.

        Only a better score resets the patience.
        """
        self._network.eval()
        with torch.no_grad():
            score = float(validate())
        self._network.train()
        outcome = self.outcome
        best = -math.inf if outcome.best_score is None else outcome.best_score
        outcome.checks_without_gain = 0 if score > best else outcome.checks_without_gain + 1
        if score >= best:
            outcome.best_step, outcome.best_score = outcome.steps, score
            self.best_weights = {name: value.clone() for name, value in self._network.state_dict().items()}

    def save(self, loss: float) -> None:
        """Log the progress and write the checkpoint. Raise an error if training has diverged."""
        name, step = self._checkpoint.stem, self.outcome.steps
        if not all(parameter.isfinite().all() for parameter in self._learned):
            raise ConfigError(f"{name}: training diverged by step {step}; try a lower learning rate")
        best = "" if self.outcome.best_score is None else f", best validation score {self.outcome.best_score:.4f}"
        log.info("%s: step %d of %d, loss %.4f%s", name, step, self._schedule.steps, loss, best)
        parts = (self._network, self._optimiser, self._scaler)
        with atomic_write(self._checkpoint) as file:
            torch.save((vars(self.outcome), self.best_weights, *(part.state_dict() for part in parts)), file)

    def _resume(self) -> None:
        try:
            outcome, self.best_weights, weights, moments, scale = torch.load(self._checkpoint, map_location="cpu")
            self._network.load_state_dict(weights)
            self._optimiser.load_state_dict(moments)
        except Exception as error:  # unpickling can raise anything
            raise ConfigError(
                f"{self._checkpoint} is not a checkpoint of this run: delete it to start again"
            ) from error
        if scale:
            self._scaler.load_state_dict(scale)
        self.outcome = FitResult(**outcome)
