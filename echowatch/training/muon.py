"""The Muon optimiser (Jordan and others, 2024) for convolutions. PyTorch's own takes only matrices."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# The usual root mean square of AdamW's steps. With it, both can have one learning rate.
ADAM_STEP = 0.2


class Muon(torch.optim.AdamW):
    """Steps each spatial convolution along its orthogonalised momentum, and leaves the other weights to AdamW."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None and weight.ndim == 4 and weight[0, 0].numel() > 1:
                # Loading a checkpoint, AdamW expects a step in every state.
                state = self.state[weight] = self.state[weight] or {"step": 0, "momentum": torch.zeros_like(weight)}
                direction = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
                step = _orthogonalised(direction) * ADAM_STEP * max(direction.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step.view_as(weight), alpha=group["lr"])
                weight.grad = None  # so that AdamW passes over it
        super().step()


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Bring all of a matrix's singular values near 1."""
    (a, b, c), x = NEWTON_SCHULZ, matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
