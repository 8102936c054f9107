"""The PMSE paper's pretrained encoders: a U-Net that segments brain scans for width 32, and VGG16 for width 64."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import NamedTuple

import torch
from torch import nn

from echowatch.errors import ConfigError
from echowatch.training.papers.pretrained import backbone, imagenet_credit
from echowatch.training.papers.unet import Encoder, plain_encoder

VGG16 = "vgg16.tv_in1k"
# The file's name holds the start of its SHA-256, which PyTorch checks.
BRAIN_URL = "https://github.com/mateuszbuda/brain-segmentation-pytorch/releases/download/v1.0/unet-e012d006.pt"
BRAIN_BLOCKS = ("encoder1.enc1", "encoder2.enc2", "encoder3.enc3", "encoder4.enc4", "bottleneck.bottleneck")
BRAIN_CREDIT = {
    "what": "Brain MRI of Buda et al. (2019), through the weights at github.com/mateuszbuda/brain-segmentation-pytorch",
    "labels": "that paper's",
    "licence": "that of the weights' repository",
}


class PretrainedEncoder(NamedTuple):
    """How to build an encoder, with or without downloading its weights, and the credit that a card gives it."""

    build: Callable[[bool], Encoder]
    credit: Mapping[str, str]


def _brain(download: bool) -> Encoder:
    encoder = plain_encoder(1, 32)
    if not download:
        return encoder
    try:
        stored = torch.hub.load_state_dict_from_url(BRAIN_URL, map_location="cpu", check_hash=True, weights_only=True)
        # Its input has three channels. Adding their weights is the same as giving each the one picture.
        stored["encoder1.enc1conv1.weight"] = stored["encoder1.enc1conv1.weight"].sum(dim=1, keepdim=True)
        for block, prefix in zip(encoder.blocks, BRAIN_BLOCKS, strict=True):
            for layer, name in {"0.0": "conv1", "0.1": "norm1", "1.0": "conv2", "1.1": "norm2"}.items():
                module = block.get_submodule(layer)
                module.load_state_dict({key: stored[f"{prefix}{name}.{key}"] for key in module.state_dict()})
    except Exception as error:  # unpickling can raise anything
        raise ConfigError(
            f"the encoder's weights cannot be loaded ({error}): put {BRAIN_URL} in {torch.hub.get_dir()}/checkpoints"
        ) from error
    return encoder


def _vgg16(download: bool) -> Encoder:
    layers = backbone(VGG16, download, in_chans=1, features_only=True).children()
    runs = groupby(layers, lambda layer: isinstance(layer, nn.MaxPool2d))
    return Encoder((nn.Sequential(*run) for is_pooling, run in runs if not is_pooling), (64, 128, 256, 512, 512))


ENCODERS = {32: PretrainedEncoder(_brain, BRAIN_CREDIT), 64: PretrainedEncoder(_vgg16, imagenet_credit(VGG16))}
