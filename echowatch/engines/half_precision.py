"""A float32 graph as float16. TensorRT's networks are strongly typed, so precision is set in the graph."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

LARGEST, SMALLEST = 65_504, 1e-7
# Resize takes its scales in float32, whatever it resizes.
SCALES_INPUT = 2


def to_float16(content: bytes) -> bytes:
    """Convert an ONNX model to float16, including its float inputs and outputs."""
    model = onnx.load_from_string(content)
    graph = model.graph
    scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[SCALES_INPUT:][:1]}
    tensors = [tensor for tensor in graph.initializer if tensor.name not in scales]
    for node in (node for node in graph.node if not scales.intersection(node.output)):
        for attribute in node.attribute:
            tensors += [attribute.t] * attribute.HasField("t")
            if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.FLOAT16
    for tensor in (tensor for tensor in tensors if tensor.data_type == TensorProto.FLOAT):
        tensor.CopyFrom(numpy_helper.from_array(_halved(numpy_helper.to_array(tensor)), tensor.name))
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    del graph.value_info[:]
    return model.SerializeToString()


def _halved(values: np.ndarray) -> np.ndarray:
    """A small constant that guards a division must not become zero."""
    return np.asarray(np.sign(values) * np.abs(values).clip(SMALLEST, LARGEST), np.float16)
