"""A stand-in for PyCUDA and the executing half of TensorRT, strict where a real GPU is.

Work queued on a stream happens only at `synchronize`, and every call must come from the thread that pushed
the context. Methods that the real TensorRT classes lack cannot be added to it.
"""

import sys
import threading
from types import SimpleNamespace

import numpy as np
import onnxruntime


class StandInGpu:
    Error = OSError

    def __init__(self, trt, monkeypatch, gpu_module):
        self.memory, self.pushed, self.builds, self._queued, self._trt = {}, None, 0, [], trt
        monkeypatch.setitem(sys.modules, "pycuda.driver", self)
        monkeypatch.setattr(gpu_module, "import_tensorrt", lambda: trt)
        monkeypatch.setattr(gpu_module, "build_plan", self._build)
        runtime = like(trt.Runtime, deserialize_cuda_engine=self._engine)
        monkeypatch.setattr(trt, "Runtime", lambda logger: runtime)

    def init(self):
        pass

    def Device(self, index):
        context = SimpleNamespace(
            push=lambda: setattr(self, "pushed", threading.get_ident()), pop=lambda: setattr(self, "pushed", None)
        )
        return SimpleNamespace(
            retain_primary_context=lambda: context, compute_capability=lambda: (9, 0), name=lambda: "stand-in"
        )

    def Stream(self):
        return SimpleNamespace(handle=1, synchronize=self._synchronize)

    def pagelocked_empty(self, shape, dtype):
        return np.full(shape, 99, dtype)

    def mem_alloc(self, size):
        gpu, address = self, max(self.memory, default=0) + 1
        self.memory[address] = np.zeros(size, np.uint8)

        class Allocation(int):
            def free(self):
                gpu._check_thread()
                del gpu.memory[address]

        return Allocation(address)

    def memcpy_htod_async(self, device, host, stream):
        self._queue(lambda: np.copyto(self._view(device, host.shape, host.dtype), host))

    def memcpy_dtoh_async(self, host, device, stream):
        self._queue(lambda: np.copyto(host, self._view(device, host.shape, host.dtype)))

    def _build(self, trt, bundle, model, for_this_gpu):
        self.builds += 1
        return model

    def _engine(self, plan):
        trt, session = self._trt, onnxruntime.InferenceSession(plan)
        tensors = {tensor.name: tensor for tensor in session.get_inputs() + session.get_outputs()}
        types = {"tensor(uint8)": trt.uint8, "tensor(float)": trt.float32, "tensor(float16)": trt.float16}
        addresses, shapes = {}, {}

        def execute():
            inputs = self._view(addresses["input"], shapes["input"], trt.nptype(types[tensors["input"].type]))
            for tensor, output in zip(session.get_outputs(), session.run(None, {"input": inputs}), strict=True):
                self._view(addresses[tensor.name], output.shape, output.dtype)[...] = output

        context = like(
            trt.IExecutionContext,
            set_tensor_address=lambda name, address: addresses.update({name: address}) or True,
            set_input_shape=lambda name, shape: shapes.update({name: shape}) or True,
            execute_async_v3=lambda handle: self._queue(execute) or True,
        )
        return like(
            trt.ICudaEngine,
            create_execution_context=lambda: context,
            num_io_tensors=len(tensors),
            get_tensor_name=list(tensors).__getitem__,
            get_tensor_mode=lambda name: trt.TensorIOMode.INPUT if name == "input" else trt.TensorIOMode.OUTPUT,
            get_tensor_dtype=lambda name: types[tensors[name].type],
        )

    def _view(self, address, shape, dtype):
        return self.memory[address].view(dtype)[: np.prod(shape)].reshape(shape)

    def _check_thread(self):
        assert self.pushed == threading.get_ident()

    def _queue(self, work):
        self._check_thread()
        self._queued.append(work)

    def _synchronize(self):
        while self._queued:
            self._queued.pop(0)()


def like(real_class, **members):
    assert all(hasattr(real_class, name) for name in members)
    return SimpleNamespace(**members)
