"""The GPU's CUDA context, which every model in the process shares and any thread may use."""

import importlib
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from echowatch.engines.bundle import Array, Bundle, Outputs
from echowatch.engines.cuda_runner import CudaRunner, part_size
from echowatch.engines.engine import Engine, WrongAnswers, check_probes
from echowatch.engines.plans import INSTALL_HINT, PlanCache, build_plan, import_tensorrt, model_for_gpu
from echowatch.errors import EngineError

log = logging.getLogger(__name__)


class LoadedModel:
    """A model on the GPU. It keeps its plan, to be loaded again after a failure."""

    def __init__(self, gpu: "Gpu", bundle: Bundle, plan: bytes, batch: int) -> None:
        self.gpu, self.bundle, self.plan, self.batch = gpu, bundle, plan, batch
        self.runner: CudaRunner | None = None
        self.loading = threading.Lock()

    def __call__(self, batch: Array) -> Outputs:
        return self.gpu.run(self, batch)


class Gpu:
    """The first visible GPU. It builds, caches and runs TensorRT engines, and recovers from a lost context."""

    def __init__(self, cache: Path) -> None:
        try:
            self.cuda = importlib.import_module("pycuda.driver")
        except ImportError as error:
            raise EngineError(f"PyCUDA does not load ({error}): {INSTALL_HINT}") from error
        self._trt, self._cache = import_tensorrt(), cache
        self._models: list[LoadedModel] = []
        self._changed, self._users, self._renewals = threading.Condition(), 0, 0
        with self._explained():
            self.cuda.init()
            self._device = self.cuda.Device(0)
            # TensorRT works in the device's primary context, so the buffers must be made there too.
            self._context = self._device.retain_primary_context()
            major, minor = self._device.compute_capability()
            self.name = f"{self._trt.__name__} {self._trt.__version__}, {self._device.name()} (sm_{major}{minor})"

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context current in this thread. One left so at exit would abort the process."""
        with self._changed:
            self._users += 1
        try:
            with self._pushed():
                yield
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    def load(self, bundle: Bundle) -> Engine:
        """Load a model, building its engine if none is cached. A card with little memory gets smaller batches."""
        size = bundle.max_batch
        while True:
            try:
                return self._load(bundle, size)
            except WrongAnswers:
                raise
            except EngineError as error:
                if size == 1:
                    raise
                log.warning("%s does not load for batches of %d, so trying fewer: %s", bundle.folder, size, error)
                size = max(size // 4, 1)

    def run(self, model: LoadedModel, batch: Array) -> Outputs:
        """Run one batch. After a failure, make a new context and try once more."""
        renewals = self._renewals
        try:
            return self._attempt(model, batch)
        except EngineError as error:
            log.warning("opening the GPU again: %s", error)
        self.renew(renewals)
        return self._attempt(model, batch)

    def renew(self, renewals_seen: int = 0) -> None:
        """Make a new context. Each model is loaded again when it is next used."""
        with self._alone():
            # Several threads meet the same failure, and one renewal serves them all.
            if self._renewals == renewals_seen:
                self._renewals += 1
                self._drop_context()
                with self._explained():
                    self._context = self._device.retain_primary_context()

    def close(self) -> None:
        """Free every model and the context."""
        with self._alone():
            self._drop_context()
            self._models.clear()

    def _load(self, bundle: Bundle, size: int) -> Engine:
        runtime = f"{self.name}, {bundle.gpu_precision}"
        cache = PlanCache(self._cache, bundle, f"{runtime}, exactly {part_size(size)} inputs")
        repair = None
        try:
            if plan := cache.read():
                return self._serve(bundle, plan, size, runtime)
        except EngineError as error:
            log.warning("%s", repair := f"the cached engine for {bundle.folder} is built again: {error}")
        log.info("building a TensorRT engine for %s", bundle.folder)
        with self.current():
            plan = build_plan(self._trt, bundle, model_for_gpu(bundle), part_size(size), for_this_gpu=True)
        engine = self._serve(bundle, plan, size, runtime)
        cache.write(plan)
        return replace(engine, repair=repair)

    def _serve(self, bundle: Bundle, plan: bytes, size: int, runtime: str) -> Engine:
        model = LoadedModel(self, bundle, plan, size)
        engine = Engine(bundle, "tensorrt", runtime, model, model.batch)
        with self.current():
            self._models.append(model)
        try:
            self._attempt(model, bundle.probe_input[:1])
            check_probes(engine, "float16")
        except EngineError:
            self._release(model)
            raise
        return engine

    def _release(self, model: LoadedModel) -> None:
        with self._alone():
            self._models.remove(model)
            self._unload(model)

    def _attempt(self, model: LoadedModel, batch: Array) -> Outputs:
        with self.current():
            with model.loading:
                model.runner = model.runner or CudaRunner(self._trt, self.cuda, model.bundle, model.plan, model.batch)
            return model.runner.run(batch)

    def _drop_context(self) -> None:
        for model in self._models:
            self._unload(model)
        # PyCUDA lets go of a context from any thread only while it is current, and then pops it.
        with suppress(self.cuda.Error):
            self._context.push()
            self._context.detach()

    def _unload(self, model: LoadedModel) -> None:
        runner, model.runner = model.runner, None
        # Nothing can be freed in a context that is lost, and nothing need be.
        with suppress(EngineError), self._pushed():
            if runner:
                runner.close()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._users)
            yield

    @contextmanager
    def _pushed(self) -> Iterator[None]:
        with self._explained():
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (self.cuda.Error, RuntimeError, TypeError) as error:
            raise EngineError(f"the GPU cannot be used: {error}") from error
