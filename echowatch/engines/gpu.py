"""The one owner of the GPU: a thread that creates, uses and frees everything on it."""

import importlib
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from echowatch.engines.bundle import Bundle
from echowatch.engines.cuda_runner import CudaRunner
from echowatch.engines.engine import Engine, check_probes
from echowatch.engines.plans import INSTALL_HINT, PRECISION, PlanCache, build_plan, import_tensorrt, to_float16
from echowatch.errors import EngineError

log = logging.getLogger(__name__)
T = TypeVar("T")


class Gpu:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._runners: list[CudaRunner] = []
        try:
            self.cuda = importlib.import_module("pycuda.driver")
        except ImportError as error:
            raise EngineError(f"PyCUDA does not load ({error}): {INSTALL_HINT}") from error
        self._trt = import_tensorrt()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="gpu")
        try:
            self.runtime = self.call(self._open)
        except EngineError:
            self._thread.shutdown()
            raise

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function` on the owning thread."""
        try:
            return self._thread.submit(function, *arguments).result()
        except (self.cuda.Error, RuntimeError, TypeError) as error:
            raise EngineError(f"the GPU cannot be used: {error}") from error

    def load(self, bundle: Bundle) -> Engine:
        cache = PlanCache(self._cache, bundle, self.runtime)
        if plan := cache.read():
            try:
                return self.serve(bundle, plan)
            except EngineError as error:
                log.warning("building %s again: %s", cache.path, error)
        log.info("building a TensorRT engine for %s", bundle.folder)
        plan = self.call(build_plan, self._trt, bundle, to_float16(bundle.onnx), True)
        engine = self.serve(bundle, plan)
        cache.write(plan)
        return engine

    def serve(self, bundle: Bundle, plan: bytes) -> Engine:
        runner = self.call(CudaRunner, self._trt, self.cuda, bundle, plan)
        engine = Engine(bundle, "tensorrt", self.runtime, lambda batch: self.call(runner.run, batch), bundle.max_batch)
        try:
            check_probes(engine, PRECISION)
        except EngineError:
            self.call(runner.close)
            raise
        self._runners.append(runner)
        return engine

    def close(self) -> None:
        try:
            self.call(self._release)
        finally:
            self._thread.shutdown()

    def _open(self) -> str:
        self.cuda.init()
        device = self.cuda.Device(0)
        # TensorRT works in the device's primary context, so the buffers must be made there too.
        self._context = device.retain_primary_context()
        self._context.push()
        major, minor = device.compute_capability()
        return f"{self._trt.__name__} {self._trt.__version__}, {device.name()} (sm_{major}{minor}), {PRECISION}"

    def _release(self) -> None:
        try:
            while self._runners:
                self._runners.pop().close()
        finally:
            # A context left pushed aborts the process at exit.
            self._context.pop()
            del self._context
