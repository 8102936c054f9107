"""The pretrained models that the papers' networks use, and the credit that their cards give them."""

from typing import Any

from torch import Tensor, nn

from echowatch.engines.bundle import SHIPPED, load_bundle
from echowatch.errors import ConfigError
from echowatch.training.weights import recipe_of, restored_network


def backbone(name: str, pretrained: bool, **options: Any) -> Any:
    """Build a timm model by name. Pretrained weights come from the Hugging Face hub or its cache."""
    import timm

    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except (OSError, RuntimeError, TypeError, IndexError) as error:
        raise ConfigError(f"the backbone {name} cannot be loaded: {error}") from error


def normalised(picture: Tensor, network: Any) -> Tensor:
    """Scale a picture with values from 0 to 1 to the range that a backbone was trained on."""
    mean, deviation = (picture.new_tensor(network.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    return (picture - mean) / deviation


def compact_network(stream: str) -> nn.Module:
    """Return a stream's shipped network, frozen. It gives the outputs that the paper's network does not have."""
    bundle = load_bundle(SHIPPED / stream)
    return restored_network(recipe_of(bundle), bundle).requires_grad_(False)


def imagenet_credit(name: str) -> dict[str, str]:
    """Return a card's entry for the data behind a timm model's weights."""
    return {
        "what": f"ImageNet-1k, through the weights huggingface.co/timm/{name}",
        "labels": "ImageNet's",
        "licence": "that of the weights' model card; ImageNet itself is for non-commercial research and teaching",
    }


def pretrained_card_fields(pretrained: str | None, stream: str) -> dict[str, Any]:
    """Return the card fields that credit ImageNet and the shipped network.

    `learned_from` keeps what the shipped network was trained on out of later scores.
    """
    compact = load_bundle(SHIPPED / stream).card
    return {
        "training_data": [*([imagenet_credit(pretrained)] if pretrained else []), *compact["training_data"]],
        "learned_from": compact.get("learned_from", []),
    }
