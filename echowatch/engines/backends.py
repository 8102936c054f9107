"""Choosing a back end for each model, and saying why."""

from dataclasses import replace
from pathlib import Path
from typing import Self

from echowatch.engines.bundle import Bundle
from echowatch.engines.choice import Backend
from echowatch.engines.cpu import load_cpu_engine
from echowatch.engines.engine import Engine
from echowatch.engines.gpu import Gpu
from echowatch.errors import EngineError


class Backends:
    """Loads engines, and frees them on leaving its `with` block."""

    def __init__(self, choice: Backend, cache: Path) -> None:
        self._choice, self._cache = choice, cache
        self._gpu: Gpu | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._gpu:
            self._gpu.close()

    def load(self, bundle: Bundle) -> Engine:
        """Load a model on the chosen back end. `auto` takes the CPU if the GPU cannot be used, and says why."""
        if self._choice == Backend.CPU:
            return load_cpu_engine(bundle)
        try:
            self._gpu = self._gpu or Gpu(self._cache)
            engine = self._gpu.load(bundle)
        except EngineError as error:
            if self._choice == Backend.TENSORRT:
                raise EngineError(f"the tensorrt back end was asked for, but {error}") from error
            return replace(load_cpu_engine(bundle), reason=f"auto: {error}")
        return replace(engine, reason="auto: a GPU is usable") if self._choice == Backend.AUTO else engine
