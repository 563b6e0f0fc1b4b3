import numpy as np
import pytest
import torch
from rich.progress import Progress
from torch import nn

from csilink.common.devices import resolve_device
from csilink.csi.errors import CsilinkError, InputError
from csilink.training import loop
from csilink.training.loop import Trainer
from csilink.training.schedule import Schedule
from csilink.training.tclnet.presets import build_preset


def make_quadratic_loss(module, target):
    return lambda rng: (module.bias - target).square().sum()


@pytest.fixture
def module():
    module = nn.Linear(1, 1)
    nn.init.zeros_(module.bias)
    return module


def test_training_keeps_the_weights_that_validate_best(tmp_path, module):
    trainer = Trainer(tmp_path, 0, Progress(disable=True))
    trainer.fit(
        "stage", module, make_quadratic_loss(module, 2), Schedule(1000, 0.01), make_quadratic_loss(module, 1)
    )
    steps, training, validation = np.array(trainer.curves["stage"]).T
    assert steps[[0, -1]].tolist() == [0, 1000] and training[-1] < 1e-3
    assert validation[[0, -1]] == pytest.approx(1, abs=0.05)
    assert (module.bias.item() - 1) ** 2 == pytest.approx(validation.min()) and validation.min() < 0.06


def test_minutes_are_shared_among_stages_and_survive_a_kill(tmp_path, module, monkeypatch):
    now, kill_times = [0.0], [40]

    def compute_loss_in_one_second(rng):
        now[0] += 1
        if now[0] in kill_times:
            raise KeyboardInterrupt
        return module.bias.square().sum()

    def run_training():
        trainer = Trainer(tmp_path, 0, Progress(disable=True), minutes=2)
        trainer.fit("first", module, compute_loss_in_one_second, Schedule(None, 0.1, until=0.25))
        trainer.fit("capped", module, compute_loss_in_one_second, Schedule(5, 0.1, until=0.5))
        trainer.fit("last", module, compute_loss_in_one_second, Schedule(None, 0.1))
        return trainer.get_time_budget()

    monkeypatch.setattr(loop, "_read_clocks", lambda: torch.tensor([now[0], now[0]], dtype=torch.float64))
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", -1)
    with pytest.raises(KeyboardInterrupt):
        run_training()
    budget = run_training()
    assert [stage["steps"] for stage in budget["stages"].values()] == [30, 5, 85] and budget["minutes"] == 2


def test_a_loss_that_is_not_finite_stops_the_training(tmp_path, module):
    with pytest.raises(CsilinkError, match="diverged at step 0"):
        Trainer(tmp_path, 0, Progress(disable=True)).fit(
            "x", module, make_quadratic_loss(module, np.nan), Schedule(3, 0.1)
        )


def test_the_papers_preset_has_the_papers_rates():
    preset = build_preset("paper", 100_000)
    assert preset.lossy.steps * preset.batch_size == 500 * 100_000
    rates = [preset.lossy.compute_learning_rate(epoch / 500) for epoch in (10, 20, 500)]
    assert rates == pytest.approx([1e-3, 2e-3, 5e-5], rel=0.01)
    assert (preset.lm.steps, preset.lm.compute_learning_rate(0), preset.lm.compute_learning_rate(0.9)) == (
        8000,
        1e-4,
        1e-4,
    )


@pytest.mark.parametrize("name", ["gpu", "meta", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(InputError, match=name):
        resolve_device(name)
