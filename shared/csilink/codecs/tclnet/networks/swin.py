"""One Swin Transformer block (Liu et al., 2021), for maps of any size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

MLP_RATIO = 4

type Layer = Callable[[Tensor], Tensor]
"""On [channel, pixel]."""


@dataclass(frozen=True)
class Affine:
    """A linear layer on [channel, pixel]."""

    bias: Tensor
    weight: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, x)


@dataclass(frozen=True)
class Norm:
    """A layer norm without scale and shift. Matrix products are faster than sums over so few channels."""

    centre: Tensor
    mean: Tensor
    epsilon: float = 1e-5

    def __call__(self, x: Tensor) -> Tensor:
        x = self.centre.mm(x)
        return x * self.mean.mm(x * x).add_(self.epsilon).rsqrt_()


class Constants(NamedTuple):
    """A `SwinBlock`'s layers, with each norm's scale and shift fused into the next layer."""

    normalise: Layer
    qkv: Layer
    score_bias: Tensor
    project: Layer
    widen: Layer
    activate: Layer
    narrow: Layer


class SwinBlock(nn.Module):
    """Attention within windows, then an MLP, on [channel, batch, pixel].

    With so few channels, only pixels can fill the CPU's vectors, so they are the last axis.

    With `shifted`, the grid of windows moves by half a window. The partial windows at opposite edges share
    one window, and a mask keeps them, and any padding, from attending to each other.
    """

    window_pixels: Tensor
    pixel_slots: Tensor
    offsets: Tensor
    mask: Tensor

    def __init__(self, channels: int, size: tuple[int, int], window: int, shifted: bool) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.project = nn.Linear(channels, channels)
        self.offset_bias = nn.Parameter(torch.zeros((2 * window - 1) ** 2))
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, MLP_RATIO * channels),
            nn.GELU(),
            nn.Linear(MLP_RATIO * channels, channels),
        )
        for name, table in _build_window_tables(size, window, window // 2 if shifted else 0).items():
            self.register_buffer(name, table, persistent=False)
        self.frozen: Constants | None = None

    def compute_constants(self) -> Constants:
        """The terms that depend only on the weights, which inference computes once."""
        norm, widen, activate, narrow = self.mlp
        channels, device = self.qkv.in_features, self.mask.device
        mean = torch.full((1, channels), 1 / channels, device=device)
        return Constants(
            Norm(torch.eye(channels, device=device) - mean, mean),
            _fuse_norm(self.attention_norm, self.qkv),
            self.offset_bias[self.offsets.mT] + self.mask,
            to_affine(self.project),
            _fuse_norm(norm, widen),
            activate,
            to_affine(narrow),
        )

    def forward(self, x: Tensor) -> Tensor:
        channels, batch, _ = x.shape
        normalise, qkv, bias, project, widen, activate, narrow = self.frozen or self.compute_constants()
        x = x.gather(2, self.window_pixels.expand(channels, batch, -1)).view(channels, -1)
        q, k, v = qkv(normalise(x)).view(3, channels, -1, bias.shape[1]).transpose(1, 2).unbind()
        # Scores are [window, key, query]: a softmax across rows is vectorised, and one along them is not.
        bias = bias.expand(batch, -1, -1, -1).flatten(0, 1)
        weights = torch.baddbmm(bias, k.mT, q, alpha=channels**-0.5).softmax(1)
        x = project(v.bmm(weights).transpose(0, 1).reshape(channels, -1)).add_(x)
        x = narrow(activate(widen(normalise(x)))).add_(x)
        return x.view(channels, batch, -1).gather(2, self.pixel_slots.expand(channels, batch, -1))


def to_affine(layer: Any) -> Affine:
    """The weights of an `nn.Linear`, for inputs [channel, pixel]."""
    return Affine(layer.bias, layer.weight)


def _fuse_norm(norm: Any, layer: Any) -> Affine:
    """A linear layer that includes the scale and shift of the layer norm before it."""
    return Affine(layer(norm.bias), layer.weight * norm.weight)


def _build_window_tables(size: tuple[int, int], window: int, shift: int) -> dict[str, Tensor]:
    height, width = size
    rows, columns = (torch.arange(-(-n // window) * window).roll(shift).view(-1, window) for n in size)
    row, column = (
        coordinate.reshape(-1, window**2)  # [window, slot]
        for coordinate in torch.broadcast_tensors(rows[:, None, :, None], columns[None, :, None, :])
    )
    is_inside = (row < height) & (column < width)
    pixel = torch.where(is_inside, row * width + column, -1)
    region = torch.where(
        is_inside, (row + shift) // window * (width + window) + (column + shift) // window, -1
    )
    slot = torch.arange(window**2)
    offset = slot // window * (2 * window - 1) + slot % window
    return {
        "window_pixels": pixel.flatten().clamp(min=0),
        "pixel_slots": pixel.flatten().argsort()[-height * width :],
        "offsets": offset[:, None] - offset + offset[-1],
        "mask": torch.where(region[:, :, None] == region[:, None, :], 0.0, -1e4),
    }
