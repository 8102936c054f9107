"""Exporting a PyTorch network as a model bundle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn

from echowatch.engines.bundle import PROBE_INPUT, Array, Bundle, write_bundle

OPSET = 18
# The most input cells in one batch of `predict`.
PREDICTED_CELLS = 2**19


def predict(network: nn.Module, inputs: Array) -> dict[str, Array]:
    """Run a network on inputs in small batches, and return its named outputs as arrays."""
    device, size = next(network.parameters()).device, max(PREDICTED_CELLS // inputs[0].size, 1)
    with torch.inference_mode():
        parts = [network.eval()(batch.to(device)) for batch in torch.tensor(inputs).split(size)]
    return {name: np.concatenate([part[name].cpu().numpy() for part in parts]) for name in parts[0]}


def export_bundle(network: nn.Module, probes: Array, card: Mapping[str, Any], folder: Path) -> Bundle:
    """Export a network to ONNX, and write it as a bundle.

    The probes' expected outputs come from PyTorch, so every back end is checked against the trained network.
    """
    expected = predict(network, probes)
    program = torch.onnx.export(
        network,
        (torch.from_numpy(probes),),
        input_names=[PROBE_INPUT],
        output_names=list(expected),
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    # The exporter notes source paths on every node; they would make the hash depend on the machine.
    ClearMetadataAndDocStringPass()(program.model)
    return write_bundle(folder, program.model_proto.SerializeToString(), card, probes, expected)


def with_scores(bundle: Bundle, scores: Mapping[str, Any], folder: Path) -> Bundle:
    """Write the bundle to `folder` with these scores in its card."""
    return write_bundle(folder, bundle.onnx, bundle.card | {"scores": scores}, bundle.probe_input, bundle.probe_outputs)
