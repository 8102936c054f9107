"""Building TensorRT engines, serialised as plans, and caching them."""

import ctypes
import hashlib
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from echowatch.core.atomic import atomic_write
from echowatch.engines.bundle import Bundle
from echowatch.errors import EngineError

log = logging.getLogger(__name__)

LIBRARIES = ("tensorrt", "tensorrt_rtx")
INSTALL_HINT = 'install echowatch with the "gpu" extra that `echowatch doctor` names'
_DIGEST_BYTES = 32


def import_tensorrt() -> ModuleType:
    """Import TensorRT, or else TensorRT-RTX, which has the same API."""
    for name in LIBRARIES:
        try:
            return importlib.import_module(name)
        except ImportError as error:
            if error.name != name:
                raise EngineError(f"{name} is installed but does not load: {error}") from error
    raise EngineError(f"TensorRT is not installed: {INSTALL_HINT}")


@cache
def tensorrt_logger(trt: ModuleType) -> Any:
    """Return the one logger for TensorRT, which keeps the first that it is given."""

    class ToOurLog(trt.ILogger):  # type: ignore[name-defined, misc]
        """Its own logger prints to standard output."""

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                log.warning("TensorRT: %s", message)

    return ToOurLog()


def model_for_gpu(bundle: Bundle) -> bytes:
    """Return the bundle's ONNX model in the precision that it has on a GPU."""
    try:
        from echowatch.engines.half_precision import to_float16
    except ImportError as error:
        raise EngineError(f"{error.name} is not installed: {INSTALL_HINT}") from error
    return to_float16(bundle.onnx) if bundle.gpu_precision == "float16" else bundle.onnx


def build_plan(trt: ModuleType, bundle: Bundle, model: bytes, batch: int, for_this_gpu: bool) -> bytes:
    """Build `model` for exactly `batch` inputs at a time. TensorRT-RTX can do so without a GPU."""
    logger = tensorrt_logger(trt)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        raise EngineError(f"{bundle.folder}: TensorRT cannot parse the model: {parser.get_error(0)}")
    network.get_input(0).shape = (batch, *bundle.probe_input.shape[1:])
    config = builder.create_builder_config()
    if hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)
    if for_this_gpu and hasattr(trt, "ComputeCapability"):
        # TensorRT-RTX otherwise targets its list of RTX cards, which leaves out the data-centre ones.
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    with _printing_to_stderr():
        plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise EngineError(f"{bundle.folder}: TensorRT could not build an engine; its own message is above")
    return bytes(plan)


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """TensorRT-RTX's compiler prints warnings past its logger, which would land among a command's JSON."""
    sys.stdout.flush()
    stdout = os.dup(1)
    try:
        os.dup2(2, 1)
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)


class PlanCache:
    """The cached plan of one model, for one library version, GPU, precision and batch size."""

    def __init__(self, folder: Path, bundle: Bundle, runtime: str) -> None:
        key = hashlib.sha256(f"{bundle.sha256} {runtime}".encode()).hexdigest()
        self.path = folder / f"{bundle.sha256[:12]}-{key[:16]}.plan"

    def read(self) -> bytes | None:
        """Return the cached plan, if any. Its checksum is tested first, since a damaged plan can crash TensorRT."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        digest, plan = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(plan).digest() != digest:
            raise EngineError(f"{self.path} is damaged")
        return plan

    def write(self, plan: bytes) -> None:
        """Store the plan. If that fails, it is only built again next time."""
        try:
            with atomic_write(self.path) as file:
                file.write(hashlib.sha256(plan).digest() + plan)
        except OSError as error:
            log.warning("the engine will be built again next time: %s", error)
