"""A network that has just been trained, put where the detectors expect an engine, to score it without an export."""

from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from echowatch.engines.bundle import Bundle
from echowatch.engines.engine import Engine
from echowatch.training.export import predict
from echowatch.training.lookup import find_recipe
from echowatch.training.loop import choose_device


def torch_engine(network: nn.Module, example: np.ndarray) -> Engine:
    run = partial(predict, network.to(choose_device()[0]))
    return Engine(Bundle(Path(), b"", "", {}, example[None], run(example[None])), "torch", "PyTorch", run, 4)


def full_size_network(name: str) -> nn.Module:
    """Return a recipe's network with random weights, so that it can be timed without a download."""
    recipe = find_recipe(name)[1]
    return recipe.configured({"pretrained": False} if hasattr(recipe, "pretrained") else {}).network().eval()
