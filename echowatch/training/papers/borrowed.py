"""What a paper's network takes from other models, and the credit that its card owes them."""

from typing import Any

from torch import nn

from echowatch.engines.bundle import SHIPPED, load_bundle
from echowatch.training.weights import recipe_of, restored_network


def compact_network(stream: str) -> nn.Module:
    """The shipped one, frozen. It supplies the outputs that the detector needs and the paper has none for."""
    bundle = load_bundle(SHIPPED / stream)
    return restored_network(recipe_of(bundle), bundle).requires_grad_(False)


def borrowings(pretrained: str | None, stream: str) -> dict[str, Any]:
    """For the card. `learned_from` keeps a score from counting what the compact network has seen."""
    imagenet = {
        "what": f"ImageNet-1k, through the weights huggingface.co/timm/{pretrained}",
        "labels": "ImageNet's",
        "licence": "that of the weights' model card; ImageNet itself is for non-commercial research and teaching",
    }
    compact = load_bundle(SHIPPED / stream).card
    return {
        "training_data": [*([imagenet] if pretrained else []), *compact["training_data"]],
        "learned_from": compact.get("learned_from", []),
    }
