"""SemCSINet's two Transformers (§III): alone as in the paper, or in parallel with a linear code.

Both ends work on `x` [report, 2·component] and `q` [report, feature] of `FrontEnd`. Symbols are real
[report, 2·channel use], with I and Q interleaved. The constant factors below bring each Transformer's inputs
and outputs to about unit magnitude.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from csilink.codecs.semcsinet.architecture import HEAD_WIDTH, Architecture
from csilink.codecs.semcsinet.modulator import make_modulator

_FLOOR = 0.05  # Keeps divisors and logarithms away from zero.


class Block(nn.Module):
    """A pre-norm Transformer block with a gated feed-forward layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.narrow = nn.Linear(2 * width, width)

    def forward(self, z: Tensor) -> Tensor:  # [report, token, width]
        query, key, value = self.to_qkv(z).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value)
        z = z + self.merge(attended.transpose(1, 2).flatten(2))
        gate, hidden = self.widen(z).chunk(2, dim=2)
        out: Tensor = z + self.narrow(functional.silu(gate) * hidden)
        return out


class Transformer(nn.Module):
    """Eq. 9, the blocks, and a head that starts at zero."""

    def __init__(self, input_size: int, output_size: int, architecture: Architecture) -> None:
        super().__init__()
        tokens, width = architecture.tokens, architecture.width
        self.embed = nn.Linear(input_size, tokens * width, bias=False)
        self.embed_cqi = nn.Linear(architecture.feature_count, tokens * width, bias=False)
        self.positions = nn.Parameter(0.1 * torch.randn(tokens, width))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(architecture.blocks)))
        self.head = nn.Linear(tokens * width, output_size)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Tensor, q: Tensor) -> Tensor:
        z = (self.embed(inputs) + self.embed_cqi(q)).unflatten(1, self.positions.shape) + self.positions
        out: Tensor = self.head(self.blocks(z).flatten(1))
        return out


class Limiter(nn.Module):
    """Attenuates the outliers that equalisation leaves at a frequency-selective channel's faded symbols.

    The score function of that noise has the form y / (1 + α·|y|²). α is learned as a function of the report's
    mean power and of its tail weight, so that Gaussian noise passes almost unchanged.
    """

    def __init__(self) -> None:
        super().__init__()
        self.coefficients = nn.Parameter(torch.tensor([-6.0, 6.0, 0.0]))

    def forward(self, received: Tensor) -> Tensor:
        symbols = received.unflatten(1, (-1, 2))
        powers = symbols.square().sum(2, keepdim=True) + _FLOOR
        log_power = powers.log().mean(1, keepdim=True)
        tail_weight = 2 * powers.sqrt().mean(1, keepdim=True).log() - log_power
        bias, tail_slope, power_slope = self.coefficients
        alpha = (bias + tail_slope * tail_weight + power_slope * log_power).sigmoid() / log_power.exp()
        weights = 1 / (1 + alpha * powers)
        limited: Tensor = symbols * weights / weights.mean(1, keepdim=True)
        return limited.flatten(1)


class Network(nn.Module, ABC):
    """Both ends of a SemCSINet."""

    @abstractmethod
    def encode(self, x: Tensor, q: Tensor) -> Tensor:
        """Eq. 4: return symbols of unit mean energy."""

    @abstractmethod
    def decode(self, received: Tensor, q: Tensor) -> Tensor:
        """Eq. 6: return the estimate of `x`. The BS is not told the SNR."""

    def forward(self, x: Tensor, q: Tensor, noise: Tensor) -> Tensor:
        """Eq. 4 to 6."""
        return self.decode(self.encode(x, q) + noise, q)


class PlainNetwork(Network):
    """The paper's Fig. 1: at each end an FC layer, Transformer blocks and another FC layer."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        input_size, sent_size = 2 * architecture.component_count, 2 * architecture.channel_uses
        self.encoder = Transformer(input_size, sent_size, architecture)
        self.encoder.head.reset_parameters()  # All-zero outputs cannot be normalised.
        self.modulator = make_modulator(architecture.modulation)
        self.decoder = Transformer(sent_size + 1, input_size, architecture)

    def encode(self, x: Tensor, q: Tensor) -> Tensor:
        symbols: Tensor = self.modulator(self.encoder(8 * x, q))
        return symbols

    def decode(self, received: Tensor, q: Tensor) -> Tensor:
        power = received.square().mean(1, keepdim=True) + _FLOOR
        x: Tensor = self.decoder(torch.cat([received / power.sqrt(), power.log()], 1), q)
        return x / math.sqrt(x.shape[1])


class KltNetwork(Network):
    """Transformers that correct a linear code. The buffers hold that code, which is fitted and then fixed."""

    prediction: Tensor
    """[feature, 2·component]: the least-squares prediction of `x` from `q`."""
    axes: Tensor
    """[2·component, 2·component]: the principal axes of the residual, as columns, strongest first."""
    deviations: Tensor
    """The root mean square along each axis."""
    powers: Tensor
    """The transmit power of each of the first 2·M axes, with a mean of 1."""
    spreading: Tensor
    """A rotation that spreads each axis over all symbols, because no constellation point has zero power."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        input_size, sent_size = 2 * architecture.component_count, 2 * architecture.channel_uses
        self.register_buffer("prediction", torch.zeros(architecture.feature_count, input_size))
        self.register_buffer("axes", torch.eye(input_size))
        self.register_buffer("deviations", torch.ones(input_size))
        self.register_buffer("powers", torch.ones(sent_size))
        self.register_buffer("spreading", torch.eye(sent_size))
        self.log_gains = nn.Parameter(torch.zeros(sent_size))
        self.encoder = Transformer(input_size + 1, sent_size, architecture)
        self.modulator = make_modulator(architecture.modulation)
        self.decoder = Transformer(sent_size + 1, input_size + sent_size, architecture)
        self.limiter = Limiter() if architecture.limiter else nn.Identity()

    def encode(self, x: Tensor, q: Tensor) -> Tensor:
        residual = (x - q @ self.prediction) @ self.axes
        # Norms span decades, so direction and norm are separate inputs. The direction is half whitened.
        norm = residual.norm(dim=1, keepdim=True) + _FLOOR
        direction = residual / norm * (self.deviations[0] / self.deviations).sqrt()
        learned = self.encoder(torch.cat([4 * direction, 3 * norm.log() + 3], 1), q)

        amplitudes = self.powers.sqrt()
        linear = (residual / self.deviations)[:, : len(amplitudes)] * amplitudes
        linear = linear / (linear.square().mean(1, keepdim=True) + _FLOOR).sqrt()
        outputs = linear * self.log_gains.exp() + learned * amplitudes
        symbols: Tensor = self.modulator(outputs @ self.spreading)
        return symbols

    def decode(self, received: Tensor, q: Tensor) -> Tensor:
        received = self.limiter(received)
        # The symbols have unit energy, so the excess estimates the noise variance.
        noise = (2 * received.square().mean(1, keepdim=True) - 1).clamp_min(_FLOOR)
        mmse = received @ self.spreading.mT * (2 * self.powers).sqrt() / (self.powers + noise)
        learned = self.decoder(torch.cat([2 * mmse, 2 * noise.log()], 1), q)

        gates, additions = learned.tensor_split([len(self.powers)], dim=1)
        gated = functional.pad(2 * gates.sigmoid() * mmse, (0, len(self.axes) - len(self.powers)))
        residual: Tensor = (gated + 0.3 * additions) * self.deviations
        return q @ self.prediction + residual @ self.axes.mT


def make_network(architecture: Architecture) -> Network:
    """Return an untrained network."""
    return KltNetwork(architecture) if architecture.klt else PlainNetwork(architecture)
