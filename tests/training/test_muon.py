"""Muon against an SVD and against torch's two-dimensional implementation."""

import pytest
import torch
from torch import nn

from csilink.training.muon import Muon, orthogonalise_matrices
from csilink.training.schedule import Schedule


def test_orthogonalising_keeps_the_singular_vectors_and_equalises_the_values():
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(5, 20), full_matrices=False)
    result = orthogonalise_matrices((left * torch.tensor([1, 0.5, 0.1, 0.05, 0.01]) @ right)[None])[0]
    values = left.mT @ result @ right.mT
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert 0.65 < values.diag().min() < values.diag().max() < 1.25


def test_padded_batches_of_any_layout_take_the_steps_of_torchs_muon():
    torch.manual_seed(0)
    kernel = torch.zeros(5, 3, 3, 3).to(memory_format=torch.channels_last)
    actual = [
        nn.Parameter(each) for each in (kernel, torch.zeros(24, 6), torch.zeros(40, 300), torch.zeros(2, 7))
    ]
    expected = [nn.Parameter(each.detach().flatten(1).clone()) for each in actual]
    optimiser = Muon([{"params": actual, "lr": torch.tensor(0.1), "weight_decay": 0.0}])
    # Torch's update has an RMS of 0.2 per unit of learning rate, and is computed in bfloat16.
    reference = torch.optim.Muon(expected, lr=0.2, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for parameter, matrix in zip(actual, expected, strict=True):
            parameter.grad = torch.empty_like(parameter).normal_()
            matrix.grad = parameter.grad.flatten(1).clone()
        optimiser.step()
        reference.step()
    for parameter, matrix in zip(actual, expected, strict=True):
        assert (parameter.flatten(1) - matrix).norm() < 0.05 * matrix.norm()


def test_a_schedule_gives_muon_only_the_matrices_under_its_prefixes():
    module = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4))
    schedule = Schedule(100, 1.0, decay="linear", muon_prefixes=("1.",))
    adam, muon = schedule.create_optimisers(module)
    assert [each.shape for each in muon.param_groups[0]["params"]] == [(4, 3)]
    assert len(adam.param_groups[0]["params"]) == 3
    assert list(map(schedule.compute_learning_rate, (0.01, 0.1, 0.55, 1))) == pytest.approx([0.5, 1, 0.5, 0])
