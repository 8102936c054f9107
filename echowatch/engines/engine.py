"""What every back end gives its callers, and the check that it must pass first."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from echowatch.engines.bundle import Array, Bundle, Outputs
from echowatch.engines.choice import Backend
from echowatch.errors import EngineError

# Outputs are probabilities, so these are absolute.
PROBE_TOLERANCE = {"float32": 1e-3, "float16": 0.05}


class WrongAnswers(EngineError):
    """An engine runs, but does not reproduce its probes."""


class EngineInfo(NamedTuple):
    """Which back end runs a model, and why. Unlike an engine, it can be sent to another process."""

    backend: Backend
    runtime: str
    reason: str
    repair: str | None

    def describe(self, bundle: Bundle) -> str:
        """Return this as one line for the log."""
        model = f"model {bundle.card['name']} ({bundle.sha256[:12]})"
        return f"{model} runs on {self.backend} [{self.runtime}]: {self.reason}"


@dataclass(frozen=True)
class Engine:
    """A model that is ready to run on one back end."""

    bundle: Bundle
    backend: str
    """cpu or tensorrt."""
    runtime: str
    """The library, its version, the device and the precision."""
    run_batch: Callable[[Array], Outputs]
    """Any thread may call it."""
    batch_size: int
    reason: str = "asked for"
    repair: str | None = None
    """What was found wrong with its cache, and put right."""

    @property
    def info(self) -> EngineInfo:
        """Its back end, and why that was chosen."""
        return EngineInfo(Backend(self.backend), self.runtime, self.reason, self.repair)

    def run(self, inputs: Array) -> dict[str, Array]:
        """Return the network's outputs for any number of inputs."""
        inputs, probe, step = self.bundle.own_planes(inputs), self.bundle.probe_input, self.batch_size
        if inputs.shape[1:] != probe.shape[1:] or inputs.dtype != probe.dtype:
            raise EngineError(
                f"{self.bundle.folder}: the model takes {probe.dtype} {probe.shape[1:]}, "
                f"not {inputs.dtype} {inputs.shape[1:]}"
            )
        try:
            parts = [self.run_batch(inputs[first : first + step]) for first in range(0, len(inputs), step)]
        except Exception as error:  # each library has exception types of its own
            raise EngineError(f"{self.runtime} failed to run {self.bundle.folder}: {error}") from error
        if len(parts) == 1:
            return dict(parts[0])
        return {
            name: np.concatenate([expected[:0], *(part[name] for part in parts)])
            for name, expected in self.bundle.probe_outputs.items()
        }


def check_probes(engine: Engine, precision: str) -> float:
    """Return the largest difference from the probes' expected outputs. Raise `WrongAnswers` if it is too large."""
    bundle = engine.bundle
    differences = [
        np.abs(output.astype(np.float32) - bundle.probe_outputs[name][:count]).max()
        for count in (1, len(bundle.probe_input))
        for name, output in engine.run(bundle.probe_input[:count]).items()
    ]
    worst = float(np.max(differences))
    if not worst <= PROBE_TOLERANCE[precision]:
        raise WrongAnswers(f"{engine.runtime} does not reproduce the probes of {bundle.folder}: off by {worst:.3g}")
    return worst
