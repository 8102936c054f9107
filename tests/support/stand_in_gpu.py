"""A stand-in for PyCUDA, the driver's graphs and the executing half of TensorRT, strict where a real GPU is.

Work queued on a stream happens only at `synchronize`, and every call needs the context pushed in its thread.
Methods that the real TensorRT classes lack cannot be added to it.
"""

import sys
import threading
from collections import Counter, defaultdict
from itertools import count
from types import SimpleNamespace

import numpy as np
import onnxruntime

from echowatch.engines import cuda_graphs, gpu


class StandInGpu:
    Error = OSError

    def __init__(self, trt, monkeypatch):
        self.memory, self.builds, self.graph_launches, self.capacity, self.can_record = {}, [], 0, np.inf, True
        self._pushes, self._queues, self._graphs = Counter(), defaultdict(list), {}
        self._trt, self._numbers, self._lost, self._for_good = trt, count(1), False, False
        monkeypatch.setitem(sys.modules, "pycuda.driver", self)
        monkeypatch.setattr(gpu, "import_tensorrt", lambda: trt)
        monkeypatch.setattr(gpu, "build_plan", self._build)
        monkeypatch.setattr(cuda_graphs, "driver", lambda: self)
        runtime = like(trt.Runtime, deserialize_cuda_engine=self._engine)
        monkeypatch.setattr(trt, "Runtime", lambda logger: runtime)

    def is_clean(self):
        return not (self.memory or self._graphs or +self._pushes)

    def lose_context(self, for_good=False):
        self._lost, self._for_good = True, for_good

    def init(self):
        pass

    def Device(self, index):
        def step(by):
            self._pushes[threading.get_ident()] += by

        def detach():
            step(-1)
            if self._lost:
                self.memory.clear()
            self._lost = self._for_good

        context = SimpleNamespace(push=lambda: step(1), pop=lambda: step(-1), detach=detach)
        return SimpleNamespace(
            retain_primary_context=lambda: context, compute_capability=lambda: (9, 0), name=lambda: "stand-in"
        )

    def Stream(self, flags):
        handle = next(self._numbers)
        return SimpleNamespace(handle=handle, synchronize=lambda: self._synchronize(handle))

    def pagelocked_empty(self, shape, dtype):
        class Pinned(np.ndarray):
            base = SimpleNamespace(free=self._check)

        return np.full(shape, 99, dtype).view(Pinned)

    def mem_alloc(self, size):
        self._check()
        if sum(map(len, self.memory.values())) + size > self.capacity:
            raise OSError("out of memory")
        stand_in, address = self, next(self._numbers)
        self.memory[address] = np.full(size, 255, np.uint8)

        class Allocation(int):
            def free(self):
                stand_in._check()
                del stand_in.memory[address]

        return Allocation(address)

    def memcpy_htod_async(self, device, host, stream):
        self._queue(stream.handle, lambda: np.copyto(self._view(device, host.shape, host.dtype), host))

    def memcpy_dtoh_async(self, host, device, stream):
        self._queue(stream.handle, lambda: np.copyto(host, self._view(device, host.shape, host.dtype)))

    def cuStreamBeginCapture_v2(self, stream, mode):
        assert not self._queues[stream.value]

    def cuStreamEndCapture(self, stream, graph):
        graph._obj.value, recorded = stream.value, self._queues.pop(stream.value)
        if self.can_record:
            self._graphs[stream.value] = recorded
        return not self.can_record

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        executable._obj.value = graph.value

    def cuGraphDestroy(self, graph):
        assert graph.value in self._graphs

    def cuGraphLaunch(self, executable, stream):
        self.graph_launches += 1
        for work in self._graphs[executable.value]:
            self._queue(stream.value, work)

    def cuGraphExecDestroy(self, executable):
        del self._graphs[executable.value]

    def _build(self, trt, bundle, model, batch, for_this_gpu):
        self.builds.append(batch)
        return bytes([batch]) + model

    def _engine(self, plan):
        trt, session = self._trt, onnxruntime.InferenceSession(plan[1:])
        tensors = {tensor.name: tensor for tensor in session.get_inputs() + session.get_outputs()}
        types = {"tensor(uint8)": trt.uint8, "tensor(float)": trt.float32, "tensor(float16)": trt.float16}

        def make_context(config):
            addresses, shapes = {}, {name: (plan[0], *tensor.shape[1:]) for name, tensor in tensors.items()}

            def execute():
                inputs = self._view(addresses["input"], shapes["input"], trt.nptype(types[tensors["input"].type]))
                # Rows never filled are all alike, and running only one of them keeps the tests quick.
                used = max(np.flatnonzero(inputs.reshape(len(inputs), -1).any(axis=1)), default=0) + 2
                for tensor, output in zip(
                    session.get_outputs(), session.run(None, {"input": inputs[:used]}), strict=True
                ):
                    stored = self._view(addresses[tensor.name], shapes[tensor.name], output.dtype)
                    stored[:used], stored[used:] = output, output[-1]

            return like(
                trt.IExecutionContext,
                engine=engine,
                get_tensor_shape=shapes.__getitem__,
                set_tensor_address=lambda name, address: addresses.update({name: address}) or True,
                execute_async_v3=lambda handle: self._queue(handle, execute) or True,
            )

        config = like(trt.IRuntimeConfig, create_runtime_cache=object, set_runtime_cache=bool)
        engine = like(
            trt.ICudaEngine,
            create_runtime_config=lambda: config,
            create_execution_context=make_context,
            num_io_tensors=len(tensors),
            get_tensor_name=list(tensors).__getitem__,
            get_tensor_mode=lambda name: trt.TensorIOMode.INPUT if name == "input" else trt.TensorIOMode.OUTPUT,
            get_tensor_dtype=lambda name: types[tensors[name].type],
        )
        return engine

    def _view(self, address, shape, dtype):
        return self.memory[address].view(dtype)[: np.prod(shape)].reshape(shape)

    def _check(self):
        assert self._pushes[threading.get_ident()] > 0
        if self._lost:
            raise OSError("launch failed")

    def _queue(self, handle, work):
        self._check()
        self._queues[handle].append(work)

    def _synchronize(self, handle):
        self._check()
        for work in self._queues.pop(handle, ()):
            work()


def like(real_class, **members):
    assert all(hasattr(real_class, name) for name in members)
    return SimpleNamespace(**members)
