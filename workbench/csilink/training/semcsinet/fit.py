"""Training one network through the noisy uplink (Eq. 7)."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from csilink.codecs.semcsinet.architecture import Architecture
from csilink.codecs.semcsinet.network import KltNetwork, Network, make_network
from csilink.models.store import Model
from csilink.phy.config import ChannelModel
from csilink.training.loop import StaticLoss, Trainer
from csilink.training.schedule import Schedule
from csilink.training.semcsinet.examples import Examples
from csilink.training.semcsinet.linear_code import LinearCode
from csilink.training.semcsinet.noise import NoiseSampler

LEARNING_RATE, WEIGHT_DECAY = 3e-3, 0.1
LEARNING_RATE_SCALES = {"log_gains": 5.0, "limiter": 3.0}
_MAX_LINEAR_EXAMPLES = 100_000
_WRONG_BUDGET_FRACTION, _MAX_BUDGET_ERROR_DB = 0.05, 60.0


@dataclass(frozen=True)
class FitConfig:
    """What decides a training's result, besides the data, the architecture and the seed.

    Attributes:
        snr_range_db: The lowest and the highest uplink SNR.
        uplinks: The channel models, which are sampled equally often.
        step_count: None leaves the end to the training's minutes.
        augment: Whether to train on transformed channels and on perturbed link budgets.
    """

    snr_range_db: tuple[float, float]
    uplinks: tuple[ChannelModel, ...]
    step_count: int | None
    batch_size: int
    augment: bool = False


@dataclass(frozen=True)
class Dataset:
    """A network's inputs `x` [example, 2·component] and `q` [..., example, feature], on one device."""

    x: Tensor
    q: Tensor
    aligned: bool

    def sample_batch(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return `x` and `q` of random examples. Unaligned ones get a uniformly random phase."""
        indices = torch.randint(len(self.x), (batch_size,), device=self.x.device)
        x = self.x[indices]
        if not self.aligned:
            angles = math.tau * torch.rand(batch_size, 1, device=x.device)
            x = angles.cos() * x + angles.sin() * _multiply_by_j(x)
        return x, self.q[..., indices, :]

    def select_linear_examples(self) -> tuple[Tensor, Tensor]:
        """Return a bounded subset of `x` and `q` that has the second moments of `sample_batch`."""
        stride = -(-len(self.x) * (1 if self.aligned else 4) // _MAX_LINEAR_EXAMPLES)
        x, q = self.x[::stride], self.q[::stride]
        if self.aligned:
            return x, q
        return torch.cat([x, _multiply_by_j(x), -x, -_multiply_by_j(x)]), q.repeat(4, 1)


def _multiply_by_j(x: Tensor) -> Tensor:
    return torch.stack([-x[:, 1::2], x[:, ::2]], 2).flatten(1)


def make_dataset(examples: Examples, rng: np.random.Generator | None = None) -> Dataset:
    """With `rng`, perturb each link budget: by 1 dB, or in a few cases as much as another CSI scale would."""
    offsets_db, shape = np.zeros(1), (len(examples.x), 1)
    if rng:
        errors_db = rng.uniform(-_MAX_BUDGET_ERROR_DB, _MAX_BUDGET_ERROR_DB, shape)
        offsets_db = rng.standard_normal(shape) + errors_db * (rng.random(shape) < _WRONG_BUDGET_FRACTION)
    q = examples.compute_features(offsets_db=offsets_db)
    return Dataset(examples.x, q, examples.front_end.architecture.aligned)


def initialise_network(
    dataset: Dataset, architecture: Architecture, snr_range_db: tuple[float, float]
) -> Network:
    """Return a new network on the CPU. One with a KLT starts as the best linear code for `dataset`."""
    network = make_network(architecture)
    if not isinstance(network, KltNetwork):
        return network
    code = LinearCode.fit_to_examples(*dataset.select_linear_examples())
    allocate_powers, (min_snr_db, max_snr_db) = (
        partial(code.allocate_powers, architecture.channel_uses),
        snr_range_db,
    )
    # Power allocation matters most at a low SNR. An axis that started with zero power would get no gradient.
    powers = (
        0.9 * allocate_powers(0.85 * min_snr_db + 0.15 * max_snr_db)
        + 0.1 * allocate_powers(max_snr_db)
        + 1e-3
    )
    network.powers.copy_(powers / powers.mean())
    network.prediction.copy_(code.prediction)
    network.axes.copy_(code.axes)
    network.deviations.copy_(code.deviations)
    torch.nn.init.orthogonal_(network.spreading)
    return network


def compute_weighted_error(x_hat: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """Eq. 7: return the weighted mean over the reports of [..., report, 2·component]."""
    return ((x_hat - x).square().sum(-1) * weights).mean(-1)


def fit_network(
    trainer: Trainer,
    train: Dataset,
    validation: Dataset,
    architecture: Architecture,
    config: FitConfig,
    start: Model | None,
) -> Network:
    """Return the network with the lowest validation loss, on the CPU. `start` is a model to fine-tune."""
    torch.manual_seed(trainer.seed)
    if start:
        network = make_network(architecture)
        network.load_state_dict(
            {name: torch.tensor(array) for name, array in start.get_section("network").items()}
        )
    else:
        network = initialise_network(train, architecture, config.snr_range_db)
    sampler = NoiseSampler(architecture.channel_uses, config.snr_range_db, config.uplinks, trainer.device)

    def compute_loss(dataset: Dataset) -> Tensor:
        (x, q), (noise, weights) = (
            dataset.sample_batch(config.batch_size),
            sampler.sample_noise(config.batch_size),
        )
        return compute_weighted_error(network(x, q, noise), x, weights)

    rate = LEARNING_RATE / 3 if start else LEARNING_RATE
    schedule = Schedule(config.step_count, rate, LEARNING_RATE_SCALES, WEIGHT_DECAY)
    loss = StaticLoss(lambda _: (), partial(compute_loss, train))
    trainer.fit("network", network, loss, schedule, lambda _: compute_loss(validation))
    return network
