"""Executing TensorRT plans through PyCUDA. The GPU's context must be current around every call here."""

import queue
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import cv2
import numpy as np

from echowatch.engines.bundle import Array, Bundle, Outputs
from echowatch.engines.cuda_graphs import Graph
from echowatch.engines.plans import tensorrt_logger
from echowatch.errors import EngineError

# While one batch computes, another is copied in or out.
LANES = 2
NON_BLOCKING = 1
# OpenCV takes an array of up to this many values for a scalar.
OPENCV_SCALAR = 4
_DEPTHS = {np.dtype(np.float16): cv2.CV_16F, np.dtype(np.float32): cv2.CV_32F}


def copy_rows(source: Array, target: Array) -> Array:
    """OpenCV converts to and from float16 about as fast as it copies, and NumPy takes thirty times as long."""
    if source.dtype == target.dtype or source.size <= OPENCV_SCALAR:
        np.copyto(target, source)
    else:
        cv2.add(source.reshape(len(source), -1), 0.0, target.reshape(len(target), -1), dtype=_DEPTHS[target.dtype])
    return target


class Buffer:
    """Pinned host memory and its twin on the device."""

    def __init__(self, cuda: ModuleType, shape: tuple[int, ...], dtype: Any, undo: ExitStack) -> None:
        self._cuda = cuda
        self.device = cuda.mem_alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        undo.callback(self.device.free)
        self.host = cuda.pagelocked_empty(shape, dtype)
        undo.callback(self.host.base.free)

    def upload(self, rows: Array, stream: Any) -> None:
        self._cuda.memcpy_htod_async(self.device, copy_rows(rows, self.host[: len(rows)]), stream)

    def download(self, count: int, stream: Any) -> None:
        self._cuda.memcpy_dtoh_async(self.host[:count], self.device, stream)


class Lane:
    """All that one batch in flight needs, allocated once."""

    def __init__(
        self, trt: ModuleType, cuda: ModuleType, context: Any, bundle: Bundle, size: int, undo: ExitStack
    ) -> None:
        self._context, self._stream, self._expected = context, cuda.Stream(NON_BLOCKING), bundle.probe_outputs
        undo.callback(vars(self).clear)
        engine, self._outputs = context.engine, {}
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        (input_name,) = (name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT)
        _required(context.set_input_shape(input_name, (size, *bundle.probe_input.shape[1:])), f"take {size} at once")
        for name in names:
            buffer = Buffer(
                cuda, tuple(context.get_tensor_shape(name)), trt.nptype(engine.get_tensor_dtype(name)), undo
            )
            _required(self._context.set_tensor_address(name, int(buffer.device)), f"bind {name}")
            if name == input_name:
                self._input = buffer
            elif name in self._expected:
                self._outputs[name] = buffer
        # The first run finishes setting up, which a graph cannot record.
        self._input.upload(np.zeros_like(self._input.host), self._stream)
        _required(self._enqueue(), "execute")
        self._stream.synchronize()
        self.graph = Graph.record(self._stream.handle, self._enqueue)
        if self.graph:
            undo.callback(self.graph.close)
        else:
            # The failure can linger until the next launch.
            self._enqueue()
            self._stream.synchronize()

    def run(self, inputs: Array) -> Outputs:
        count = len(inputs)
        self._input.upload(inputs, self._stream)
        _required(self.graph.launch() if self.graph else self._enqueue(), "execute")
        for buffer in self._outputs.values():
            buffer.download(count, self._stream)
        self._stream.synchronize()
        rows = {name: buffer.host[:count] for name, buffer in self._outputs.items()}
        return {name: copy_rows(own, np.empty(own.shape, self._expected[name].dtype)) for name, own in rows.items()}

    def _enqueue(self) -> bool:
        return self._context.execute_async_v3(self._stream.handle)


class CudaRunner:
    """One model. A lone input has a lane of its own size, and any other batch takes a full one."""

    def __init__(self, trt: ModuleType, cuda: ModuleType, bundle: Bundle, plan: bytes, batch: int) -> None:
        self._lanes: dict[int, queue.SimpleQueue[Lane]] = {size: queue.SimpleQueue() for size in (1, batch)}
        with ExitStack() as undo:
            # TensorRT frees an object when its last reference goes, and they must go in this order.
            held: list[Any] = []

            def hold(made: Any, action: str) -> None:
                held.append(_required(made, action))
                undo.callback(held.pop)

            hold(trt.Runtime(tensorrt_logger(trt)), "start")
            hold(held[0].deserialize_cuda_engine(plan), "load the engine")
            if strategies := getattr(trt, "DynamicShapesKernelSpecializationStrategy", None):
                hold(held[1].create_runtime_config(), "be configured")
                # Kernels tuned to each batch size are quicker, but an input's answer would depend on its batch.
                held[2].dynamic_shapes_kernel_specialization_strategy = strategies.NONE
                # The lanes then share what is compiled.
                hold(held[2].create_runtime_cache(), "make a cache")
                held[2].set_runtime_cache(held[3])
            for size in (1, *[batch] * LANES):
                context = _required(held[1].create_execution_context(*held[2:3]), "make an execution context")
                self._lanes[size].put(Lane(trt, cuda, context, bundle, size, undo))
                del context
            self.close = undo.pop_all().close

    def run(self, inputs: Array) -> Outputs:
        lanes = next(lanes for size, lanes in self._lanes.items() if size >= len(inputs))
        lane = lanes.get()
        try:
            return lane.run(inputs)
        finally:
            lanes.put(lane)


def _required(result: Any, action: str) -> Any:
    """TensorRT reports failure by returning None or False."""
    if result is None or result is False:
        raise EngineError(f"TensorRT could not {action}; its own message is above")
    return result
