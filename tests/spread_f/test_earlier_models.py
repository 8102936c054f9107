"""The models and datasets of echowatch 0.2, whose input has only the plane of echoes."""

import json
from dataclasses import replace

import pytest
import torch

from echowatch.engines.bundle import load_bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.errors import ConfigError
from echowatch.training.datasets.store import write_dataset
from echowatch.training.export import export_bundle
from echowatch.training.spread_f.simulated import sweep_as_echoes
from tests.spread_f import files, trials
from tests.support.files import write
from tests.training.support import run, soundings


class EarlierNet(torch.nn.Module):
    """Takes every echo for the F trace, and calls a sounding spread if it has many."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(50.0))

    def forward(self, grid):
        fill = grid.float().mean(dim=(2, 3))
        return {
            "spread": torch.sigmoid(self.gain * (fill - 0.7)),
            "has_trace": torch.sigmoid(self.gain * fill),
            "spread_type": torch.softmax(fill.repeat(1, 4), dim=1),
            "trace_map": torch.nn.functional.max_pool2d(grid.float(), 8).clamp(max=1),
        }


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    probes = torch.stack([torch.tensor(sample.input[:1]) for sample in soundings()[:2]]).numpy()
    card = {"stream": "spread-f", "name": "earlier", "recipe": "spread-f-compact", "max_batch": 4}
    return export_bundle(EarlierNet(), probes, card, tmp_path_factory.mktemp("earlier"))


@pytest.fixture
def dataset(tmp_path):
    samples = [replace(sample, arrays={"input": sample.input[:1]}) for sample in soundings()]
    return write_dataset(tmp_path / "set", "spread-f", samples, {})


def test_an_earlier_model_serves_and_can_be_chosen(tmp_path, earlier):
    engine = load_cpu_engine(earlier)
    found = [trials.coverage_for(engine, sweep_as_echoes(files.sweep(spread))) for spread in (None, "strong")]
    assert [each.outcome for each in found] == ["normal", "spread-f"] and "hF_km" in found[1].details
    home = write(tmp_path / "home", {"echowatch.toml": b'backend = "cpu"'})
    run("models", "use", "spread-f", earlier.folder, "--force", "--home", home)
    assert json.loads(run("models", "show", "spread-f", "--home", home))["name"] == "earlier"


def test_an_earlier_dataset_scores_both_models_and_trains_one_that_takes_every_plane(tmp_path, earlier, dataset):
    report = json.loads(
        run("evaluate", earlier.folder, "shipped", "--data", dataset.folder, "--split", "all", "--json")
    )
    before, now = (model["metrics"]["accuracy"]["count"] for model in report["models"])
    assert 0 < before < now
    run(
        "train",
        "spread-f",
        "--data",
        dataset.folder,
        "--out",
        tmp_path / "new",
        "--set",
        "steps=2",
        "--set",
        "simulated=4",
    )
    assert load_bundle(tmp_path / "new").probe_input.shape[1:] == (4, 160, 160)


def test_an_earlier_model_cannot_be_fine_tuned_and_the_error_says_what_to_do(tmp_path, earlier, dataset):
    with pytest.raises(ConfigError, match="fine-tune the shipped model"):
        run("train", "spread-f", "--from", earlier.folder, "--data", dataset.folder, "--out", tmp_path / "new")
