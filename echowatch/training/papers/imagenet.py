"""What the networks that start from ImageNet share."""

from typing import Any

from torch import Tensor

from echowatch.errors import ConfigError


def backbone(name: str, pretrained: bool, **options: Any) -> Any:
    """`name` is timm's. Its weights come from the Hugging Face hub, or from the hub's cache."""
    import timm

    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except (OSError, RuntimeError, TypeError, IndexError) as error:
        raise ConfigError(f"the backbone {name} cannot be loaded: {error}") from error


def normalised(picture: Tensor, network: Any) -> Tensor:
    """From red, green and blue between 0 and 1 to the scale on which that backbone learned."""
    mean, deviation = (picture.new_tensor(network.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    return (picture - mean) / deviation
