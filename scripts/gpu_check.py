"""Check the TensorRT back end on a real GPU, in stages that each report by themselves."""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from echowatch.engines.bundle import SHIPPED, Bundle, load_bundle
from echowatch.engines.cuda_runner import Buffer
from echowatch.engines.engine import Engine, check_probes
from echowatch.engines.gpu import Gpu

T = TypeVar("T")
failures: list[str] = []


def stage(name: str, action: Callable[[], T], describe: Callable[[T], object] = str) -> T | None:
    started = time.perf_counter()
    try:
        result = action()
    except Exception as error:
        failures.append(name)
        print(f"FAIL  {name}: {error!r}", flush=True)
        return None
    print(f"ok    {name} ({time.perf_counter() - started:.2f} s): {describe(result)}", flush=True)
    return result


def round_trip(gpu: Gpu) -> str:
    sent = np.random.default_rng(0).random((8, 1024), np.float32)
    with gpu.current(), ExitStack() as undo:
        buffer, stream = Buffer(gpu.cuda, sent.shape, sent.dtype, undo), gpu.cuda.Stream()
        buffer.upload(sent, stream)
        stream.synchronize()
        buffer.host[:] = 0
        buffer.download(len(sent), stream)
        stream.synchronize()
        np.testing.assert_array_equal(buffer.host.copy(), sent)
    return f"{sent.nbytes} bytes came back unchanged"


def check_bundle(gpu: Gpu, bundle: Bundle) -> Engine | None:
    name = bundle.folder.name
    if engine := stage(f"{name}: build and load", lambda: gpu.load(bundle), lambda engine: engine.runtime):
        stage(f"{name}: largest difference from the probes", lambda: check_probes(engine, "float16"))
    return engine


def after_renewal(gpu: Gpu, engines: list[Engine]) -> float:
    gpu.renew()
    return max(check_probes(engine, "float16") for engine in engines)


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        if gpu := stage("open the GPU", lambda: Gpu(Path(cache)), lambda gpu: gpu.name):
            stage("pinned buffers", lambda: round_trip(gpu))
            engines = [
                engine for folder in sorted(SHIPPED.iterdir()) if (engine := check_bundle(gpu, load_bundle(folder)))
            ]
            stage("the probes in a context made anew", lambda: after_renewal(gpu, engines))
            stage("release the GPU", gpu.close)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
