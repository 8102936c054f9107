"""Loading a bundle's ONNX weights back into PyTorch, so that a bundle needs no second copy of them."""

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from echowatch.engines.bundle import Array, Bundle
from echowatch.engines.engine import PROBE_TOLERANCE
from echowatch.errors import ConfigError
from echowatch.training.export import predict
from echowatch.training.lookup import find_recipe, recipe_name_of
from echowatch.training.recipe import Recipe


def recipe_of(bundle: Bundle) -> Recipe:
    """Return the recipe that made a bundle, with the options that its card records."""
    return find_recipe(recipe_name_of(bundle))[1].configured(bundle.card.get("options", {}))


def restored_network(recipe: Recipe, bundle: Bundle) -> nn.Module:
    """Build a recipe's network and load a bundle's weights into it.

    Export merges each batch normalisation into its convolution, and it stays merged. This suits fine-tuning, because
    a few new samples then cannot shift the statistics that were learned before.
    """
    network = recipe.network_of(bundle).eval()
    stored, biases = _initializers(bundle)
    for name, convolution, norm in _normalised_convolutions(network, bundle.probe_input[:1]):
        if f"{norm}.running_mean" not in stored and f"{name}.weight" in stored:
            # timm keeps some activations inside their normalisation.
            network.set_submodule(norm, getattr(network.get_submodule(norm), "act", nn.Identity()))
            convolution.bias = nn.Parameter(torch.zeros(convolution.out_channels), convolution.weight.requires_grad)
    state = network.state_dict()
    known = {name: torch.tensor(array) for name, array in (biases | stored).items() if name in state}
    network.load_state_dict({name: value for name, value in known.items() if value.shape == state[name].shape}, False)
    for name, output in predict(network, bundle.probe_input).items():
        if not np.abs(output - bundle.probe_outputs[name]).max() <= PROBE_TOLERANCE["float32"]:
            raise ConfigError(f"{bundle.folder}: its weights do not give its outputs in the network of {recipe}")
    return network


def _initializers(bundle: Bundle) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the stored weights by name, and the convolutions' biases by the names that they had before export."""
    graph = onnx.load_model_from_string(bundle.onnx).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = (node.input for node in graph.node if node.op_type in ("Conv", "ConvTranspose") and len(node.input) == 3)
    return stored, {
        weight.removesuffix("weight") + "bias": stored[bias] for _, weight, bias in inputs if bias in stored
    }


def _normalised_convolutions(network: nn.Module, probe: Array) -> list[tuple[str, nn.Conv2d, str]]:
    """Find each convolution whose output goes straight into a batch normalisation, with the names of both."""
    names = {module: name for name, module in network.named_modules()}
    outputs: list[tuple[Tensor, nn.Conv2d]] = []
    pairs: dict[nn.Module, nn.Conv2d] = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.BatchNorm2d):
            pairs.update((module, source) for tensor, source in outputs if tensor is inputs[0])
        else:
            outputs.append((output, module))  # type: ignore[arg-type]

    watched = (module for module in names if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.BatchNorm2d))
    hooks = [module.register_forward_hook(note) for module in watched]
    predict(network, probe)
    for hook in hooks:
        hook.remove()
    return [(names[convolution], convolution, names[norm]) for norm, convolution in pairs.items()]
