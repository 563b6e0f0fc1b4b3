"""Training many independent networks at once. One alone is too small to occupy a GPU."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state
from torch.nn.attention import SDPBackend, sdpa_kernel

from csilink.codecs.semcsinet.network import Network
from csilink.training.loop import StaticLoss, Trainer
from csilink.training.schedule import Schedule
from csilink.training.semcsinet.fit import (
    LEARNING_RATE,
    LEARNING_RATE_SCALES,
    WEIGHT_DECAY,
    Dataset,
    FitConfig,
    compute_weighted_error,
)
from csilink.training.semcsinet.noise import NoiseSampler

_VALIDATION_BATCHES = 8


class NetworkStack(nn.Module):
    """Networks of one architecture, with their tensors stacked along a leading member axis."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__()
        self.network = copy.deepcopy(networks[0])
        parameters, buffers = stack_module_state(list(networks))
        for name, tensor in (parameters | buffers).items():
            parent, _, attribute = name.rpartition(".")
            stacked = nn.Parameter(tensor) if name in parameters else tensor
            setattr(self.network.get_submodule(parent), attribute, stacked)

    def forward(self, x: Tensor, q: Tensor, noise: Tensor) -> Tensor:
        """`Network.forward`, where each argument has the member axis too."""
        tensors = dict(self.network.named_parameters()) | dict(self.network.named_buffers())
        run_members = torch.vmap(functional_call, in_dims=(None, 0, 0), randomness="different")
        with sdpa_kernel(SDPBackend.MATH):  # The fused kernels have no batching rule on a CPU.
            x_hat: Tensor = run_members(self.network, tensors, (x, q, noise))
        return x_hat


@dataclass(frozen=True)
class Ensemble:
    """Networks of one architecture, one for each pair of a data set and a variant of its features.

    Attributes:
        networks: In the order [data set, variant]. `fit_ensembles` trains them in place.
        train: The data sets, each with `q` [variant, example, feature].
        validation: The same, for early stopping.
    """

    networks: Sequence[Network]
    train: Sequence[Dataset]
    validation: Sequence[Dataset]
    sampler: NoiseSampler

    def compute_losses(self, stack: NetworkStack, datasets: Sequence[Dataset], batch_size: int) -> Tensor:
        """Return each member's loss. The variants of a data set share their batch and their noise."""
        batches = [dataset.sample_batch(batch_size) for dataset in datasets]
        noise, weights = self.sampler.sample_noise(len(datasets) * batch_size)
        x, noise, weights = (
            tensor.unflatten(0, (len(datasets), 1, -1)).repeat_interleave(len(datasets[0].q), 1).flatten(0, 1)
            for tensor in (torch.cat([x for x, _ in batches]), noise, weights)
        )
        return compute_weighted_error(stack(x, torch.cat([q for _, q in batches]), noise), x, weights)


def fit_ensembles(trainer: Trainer, ensembles: Sequence[Ensemble], config: FitConfig) -> list[list[int]]:
    """Train every network, and leave each with the weights of its own lowest validation loss.

    Returns:
        The step of those weights, by ensemble and member.
    """
    stacks = [NetworkStack(ensemble.networks) for ensemble in ensembles]
    backend = torch.get_device_module(trainer.device)
    streams = [backend.Stream() for _ in stacks]
    best_losses = [np.full(len(ensemble.networks), math.inf) for ensemble in ensembles]
    best_points = [np.zeros(len(ensemble.networks), np.int64) for ensemble in ensembles]
    best_states = [
        {name: tensor.to(trainer.device, copy=True) for name, tensor in stack.network.state_dict().items()}
        for stack in stacks
    ]
    point_count = 0

    def compute_loss() -> Tensor:
        losses = []
        for ensemble, stack, stream in zip(ensembles, stacks, streams, strict=True):
            stream.wait_stream(backend.current_stream())
            with backend.stream(stream):
                losses.append(ensemble.compute_losses(stack, ensemble.train, config.batch_size))
        for stream in streams:
            backend.current_stream().wait_stream(stream)
        return torch.cat(losses).mean()

    def validate_members(_: np.random.Generator) -> Tensor:
        nonlocal point_count
        all_losses = []
        for index, (ensemble, stack) in enumerate(zip(ensembles, stacks, strict=True)):
            batch_count = min(_VALIDATION_BATCHES, config.step_count or _VALIDATION_BATCHES)
            losses = ensemble.compute_losses(stack, ensemble.validation, batch_count * config.batch_size)
            improved = np.flatnonzero(losses.cpu().numpy() < best_losses[index])
            best_losses[index][improved], best_points[index][improved] = (
                losses.cpu().numpy()[improved],
                point_count,
            )
            members = torch.from_numpy(improved).to(trainer.device)
            for name, tensor in stack.network.state_dict().items():
                best_states[index][name][members] = tensor[members]
            all_losses.append(losses)
        point_count += 1
        return torch.cat(all_losses).mean()

    rate_scales = {
        f"{index}.network.{prefix}": scale
        for index in range(len(stacks))
        for prefix, scale in LEARNING_RATE_SCALES.items()
    }
    # Clipping the joint gradient would make the members depend on each other.
    schedule = Schedule(
        config.step_count,
        LEARNING_RATE,
        rate_scales,
        WEIGHT_DECAY,
        max_gradient_norm=None,
        validation_batch_count=1,
    )
    trainer.fit(
        "ensembles", nn.ModuleList(stacks), StaticLoss(lambda _: (), compute_loss), schedule, validate_members
    )
    for ensemble, state in zip(ensembles, best_states, strict=True):
        for member, network in enumerate(ensemble.networks):
            network.to(trainer.device).eval().load_state_dict(
                {name: tensor[member] for name, tensor in state.items()}
            )
    return [[int(trainer.curves["ensembles"][point][0]) for point in points] for points in best_points]
