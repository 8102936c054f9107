"""Check the TensorRT back end on a real GPU, in stages that each report by themselves.

Needs only numpy, PyCUDA and TensorRT if it is given a folder of float16 models, as the offline kit does:

    python scripts/gpu_check.py [FLOAT16_FOLDER]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from echowatch.engines.bundle import SHIPPED, Bundle, load_bundle
from echowatch.engines.cuda_runner import Buffer
from echowatch.engines.engine import Engine, check_probes
from echowatch.engines.gpu import Gpu
from echowatch.engines.plans import PRECISION, build_plan, import_tensorrt, to_float16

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
    buffer, stream = Buffer(gpu.cuda, sent, len(sent)), gpu.cuda.Stream()
    buffer.upload(sent, stream)
    stream.synchronize()
    buffer.host[:] = 0
    buffer.download(len(sent), stream)
    stream.synchronize()
    np.testing.assert_array_equal(buffer.host, sent)
    return f"{sent.nbytes} bytes came back unchanged"


def timing(engine: Engine) -> str:
    results = []
    for size in (1, engine.batch_size):
        batch = np.resize(engine.bundle.probe_input, (size, *engine.bundle.probe_input.shape[1:]))
        engine.run(batch)
        started = time.perf_counter()
        for _ in range(200):
            engine.run(batch)
        results.append(f"batch {size}: {(time.perf_counter() - started) * 5:.3f} ms")
    return ", ".join(results) + ", copies included"


def check_bundle(gpu: Gpu, bundle: Bundle, converted: Path | None) -> None:
    name = bundle.folder.name
    model = (converted / f"{name}.onnx").read_bytes() if converted else to_float16(bundle.onnx)
    plan = stage(f"{name}: build", lambda: gpu.call(build_plan, import_tensorrt(), bundle, model, True), len)
    engine = plan and stage(f"{name}: load", lambda: gpu.serve(bundle, plan), lambda engine: engine.runtime)
    if engine:
        stage(f"{name}: largest difference from the probes", lambda: check_probes(engine, PRECISION))
        stage(f"{name}: timing", lambda: timing(engine))


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        if gpu := stage("open the GPU", lambda: Gpu(Path(cache)), lambda gpu: gpu.runtime):
            stage("pinned buffers", lambda: gpu.call(round_trip, gpu))
            for folder in sorted(SHIPPED.iterdir()):
                check_bundle(gpu, load_bundle(folder), Path(sys.argv[1]) if sys.argv[1:] else None)
            stage("release the GPU", gpu.close)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
