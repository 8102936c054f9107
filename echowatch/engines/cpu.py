"""ONNX Runtime on the CPU."""

import onnxruntime

from echowatch.engines.bundle import Array, Bundle, Outputs
from echowatch.engines.engine import Engine, check_probes
from echowatch.errors import EngineError

# Small batches keep a network's activations in the cache, and bound what the allocator keeps.
CPU_BATCH = 4
# Only a small network's card allows batches of this size.
SMALL_NETWORK_BATCH = 64


def load_cpu_engine(bundle: Bundle) -> Engine:
    """Load a model in ONNX Runtime, and check it on its probes."""
    options = onnxruntime.SessionOptions()
    # Callers run batches side by side. One thread each also makes results independent of the core count.
    options.intra_op_num_threads = 1
    # Its arena would keep a large network's memory for as long as the daemon lives. A small network runs so often
    # that, without the arena, its aligned buffers leave hundreds of megabytes of holes in the heap.
    options.enable_cpu_mem_arena = bundle.max_batch >= SMALL_NETWORK_BATCH
    options.log_severity_level = 3
    try:
        session = onnxruntime.InferenceSession(bundle.onnx, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no base class
        raise EngineError(f"{bundle.folder}: ONNX Runtime cannot load the model: {error}") from error
    input_name, output_names = session.get_inputs()[0].name, list(bundle.probe_outputs)

    def run_batch(inputs: Array) -> Outputs:
        return dict(zip(output_names, session.run(output_names, {input_name: inputs}), strict=True))

    engine = Engine(bundle, "cpu", f"onnxruntime {onnxruntime.__version__}, CPU, float32", run_batch, CPU_BATCH)
    check_probes(engine, "float32")
    return engine
