import json
import threading

import onnx
import pytest

from echowatch.catalog.connection import open_read_only
from echowatch.engines.bundle import write_bundle
from echowatch.errors import ConfigError, EngineError
from echowatch.settings.config import load_config
from echowatch.settings.home import Home
from echowatch.settings.model_choice import ChoiceWatcher, ModelChoice, switch
from echowatch.training.datasets.store import write_dataset
from tests.spread_f import files
from tests.support.files import write
from tests.training.support import run, soundings


@pytest.fixture
def contrary(tmp_path, spread_f_engine):
    """The shipped model with its verdict turned round."""
    shipped = spread_f_engine.bundle
    model = onnx.load_model_from_string(shipped.onnx)
    for tensor in (each for each in model.graph.initializer if each.name.startswith("verdict.2.")):
        weights = onnx.numpy_helper.to_array(tensor).copy()
        weights[0] *= -1
        tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    outputs = dict(shipped.probe_outputs, spread=1 - shipped.probe_outputs["spread"])
    dataset = write_dataset(tmp_path / "set", "spread-f", soundings(), {})
    card = {"stream": "spread-f", "name": "contrary", "max_batch": 4, "dataset": {"folder": str(dataset.folder)}}
    return write_bundle(tmp_path / "contrary", model.SerializeToString(), card, shipped.probe_input, outputs)


@pytest.fixture
def home(tmp_path):
    return Home(write(tmp_path / "home", {"echowatch.toml": b'backend = "cpu"'}))


def in_use(home):
    return json.loads(run("models", "show", "spread-f", "--home", home.root))["name"]


def test_a_worse_model_needs_force_a_better_one_does_not_and_each_rolls_back(home, contrary):
    def models(*arguments):
        run("models", *arguments, "--home", home.root)
        return in_use(home)

    with pytest.raises(ConfigError, match="not switched: its accuracy is 0"):
        models("use", "spread-f", contrary.folder)
    assert models("use", "spread-f", contrary.folder, "--force") == "contrary"
    (contrary.folder / "model.onnx").unlink()
    assert models("use", "spread-f", "shipped") == "spread-f-compact"
    assert [models("rollback", "spread-f") for _ in range(2)] == ["contrary", "spread-f-compact"]
    with pytest.raises(ConfigError, match="no earlier model"):
        models("rollback", "spread-f")


def test_samples_of_one_class_are_not_enough_to_switch_models(tmp_path, home, contrary):
    write_dataset(tmp_path / "set", "spread-f", [sample for sample in soundings() if sample.label == "normal"], {})
    with pytest.raises(ConfigError, match="give no recall"):
        run("models", "use", "spread-f", contrary.folder, "--home", home.root)


def test_a_model_with_other_outputs_is_refused_even_by_force(home, contrary):
    outputs = {"spread": contrary.probe_outputs["spread"]}
    write_bundle(contrary.folder, contrary.onnx, contrary.card, contrary.probe_input, outputs)
    with pytest.raises(ConfigError, match="in its has_trace"):
        run("models", "use", "spread-f", contrary.folder, "--force", "--home", home.root)


def test_a_model_newly_put_in_the_settings_overrules_the_choice(home, contrary):
    run("models", "use", "spread-f", "shipped", "--force", "--home", home.root)
    home.config.write_text(f'[streams.spread-f]\nmodel = "{contrary.folder}"')
    assert in_use(home) == "contrary"


def test_a_model_that_the_daemon_cannot_load_is_withdrawn(home, contrary):
    def serve(bundle):
        raise EngineError("out of memory")

    choice, stop = ModelChoice(home, load_config(home), "spread-f"), threading.Event()
    watcher = ChoiceWatcher(choice, choice.bundle([]), serve)

    def follow():
        while not stop.wait(0.01):
            watcher.check()

    threading.Thread(target=follow, daemon=True).start()
    with home.claim(), pytest.raises(ConfigError, match=r"keeps its model.*out of memory"):
        switch(home, choice, [choice.keep(contrary)])
    stop.set()
    assert in_use(home) == "spread-f-compact"


def test_a_daemon_that_does_not_run_the_stream_is_not_waited_for(home, contrary, monkeypatch):
    monkeypatch.setattr("echowatch.settings.model_choice.NOTICED_WITHIN_S", 0)
    with home.claim():
        assert "next start" in run("models", "use", "spread-f", contrary.folder, "--force", "--home", home.root)


def test_a_running_daemon_switches_amid_arrivals_and_loses_none(start_daemon, home, contrary, spread_f_engine):
    daemon, soundings = start_daemon(home.root), list(files.night("S" * 150).items())
    write(home.inbox("spread-f"), dict(soundings[:5]))
    daemon.wait_for_inputs(5)
    write(home.inbox("spread-f"), dict(soundings[5:140]))
    assert "has switched" in run("models", "use", "spread-f", contrary.folder, "--force", "--home", home.root)
    write(home.inbox("spread-f"), dict(soundings[140:145]))
    daemon.wait_for_inputs(145)
    assert daemon.metric("engine_info", stream="spread-f") == daemon.metric("engine_info", model="contrary") == 1
    assert "has switched" in run("models", "rollback", "spread-f", "--home", home.root)
    write(home.inbox("spread-f"), dict(soundings[145:]))
    daemon.wait_for_inputs(150)
    with open_read_only(home.catalog) as db:
        query = """SELECT model_sha256, outcome FROM coverage JOIN windows ON windows.id = window_id
                   JOIN engines ON engines.id = engine_id ORDER BY coverage.start"""
        judged = list(map(tuple, db.execute(query)))
    old, new = (spread_f_engine.bundle.sha256, "spread-f"), (contrary.sha256, "normal")
    assert len(judged) == 150 and set(judged) == {old, new}
    assert judged[:5] + judged[140:] == [old] * 5 + [new] * 5 + [old] * 5
