"""Fitting TCLNet's quantiser, FM and LM to the latents of a trained encoder."""

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from csilink.codecs.tclnet.architecture import MIN_QUANTISER_BITS, Architecture
from csilink.codecs.tclnet.lm import LanguageModel
from csilink.codecs.tclnet.quantiser import dequantise_latents, quantise_latents
from csilink.csi.arrays import FloatArray, IntArray
from csilink.models.store import Model
from csilink.training.loop import StaticLoss, Trainer
from csilink.training.schedule import scale_steps
from csilink.training.tclnet.dataset import WindowDataset
from csilink.training.tclnet.presets import RANKING_UNTIL, TrainingPreset

_RANKING_FRACTION = 0.15  # Of the LM's steps, in random orders, to measure which positions gain most.
_SUBSEQUENCE_FRACTION = 0.2  # Of the later steps, on subsequences like those of per-report selection.
_RANKING_REPORTS = 1024
_MIN_LATENT_REPORTS = 512
_ENCODER_BATCH_SIZES = {"cpu": 32, "cuda": 2048}
_QUANTISER_WEIGHT_RATIO = 1.8  # Each quantiser is sampled this much more often than the next coarser one.
_KNOT_COUNT = 24
_RIDGE = 1e-3


@torch.no_grad()
def sample_latents(
    trainer: Trainer, encoder: nn.Module, dataset: WindowDataset, report_count: int, time_limit_s: float
) -> Tensor:
    """Latents [report, Z] of the augmented windows, in cyclic order; fewer if the time limit is reached."""
    rng, deadline, z = np.random.default_rng(trainer.seed), time.perf_counter() + time_limit_s, []
    for indices in torch.arange(report_count).split(_ENCODER_BATCH_SIZES[trainer.device.type]):
        uniforms = dataset.sample_batch(rng, len(indices))[1].to(trainer.device)
        z.append(encoder(dataset.get_windows(indices % len(dataset.windows), uniforms)).cpu())
        if time.perf_counter() > deadline and indices[-1] >= _MIN_LATENT_REPORTS:
            break
    return torch.cat(z)


def fit_quantiser_limit(z: FloatArray, bits: int) -> float:
    """The quantiser range that minimises the sum of the rounding and clipping errors of `z` [report, Z]."""
    z = z[:8192]
    limits = (float(np.abs(z).max()) * np.geomspace(0.25, 1.25, 24)).astype(np.float32).tolist()
    return float(
        min(
            limits,
            key=lambda x: np.square(dequantise_latents(quantise_latents(z, x, bits), x, bits) - z).sum(),
        )
    )


def fit_fm(z: FloatArray, limit: float, max_bits: int) -> IntArray:
    """Counts [position, token] for every quantiser. Each starts at 1, so no symbol has zero probability."""
    counts = np.ones((z.shape[1], 2 << max_bits), np.int32)
    for position, values in enumerate(np.ascontiguousarray(z.T)):
        for bits in range(MIN_QUANTISER_BITS, max_bits + 1):
            counts[position, 2**bits : 2 * 2**bits] += np.bincount(
                quantise_latents(values, limit, bits), minlength=2**bits
            )
    return counts


def train_lm(
    trainer: Trainer,
    latents: tuple[FloatArray, FloatArray],
    limit: float,
    fm_counts: IntArray,
    architecture: Architecture,
    preset: TrainingPreset,
    start: Model | None,
) -> tuple[LanguageModel, IntArray]:
    """Train the LM on the first of `latents` [report, Z], and validate it on the second.

    Returns:
        The LM, and its order of positions, by descending mean gain over the FM.
    """
    torch.manual_seed(trainer.seed)
    weights = _select_lm_weights(start, architecture) if start else {}
    lm, schedule = _initialise_lm(fm_counts, architecture, weights), preset.lm
    max_bits, latent_count, batch_size = (
        architecture.quantiser_bits,
        architecture.latents,
        preset.lm_batch_size,
    )
    quantisers = np.arange(MIN_QUANTISER_BITS, max_bits + 1)
    probabilities = _QUANTISER_WEIGHT_RATIO**quantisers / (_QUANTISER_WEIGHT_RATIO**quantisers).sum()

    def sample_batch(
        z: FloatArray, order: IntArray | None, rng: np.random.Generator, bits: int | None = None
    ) -> tuple[Tensor, Tensor, Tensor, int]:
        bits = bits or int(rng.choice(quantisers, p=probabilities))
        positions: IntArray = rng.permuted(np.tile(np.arange(latent_count), (batch_size, 1)), axis=1)
        length = latent_count
        if order is not None:
            length = int(rng.integers(1, length + 1)) if rng.random() < _SUBSEQUENCE_FRACTION else length
            positions[:, :length].sort()
            positions = order[positions]
        symbols = quantise_latents(z[rng.integers(len(z), size=(batch_size, 1)), positions], limit, bits)
        # A mask, and not a shorter sequence, keeps the shapes constant.
        mask = np.arange(latent_count) < length
        return torch.from_numpy(symbols).long(), torch.from_numpy(positions), torch.from_numpy(mask), bits

    def compute_excess_bits(symbols: Tensor, positions: Tensor, mask: Tensor, bits: int) -> Tensor:
        fm_lengths = lm.prior[positions, symbols + 2**bits] / -math.log(2)
        return (lm.compute_code_lengths(symbols, positions, bits) - fm_lengths) * mask

    def fit_stage(stage: str, order: IntArray | None, fraction: float, until: float) -> None:
        training, validation = (
            StaticLoss(partial(sample_batch, z, order), lambda *batch: compute_excess_bits(*batch).mean())
            for z in latents
        )
        steps = scale_steps(schedule.steps, fraction)
        trainer.fit(stage, lm, training, replace(schedule, steps=steps, until=until), validation)

    @torch.no_grad()
    def rank_positions() -> dict[str, Tensor]:
        rng, excess_bits = np.random.default_rng(trainer.seed), torch.zeros(latent_count)
        lm.to(trainer.device)
        for _ in range(min(-(-_RANKING_REPORTS // batch_size), schedule.steps or _RANKING_REPORTS)):
            batch = sample_batch(latents[0], None, rng, max_bits)[:3]
            symbols, positions, mask = (each.to(trainer.device) for each in batch)
            values = compute_excess_bits(symbols, positions, mask, max_bits)
            excess_bits.index_add_(0, batch[1].flatten(), values.flatten().cpu())
        return {"order": excess_bits.argsort(stable=True)}

    if start and weights:
        order = start.tensors["lm_order"].astype(np.int64)
    else:
        fit_stage("LM in any order", None, _RANKING_FRACTION, RANKING_UNTIL)
        order = trainer.run_cached_stage("ranking", rank_positions)["order"].numpy()
    fit_stage("LM", order, 1 if weights else 1 - _RANKING_FRACTION, schedule.until)
    for table in (lm.last_token, lm.head):
        parametrize.remove_parametrizations(table, "weight")
    return lm, order


class _SmoothEmbedding(nn.Module):
    """An embedding [token, width] that is smooth in a token's value, so adjacent values share weights."""

    features: Tensor

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        token = torch.arange(vocabulary).clamp(min=1)
        bits = token.log2().floor()
        value = 2 * token / 2**bits - 3  # From -1 to 1 within each quantiser.
        companded = (torch.asinh(32 * value) / np.arcsinh(32))[:, None]
        radial_basis = (
            torch.exp(-(((companded - torch.linspace(-1, 1, _KNOT_COUNT)) * _KNOT_COUNT / 3) ** 2)) / 2
        )
        smooth = torch.cat([companded, 2 * companded.abs() - 1, 2 * companded**2 - 1, radial_basis], 1)
        is_symbol = (token >= 2**MIN_QUANTISER_BITS)[:, None]
        quantiser = nn.functional.one_hot(torch.where(is_symbol[:, 0], bits.long(), token)) / 2
        self.register_buffer("features", torch.cat([smooth * is_symbol, quantiser], 1), persistent=False)

    def forward(self, coefficients: Tensor) -> Tensor:
        return (self.features @ coefficients).float()

    def right_inverse(self, table: Tensor) -> Tensor:
        """The ridge regression of `table` on the features, which are nearly collinear."""
        gram = self.features.mT @ self.features + _RIDGE * torch.eye(self.features.shape[1])
        coefficients: Tensor = torch.linalg.solve(gram, self.features.mT @ table)
        return coefficients


def _select_lm_weights(start: Model, architecture: Architecture) -> dict[str, Tensor]:
    """The LM weights of `start` if they have the sizes of `architecture`, else none."""
    stored = Architecture(**start.card.architecture)
    if (stored.lm, stored.vocabulary) != (architecture.lm, architecture.vocabulary):
        return {}
    return {name: torch.tensor(array) for name, array in start.get_section("float_lm").items()}


def _initialise_lm(
    fm_counts: IntArray, architecture: Architecture, weights: dict[str, Tensor]
) -> LanguageModel:
    """Without `weights`, an LM that predicts exactly what the FM does."""
    lm, smooth = LanguageModel(architecture), _SmoothEmbedding(fm_counts.shape[1])
    nn.init.zeros_(lm.head.weight)
    coefficients = torch.randn(smooth.features.shape[1], architecture.lm.width) * lm.last_token.weight.std()
    lm.last_token.weight.data = smooth(coefficients.detach())
    lm.load_state_dict(weights, strict=bool(weights))
    for bits in range(MIN_QUANTISER_BITS, architecture.quantiser_bits + 1):
        counts = torch.from_numpy(fm_counts[:, 2**bits : 2 * 2**bits])
        lm.prior[:, 2**bits : 2 * 2**bits] = (counts / counts.sum(1, keepdim=True)).log()
    for table in (lm.last_token, lm.head):
        parametrize.register_parametrization(table, "weight", smooth)
    return lm
