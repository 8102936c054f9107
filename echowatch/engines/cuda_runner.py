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

# A batch runs in this many parts, so that one part computes while the next is copied.
PARTS = 4
# This many threads can run a batch at the same time.
CALLERS = 2
NON_BLOCKING = 1
# OpenCV takes an array of up to this many values for a scalar.
OPENCV_SCALAR = 4
_DEPTHS = {np.dtype(np.float16): cv2.CV_16F, np.dtype(np.float32): cv2.CV_32F}


def copy_rows(source: Array, target: Array) -> Array:
    """Copy rows into an array of another float type, and return that array."""
    # OpenCV converts to and from float16 about as fast as it copies, and NumPy takes thirty times as long.
    if source.dtype == target.dtype or source.size <= OPENCV_SCALAR:
        np.copyto(target, source)
    else:
        cv2.add(source.reshape(len(source), -1), 0.0, target.reshape(len(target), -1), dtype=_DEPTHS[target.dtype])
    return target


class Buffer:
    """An array in pinned host memory, and one of the same size on the GPU."""

    def __init__(self, cuda: ModuleType, shape: tuple[int, ...], dtype: Any, undo: ExitStack) -> None:
        self._cuda = cuda
        self.device = cuda.mem_alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        undo.callback(self.device.free)
        self.host = cuda.pagelocked_empty(shape, dtype)
        undo.callback(self.host.base.free)

    def upload(self, rows: Array, stream: Any) -> None:
        """Start copying rows to the GPU."""
        self._cuda.memcpy_htod_async(self.device, copy_rows(rows, self.host[: len(rows)]), stream)

    def download(self, count: int, stream: Any) -> None:
        """Start copying the first rows back to the host."""
        self._cuda.memcpy_dtoh_async(self.host[:count], self.device, stream)


class PartRunner:
    """The execution context, CUDA stream and buffers that run one part of a batch."""

    def __init__(self, trt: ModuleType, cuda: ModuleType, context: Any, bundle: Bundle, undo: ExitStack) -> None:
        self._context, self._stream = context, cuda.Stream(NON_BLOCKING)
        undo.callback(vars(self).clear)
        engine, self._outputs = context.engine, {}
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        (input_name,) = (name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT)
        for name in names:
            buffer = Buffer(
                cuda, tuple(context.get_tensor_shape(name)), trt.nptype(engine.get_tensor_dtype(name)), undo
            )
            _required(self._context.set_tensor_address(name, int(buffer.device)), f"bind {name}")
            if name == input_name:
                self._input = buffer
            elif name in bundle.probe_outputs:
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

    def start(self, inputs: Array) -> None:
        """Start running some inputs. The engine always runs all of its rows, and the spare ones are ignored."""
        self._input.upload(inputs, self._stream)
        _required(self.graph.launch() if self.graph else self._enqueue(), "execute")
        for buffer in self._outputs.values():
            buffer.download(len(inputs), self._stream)

    def finish(self, outputs: Outputs) -> None:
        """Wait for the run, and copy its results into `outputs`."""
        self._stream.synchronize()
        for name, rows in outputs.items():
            copy_rows(self._outputs[name].host[: len(rows)], rows)

    def _enqueue(self) -> bool:
        return self._context.execute_async_v3(self._stream.handle)


def part_size(batch: int) -> int:
    """Return the number of rows for which the engine of a batch size is built."""
    return -(-batch // PARTS)


class CudaRunner:
    """Runs one model. Every input goes through the same kernels, so its answer cannot depend on its batch."""

    def __init__(self, trt: ModuleType, cuda: ModuleType, bundle: Bundle, plan: bytes, batch: int) -> None:
        self._idle: queue.SimpleQueue[list[PartRunner]] = queue.SimpleQueue()
        self._expected, self._part_size = bundle.probe_outputs, part_size(batch)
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
                held[2].dynamic_shapes_kernel_specialization_strategy = strategies.EAGER
                # The execution contexts then share what is compiled.
                hold(held[2].create_runtime_cache(), "make a cache")
                held[2].set_runtime_cache(held[3])

            def part_runner() -> PartRunner:
                context = _required(held[1].create_execution_context(*held[2:3]), "make an execution context")
                return PartRunner(trt, cuda, context, bundle, undo)

            for _ in range(CALLERS):
                self._idle.put([part_runner() for _ in range(0, batch, self._part_size)])
            self.close = undo.pop_all().close

    def run(self, inputs: Array) -> Outputs:
        """Return the outputs for one batch."""
        outputs = {name: np.empty((len(inputs), *each.shape[1:]), each.dtype) for name, each in self._expected.items()}
        parts = [slice(first, first + self._part_size) for first in range(0, len(inputs), self._part_size)]
        runners = self._idle.get()
        try:
            for runner, part in zip(runners, parts, strict=False):
                runner.start(inputs[part])
            for runner, part in zip(runners, parts, strict=False):
                runner.finish({name: rows[part] for name, rows in outputs.items()})
        finally:
            self._idle.put(runners)
        return outputs


def _required(result: Any, action: str) -> Any:
    """TensorRT reports failure by returning None or False."""
    if result is None or result is False:
        raise EngineError(f"TensorRT could not {action}; its own message is above")
    return result
