"""CLNet (Ji and Li, 2021): a branch that mixes re and im point by point, attention, and a lighter CRNet."""

import torch
from torch import Tensor, nn

from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.networks.autoencoder import NEGATIVE_SLOPE, Autoencoder, Encoder, build_conv_norm
from csilink.codecs.tclnet.networks.crnet import build_cr_decoder, build_wide_branch, fuse_branches
from csilink.codecs.tclnet.networks.layers import initialise_near_identity

_POINTWISE_CHANNELS, _SQUEEZED_CHANNELS = 32, 2


class _SpatialAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.score = build_conv_norm(2, 1, 3, 3)

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.score(torch.stack([x.amax(1), x.mean(1)], 1))
        return x * scores.sigmoid()


class _ChannelAttention(nn.Module):
    """Squeeze and excitation."""

    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(_POINTWISE_CHANNELS, _SQUEEZED_CHANNELS, bias=False),
            nn.ReLU(),
            nn.Linear(_SQUEEZED_CHANNELS, _POINTWISE_CHANNELS, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.score(x.mean((2, 3)))
        return x * scores.sigmoid()[:, :, None, None]


def build_clnet(architecture: Architecture) -> Autoencoder:
    """An untrained CLNet."""
    spatial = build_wide_branch(2, 9).append(_SpatialAttention())
    pointwise = build_conv_norm(2, _POINTWISE_CHANNELS, 1, 1).append(_ChannelAttention())
    features = fuse_branches([spatial, pointwise], 2 + _POINTWISE_CHANNELS).append(
        nn.LeakyReLU(NEGATIVE_SLOPE)
    )
    return initialise_near_identity(
        Encoder(architecture, features), build_cr_decoder(architecture, kernel_size=3)
    )
