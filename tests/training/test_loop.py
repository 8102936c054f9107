import numpy as np
import pytest
import torch

from echowatch.errors import ConfigError
from echowatch.training import loop
from echowatch.training.loop import CHECKPOINT_EVERY, Schedule, constant, fit


def line():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(3, 1))


def draw(rng):
    return [rng.random((4, 3), np.float32)]


def loss(network, x):
    return network(x).float().square().mean()


def test_a_stopped_run_resumes_to_the_same_weights(tmp_path):
    def train(checkpoint, stop_at=None):
        steps = iter(range(10_000))

        def counted(rng):
            if next(steps) == stop_at:
                raise KeyboardInterrupt
            return draw(rng)

        fit(network := line(), counted, loss, Schedule(CHECKPOINT_EVERY + 20, 1e-3), checkpoint)
        return network[1].weight.tolist(), next(steps)

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "stopped", CHECKPOINT_EVERY + 5)
    whole, _ = train(tmp_path / "whole")
    assert train(tmp_path / "stopped") == (whole, 20)
    assert train(tmp_path / "whole") == (whole, 0)


def test_early_stopping_keeps_the_best_weights_and_stays_stopped(tmp_path):
    network, scores, seen = line(), iter([1, 3, 2, 2, 9]), []

    def validate():
        assert not network.training
        seen.append(network[1].weight.tolist())
        return next(scores)

    schedule = Schedule(1000, 1e-2, optimiser="adam", shape=constant, check_every=10, patience=2)
    outcome = fit(network, draw, loss, schedule, tmp_path / "checkpoint", validate)
    assert (outcome.steps, outcome.best_step, network[1].weight.tolist()) == (40, 20, seen[1])
    assert fit(again := line(), None, loss, schedule, tmp_path / "checkpoint", validate) == outcome
    assert again[1].weight.tolist() == seen[1]


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns_and_keeps_full_weights(tmp_path, monkeypatch, precision):
    monkeypatch.setattr(loop, "choose_device", lambda _: (torch.device("cpu"), precision))
    seen = set()

    def watched(network, x, ramp):
        seen.add((network(x).dtype, ramp))
        return loss(network, x)

    schedule = Schedule(100, 0.05, optimiser="sgd", ramp=lambda step: step // 50, max_gradient=1)
    fit(network := line(), draw, watched, schedule, tmp_path / "checkpoint")
    assert seen == {(precision, 0), (precision, 1)} and network[1].weight.dtype == torch.float32
    assert loss(network, torch.ones(1, 3)) < 0.1 * loss(line().eval(), torch.ones(1, 3))


def test_divergence_and_a_foreign_checkpoint_are_named(tmp_path):
    with pytest.raises(ConfigError, match="diverged"):
        fit(line(), draw, loss, Schedule(50, 1e9, optimiser="sgd"), tmp_path / "checkpoint")
    (tmp_path / "checkpoint").write_text("something else")
    with pytest.raises(ConfigError, match="delete it"):
        fit(line(), draw, loss, Schedule(5, 1e-3), tmp_path / "checkpoint")
