"""The papers' networks at full size, for timing."""

from torch import nn

from echowatch.training.lookup import find_recipe


def full_size_network(name: str) -> nn.Module:
    """Return a recipe's network with random weights, so that it can be timed without a download."""
    recipe = find_recipe(name)[1]
    return recipe.configured({"pretrained": False} if hasattr(recipe, "pretrained") else {}).network().eval()
