"""The papers' networks at full size, as they are exported, for measuring speed without a download."""

from torch import nn

from echowatch.training.recipes import find_recipe


def full_size_network(name: str) -> nn.Module:
    """That of one of PAPER_RECIPES, with random weights."""
    recipe = find_recipe(name)[1]
    return recipe.configured({"pretrained": False} if hasattr(recipe, "pretrained") else {}).network().eval()
