"""Initialising and training the lossy network."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.networks.autoencoder import Autoencoder, build_network
from csilink.models.store import Model
from csilink.training.klt import compute_klt_basis, to_real_matrix
from csilink.training.loop import StaticLoss, Trainer
from csilink.training.tclnet.dataset import WindowDataset
from csilink.training.tclnet.objective import RateDistortionObjective
from csilink.training.tclnet.presets import TrainingPreset

_LINEAR_LAYERS = "network.encoder.compress", "network.decoder.expand"
_LINEAR_LEARNING_RATE_SCALE = 0.075  # At the other layers' rate, gradient noise would dominate these two.
_PLUGIN_LEARNING_RATE_SCALE = 0.25
_FOLDING_GAIN = 0.5
_CALIBRATION_ENTRIES = 2**19


def train_lossy_network(
    trainer: Trainer,
    stage: str,
    datasets: tuple[WindowDataset, WindowDataset],
    architecture: Architecture,
    preset: TrainingPreset,
    start: Model | None,
) -> tuple[Autoencoder, float | None]:
    """Train a network on the first of `datasets`, and validate it on the second.

    Args:
        stage: The name of the trainer's stage.
        start: The model to fine-tune, if any.

    Returns:
        The network on the CPU, and the quantiser range that it was trained for, if any.
    """
    torch.manual_seed(trainer.seed)
    network, windows = build_network(architecture), datasets[0].windows
    weights = _select_matching_weights(network, start)
    is_klt, is_complete = architecture.network == "klt", len(weights) == len(network.state_dict())
    is_trained = not is_klt and preset.lossy.steps != 0
    is_built_in = isinstance(network, Autoencoder)
    limit = None
    if is_klt or (preset.starts_from_klt and is_built_in and not is_complete):
        # Layers that were trained around other linear layers would start worse than the identity.
        _initialise_from_klt(trainer, f"KLT for {stage}", network, windows, _FOLDING_GAIN * is_trained)
    else:
        network.load_state_dict(weights, strict=False)
        limit = float(start.tensors["quantiser_limit"]) if start and is_complete else None
    if not is_trained:
        return network, limit

    objective = RateDistortionObjective(
        network, architecture.latents, architecture.quantiser_bits, preset.rate_weight
    ).to(trainer.device)
    objective.initialise_steps(
        torch.view_as_real(windows[: _CALIBRATION_ENTRIES // architecture.bins]), limit
    )

    def build_loss(dataset: WindowDataset) -> StaticLoss:
        def sample_batch(rng: np.random.Generator) -> tuple[Tensor, ...]:
            noise = rng.random((preset.batch_size, architecture.latents), np.float32) - 0.5
            return torch.from_numpy(noise), *dataset.sample_batch(rng, preset.batch_size)

        return StaticLoss(sample_batch, lambda noise, *batch: objective(dataset.get_windows(*batch), noise))

    schedule = preset.lossy
    if preset.starts_from_klt:
        other_scale = network.learning_rate_scale if is_built_in else _PLUGIN_LEARNING_RATE_SCALE
        scales = dict.fromkeys(_LINEAR_LAYERS, _LINEAR_LEARNING_RATE_SCALE) | {"network.": other_scale}
        schedule = replace(schedule, learning_rate_scales=scales)
    if not is_built_in:  # Muon's rates assume a start near the KLT; from a random one they are far too low.
        schedule = replace(schedule, muon_prefixes=())
    is_preconditioned = preset.starts_from_klt and is_built_in
    with _precondition_weights(network.decoder.expand, windows) if is_preconditioned else nullcontext():
        trainer.fit(stage, objective, build_loss(datasets[0]), schedule, build_loss(datasets[1]))
    return network, objective.fold_steps() if preset.rate_weight else None


class _RowScale(nn.Module):
    scales: Tensor

    def __init__(self, scales: Tensor) -> None:
        super().__init__()
        self.register_buffer("scales", scales[:, None], persistent=False)

    def forward(self, weight: Tensor) -> Tensor:
        return weight * self.scales

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / self.scales


@contextmanager
def _precondition_weights(layer: nn.Linear, windows: Tensor) -> Iterator[None]:
    """Scale the updates of each output bin by its amplitude: equal ones would fill weak bins with noise."""
    amplitudes = windows.abs().square().mean(0).flatten().mul(windows[0].numel()).sqrt()
    scales = amplitudes.clamp(0.05, 1).repeat_interleave(2)
    parametrize.register_parametrization(layer, "weight", _RowScale(scales))
    yield
    parametrize.remove_parametrizations(layer, "weight")


def _select_matching_weights(network: Autoencoder, start: Model | None) -> dict[str, Tensor]:
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    stored = start.get_section("lossy") if start else {}
    return {name: torch.tensor(array) for name, array in stored.items() if shapes.get(name) == array.shape}


@torch.no_grad()
def _initialise_from_klt(
    trainer: Trainer, stage: str, network: Autoencoder, windows: Tensor, folding_gain: float
) -> None:
    """Set both linear layers to the KLT, and add a random mix of the next eigenvectors to the encoder.

    As in compressive sensing, a non-linear decoder can learn to recover the components that are folded in.
    """
    latent_count = network.encoder.compress.out_features
    size = -(-latent_count // 2)

    def compute_matrices() -> dict[str, Tensor]:
        basis = compute_klt_basis(windows.flatten(1), min(2 * size, windows[0].numel()))
        mixing = torch.randn(size, len(basis) - size, dtype=basis.dtype) * (folding_gain / size**0.5)
        bases = {"analysis": basis[:size] + mixing @ basis[size:], "synthesis": basis[:size]}
        return {name: to_real_matrix(each)[:latent_count] for name, each in bases.items()}

    network.set_linear_layers(**trainer.run_cached_stage(stage, compute_matrices))
