"""Layer-wise relevance propagation, as a gradient times its input.

Each convolution and linear layer follows the gamma rule. Sums, poolings and resizings keep their own gradients, which
shares relevance out in proportion to their inputs, so the skips of a U-Net need no rule of their own.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from echowatch.engines.bundle import Array, Bundle
from echowatch.training.evaluation.pictures import diverging, write_sheet
from echowatch.training.evaluation.scorer import Focus, scorer_for
from echowatch.training.export import predict
from echowatch.training.weights import recipe_of, restored_network

# How much more a contribution counts when it agrees with the result.
GAMMA = 0.25
_LAYERS = (functional.conv2d, functional.conv_transpose2d, functional.linear)
_SQUASHES = (torch.sigmoid, Tensor.sigmoid, torch.softmax, Tensor.softmax, functional.softmax)


def write_explanations(bundle: Bundle, inputs: Iterable[tuple[str, Array]], folder: Path) -> Iterator[Path]:
    network, scorer = restored_network(recipe_of(bundle), bundle), scorer_for(bundle.card["stream"])
    for name, planes in inputs:
        focus = scorer.focus(planes, {key: rows[0] for key, rows in predict(network, planes[None]).items()})
        heat = diverging(scorer.upright(relevance(network, planes, focus), planes))
        panels = [scorer.backdrop(planes), ("Relevance: red speaks for it, blue against", heat)]
        yield write_sheet(folder, f"{name}.relevance", f"{name}: {focus.meaning}", panels)


def relevance(network: nn.Module, planes: Array, focus: Focus) -> Array:
    """On the input's grid: each cell's share of the logits in focus, less what the biases account for."""
    with _Rules() as rules:
        output = network.eval()(torch.tensor(planes[None]))[focus.output][0]
    entries = list(rules.entries.values())
    gradients = torch.autograd.grad(output[torch.from_numpy(focus.cells)].sum(), entries, allow_unused=True)
    total = np.zeros(planes.shape[1:], np.float32)
    for entry, gradient in zip(entries, gradients, strict=True):
        if gradient is not None:
            shares = (entry * gradient).sum(dim=(0, 1)).detach().numpy()
            total += cv2.resize(shares, total.shape[::-1], interpolation=cv2.INTER_AREA) * (shares.size / total.size)
    return total


class _Rules(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.entries: dict[Tensor, Tensor] = {}
        """What enters the first layers, after the network's own scaling of its input."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _SQUASHES:  # relevance starts from the logit, where a saturated probability would show nothing
            return result.detach() + args[0] - args[0].detach()
        if func not in _LAYERS:
            return result
        x, weight, bias, *settings = args
        if not x.requires_grad:
            x = self.entries.setdefault(x, x.detach().requires_grad_())
        plain = func(x, weight.detach(), None if bias is None else bias.detach(), *settings)
        # A sum of contributions' sizes, added with the result's sign, favours those that agree with it.
        sizes = func(x.abs(), weight.detach().abs(), None, *settings)
        favoured = (1 + GAMMA / 2) * plain + GAMMA / 2 * sizes * plain.sign().detach()
        return favoured * (plain / favoured).nan_to_num(0, 0, 0).detach()
