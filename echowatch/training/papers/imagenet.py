"""What the networks that start from ImageNet share."""

from typing import Any

import torch
from torch import Tensor

from echowatch.errors import ConfigError

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def backbone(name: str, pretrained: bool, **options: Any) -> Any:
    """`name` is timm's. Its weights come from the Hugging Face hub, or from the hub's cache."""
    import timm

    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except (OSError, RuntimeError, TypeError, IndexError) as error:
        raise ConfigError(f"the backbone {name} cannot be loaded: {error}") from error


def normalised(picture: Tensor) -> Tensor:
    """From red, green and blue between 0 and 1."""
    mean, deviation = (torch.tensor(each, device=picture.device)[:, None, None] for each in (MEAN, DEVIATION))
    return (picture - mean) / deviation
