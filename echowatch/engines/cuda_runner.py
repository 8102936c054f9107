"""Executing a TensorRT plan through PyCUDA. Everything here belongs to the thread that owns the GPU."""

from types import ModuleType
from typing import Any

import numpy as np

from echowatch.engines.bundle import Array, Bundle, Outputs
from echowatch.engines.plans import tensorrt_logger
from echowatch.errors import EngineError


class Buffer:
    """Pinned host memory and its twin on the device, sized once for the largest batch."""

    def __init__(self, cuda: ModuleType, like: Array, max_batch: int) -> None:
        self._cuda = cuda
        self.host = cuda.pagelocked_empty((max_batch, *like.shape[1:]), like.dtype)
        self.device = cuda.mem_alloc(self.host.nbytes)

    def upload(self, rows: Array, stream: Any) -> None:
        self.host[: len(rows)] = rows
        self._cuda.memcpy_htod_async(self.device, self.host[: len(rows)], stream)

    def download(self, count: int, stream: Any) -> None:
        self._cuda.memcpy_dtoh_async(self.host[:count], self.device, stream)


class CudaRunner:
    def __init__(self, trt: ModuleType, cuda: ModuleType, bundle: Bundle, plan: bytes) -> None:
        self._runtime = trt.Runtime(tensorrt_logger(trt))
        self._engine = _required(self._runtime.deserialize_cuda_engine(plan), "load the engine")
        self._context = _required(self._engine.create_execution_context(), "make an execution context")
        self._stream = cuda.Stream()
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        (self._input,) = (name for name in names if self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT)
        tensors = {self._input: bundle.probe_input, **bundle.probe_outputs}
        self._buffers = {name: Buffer(cuda, tensors[name], bundle.max_batch) for name in names}
        for name, buffer in self._buffers.items():
            if np.dtype(trt.nptype(self._engine.get_tensor_dtype(name))) != buffer.host.dtype:
                raise EngineError(f"the engine's {name} is not {buffer.host.dtype}, as the probes have it")
            _required(self._context.set_tensor_address(name, int(buffer.device)), f"bind {name}")

    def run(self, inputs: Array) -> Outputs:
        outputs = {name: buffer for name, buffer in self._buffers.items() if name != self._input}
        _required(self._context.set_input_shape(self._input, inputs.shape), f"take the shape {inputs.shape}")
        self._buffers[self._input].upload(inputs, self._stream)
        _required(self._context.execute_async_v3(self._stream.handle), "execute")
        for buffer in outputs.values():
            buffer.download(len(inputs), self._stream)
        self._stream.synchronize()
        return {name: np.array(buffer.host[: len(inputs)]) for name, buffer in outputs.items()}

    def close(self) -> None:
        """Free in the reverse order of making, while the CUDA context is still current."""
        del self._context, self._engine, self._runtime, self._stream
        while self._buffers:
            self._buffers.popitem()[1].device.free()


def _required(result: Any, action: str) -> Any:
    """TensorRT reports failure by returning None or False."""
    if result is None or result is False:
        raise EngineError(f"TensorRT could not {action}; its own message is above")
    return result
