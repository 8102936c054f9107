"""The papers' networks, already loaded and with random weights: seconds for one input of each stream's workload."""

import io
from itertools import cycle, islice

import numpy as np
import onnxruntime
import torch
import torchvision
from PIL import Image
from torchvision.models.detection import maskrcnn_resnet50_fpn

from benchmarks.harness import CORES, seconds
from benchmarks.networks import full_size_network
from echowatch.training.papers.unet import UNetPlusPlus

torch.set_num_threads(CORES)


@torch.inference_mode()
def resnet50(pictures: list[bytes]) -> float:
    """Decode, resize to 300x300, ResNet-50 with the paper's head: the best of two batch sizes and layouts."""
    network = torchvision.models.resnet50().eval()
    network.fc = torch.nn.Sequential(torch.nn.Linear(2048, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1))
    chosen = list(islice(cycle(pictures), 8))

    def run(size: int, layout: torch.memory_format) -> None:
        for first in range(0, len(chosen), size):
            images = [
                Image.open(io.BytesIO(data)).convert("RGB").resize((300, 300)) for data in chosen[first : first + size]
            ]
            network((torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout))

    times = []
    for layout in (torch.contiguous_format, torch.channels_last):
        network.to(memory_format=layout)
        times += [seconds(lambda size=size, layout=layout: run(size, layout), 2) for size in (1, 8)]
    return min(times) / len(chosen)


def unet_plus_plus() -> float:
    """A day of 64-minute patches, under ONNX Runtime, which is quicker than PyTorch: the better of two batch sizes."""
    network, batch = UNetPlusPlus(3, 1, 64).eval(), torch.rand(8, 3, 64, 64)
    program = torch.onnx.export(network, (batch,), input_names=["x"], dynamic_shapes=({0: "batch"},), verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    return 1440 / 64 * min(seconds(lambda n=n: session.run(None, {"x": batch[:n].numpy()})) / n for n in (1, 8))


@torch.inference_mode()
def mask_r_cnn() -> float:
    """The paper's baseline, of half HFF-Net's size: a night at 645x175, with as few instances as a real one has."""
    torch.manual_seed(0)
    options = {"min_size": 175, "max_size": 645, "box_detections_per_img": 10}
    network = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=4, **options).eval()
    return seconds(lambda: network([torch.rand(3, 175, 645)]), 5)


@torch.inference_mode()
def hrnet(side: int) -> float:
    """A square of this many pixels in tiles that do not overlap, with none of the terrain correction."""
    network = full_size_network("land-cover-hrnet").to(memory_format=torch.channels_last)
    tiles = torch.randint(1, 255, (4, 2, 256, 256), dtype=torch.uint8)
    return (side / 256) ** 2 * min(seconds(lambda n=n: network(tiles[:n])) / n for n in (1, 4))
