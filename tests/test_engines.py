import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from echowatch.engines.backends import Backends
from echowatch.engines.bundle import SHIPPED, load_bundle
from echowatch.engines.choice import Backend
from echowatch.engines.cpu import load_cpu_engine
from echowatch.engines.cuda_runner import part_size
from echowatch.engines.engine import PROBE_TOLERANCE
from echowatch.engines.half_precision import to_float16
from echowatch.engines.plans import PlanCache, build_plan
from echowatch.errors import EngineError
from tests.support.stand_in_gpu import StandInGpu


@pytest.fixture(params=sorted(SHIPPED.iterdir()), ids=lambda folder: folder.name)
def bundle(request):
    return load_bundle(request.param)


def batch_of(bundle, size):
    return np.resize(bundle.probe_input, (size, *bundle.probe_input.shape[1:]))


def assert_agrees_with_the_cpu(engine):
    cpu = load_cpu_engine(engine.bundle)
    for size in (1, 3, engine.bundle.max_batch + 1):
        inputs = batch_of(engine.bundle, size)
        for name, output in engine.run(inputs).items():
            np.testing.assert_allclose(output, cpu.run(inputs)[name], atol=PROBE_TOLERANCE["float16"])


def test_the_card_says_what_the_model_knows(bundle):
    assert all(source["licence"] and source["labels"] for source in bundle.card["training_data"])
    assert bundle.card["limits"] and "simulated" in bundle.card["scores"] and len(bundle.card["scores"]) > 1


def test_cpu_results_do_not_depend_on_the_batch(bundle):
    engine = load_cpu_engine(bundle)
    together = engine.run(bundle.probe_input)
    for index, probe in enumerate(bundle.probe_input):
        for name, alone in engine.run(probe[None]).items():
            np.testing.assert_array_equal(alone[0], together[name][index])


def test_an_engine_that_misses_its_probes_does_not_serve(bundle):
    wrong = replace(bundle, probe_outputs={name: array + 0.01 for name, array in bundle.probe_outputs.items()})
    with pytest.raises(EngineError, match="does not reproduce the probes"):
        load_cpu_engine(wrong)


@pytest.mark.parametrize("name", ["model.onnx", "card.json", "probes.npz"])
def test_a_damaged_bundle_is_refused(tmp_path, name):
    folder = shutil.copytree(SHIPPED / "spread-f", tmp_path / "bundle")
    (folder / name).write_bytes((folder / name).read_bytes()[:500])
    with pytest.raises(EngineError, match=str(folder)):
        load_bundle(folder)


def test_onnx_runtime_starts_no_telemetry(tmp_path):
    """When it does, it first stores an identifier."""
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "echowatch", "doctor", "--home", tmp_path], env=environment, check=False)
    assert not [path for path in tmp_path.rglob("*") if "Microsoft" in path.parts or path.name == ".ses"]


def test_a_bundle_from_a_newer_version_is_refused(tmp_path):
    folder = shutil.copytree(SHIPPED / "spread-f", tmp_path / "bundle")
    (folder / "card.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(EngineError, match="newer echowatch"):
        load_bundle(folder)


def test_the_float16_graph_reproduces_the_probes(bundle):
    model = to_float16(bundle.onnx)
    assert onnx.TensorProto.FLOAT not in {
        tensor.data_type for tensor in onnx.load_from_string(model).graph.initializer if np.prod(tensor.dims) > 8
    }
    inputs = bundle.probe_input if bundle.probe_input.dtype == np.uint8 else bundle.probe_input.astype(np.float16)
    outputs = onnxruntime.InferenceSession(model).run(list(bundle.probe_outputs), {"input": inputs})
    for output, expected in zip(outputs, bundle.probe_outputs.values(), strict=True):
        np.testing.assert_allclose(output, expected, atol=PROBE_TOLERANCE["float16"] / 2)


def test_tensorrt_rtx_builds_a_real_engine(bundle, capfd):
    trt = pytest.importorskip("tensorrt_rtx")
    assert len(build_plan(trt, bundle, to_float16(bundle.onnx), 4, for_this_gpu=False)) > len(bundle.onnx) / 4
    assert capfd.readouterr().out == ""
    with pytest.raises(EngineError, match="cannot parse"):
        build_plan(trt, bundle, b"not a model", 4, for_this_gpu=False)


def test_the_cache_is_keyed_and_checked(bundle, tmp_path):
    cache = PlanCache(tmp_path, bundle, "tensorrt 11.4, H100, float16")
    cache.write(b"plan")
    assert cache.read() == b"plan"
    assert PlanCache(tmp_path, bundle, "tensorrt 11.5, H100, float16").read() is None
    assert PlanCache(tmp_path, replace(bundle, sha256="0" * 64), "tensorrt 11.4, H100, float16").read() is None
    cache.path.write_bytes(cache.path.read_bytes()[:-1])
    with pytest.raises(EngineError, match="is damaged"):
        cache.read()


def test_without_a_gpu_auto_says_why_and_tensorrt_is_an_error(bundle, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    engine = Backends(Backend.AUTO, tmp_path).load(bundle)
    assert engine.backend == "cpu" and "PyCUDA" in engine.reason
    with pytest.raises(EngineError, match=r'was asked for.*"gpu" extra'):
        Backends(Backend.TENSORRT, tmp_path).load(bundle)


@pytest.fixture
def stand_in(monkeypatch):
    """Buffers, ordering, threads and faults. Only the tests marked gpu show that a real one works."""
    return StandInGpu(pytest.importorskip("tensorrt_rtx"), monkeypatch)


def assert_threads_get_their_own_answers(engine):
    batches = [np.roll(batch_of(engine.bundle, 1 + index % 3), index, axis=-1) for index in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for together, alone in zip(list(pool.map(engine.run, batches)), map(engine.run, batches), strict=True):
            np.testing.assert_equal(together, alone)


def assert_answers_do_not_depend_on_the_batch(engine):
    inputs = np.stack(
        [np.roll(each, row, axis=-1) for row, each in enumerate(batch_of(engine.bundle, engine.batch_size))]
    )
    together = engine.run(inputs)
    for row in range(0, len(inputs), 3):
        np.testing.assert_equal(
            engine.run(inputs[row : row + 1]), {name: each[row : row + 1] for name, each in together.items()}
        )


def test_the_gpu_path_against_a_stand_in_driver(bundle, tmp_path, stand_in):
    for _ in range(2):
        with Backends(Backend.TENSORRT, tmp_path) as backends:
            engine = backends.load(bundle)
            allocated = len(stand_in.memory)
            assert_agrees_with_the_cpu(engine)
            assert_threads_get_their_own_answers(engine)
            assert len(stand_in.memory) == allocated and stand_in.graph_launches
        assert stand_in.is_clean()
    assert stand_in.builds == [part_size(bundle.max_batch)]


def test_a_network_that_cannot_be_recorded_runs_without_a_graph(tmp_path, stand_in):
    stand_in.can_record = False
    with Backends(Backend.TENSORRT, tmp_path) as backends:
        assert_agrees_with_the_cpu(backends.load(load_bundle(SHIPPED / "spread-f")))
    assert not stand_in.graph_launches


def test_a_card_short_of_memory_gets_smaller_batches_and_then_the_cpu(tmp_path, stand_in):
    bundle = load_bundle(SHIPPED / "spread-f")
    stand_in.capacity = 20 * bundle.probe_input[0].nbytes
    with Backends(Backend.AUTO, tmp_path) as backends:
        first = backends.load(bundle)
        assert (first.backend, first.batch_size) == ("tensorrt", 4)
        assert_agrees_with_the_cpu(first)
        stand_in.capacity = sum(map(len, stand_in.memory.values()))
        assert "out of memory" in backends.load(bundle).reason
    assert stand_in.is_clean()


def test_a_lost_context_is_opened_again_for_every_model(tmp_path, stand_in):
    with Backends(Backend.TENSORRT, tmp_path) as backends:
        engines = [backends.load(load_bundle(SHIPPED / name)) for name in ("spread-f", "pmse")]
        stand_in.lose_context(for_good=True)
        with pytest.raises(EngineError, match="launch failed"):
            engines[0].run(engines[0].bundle.probe_input)
        stand_in.lose_context()
        for engine in engines:
            assert_threads_get_their_own_answers(engine)
            assert_agrees_with_the_cpu(engine)
    assert stand_in.is_clean()


@pytest.mark.gpu
def test_a_real_gpu_agrees_with_the_cpu(bundle, tmp_path):
    for _ in ("built", "from the cache"):
        with Backends(Backend.AUTO, tmp_path) as backends:
            if not os.environ.get("ECHOWATCH_REQUIRE_GPU"):
                pytest.importorskip("pycuda.driver", reason="no GPU: PyCUDA does not load", exc_type=ImportError)
            engine = backends.load(bundle)
            assert engine.backend == "tensorrt", engine.reason
            assert_agrees_with_the_cpu(engine)
            assert_threads_get_their_own_answers(engine)
            assert_answers_do_not_depend_on_the_batch(engine)
        assert len(list(tmp_path.iterdir())) == 1
