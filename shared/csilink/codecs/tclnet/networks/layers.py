"""Modules that several baselines share. Maps are [batch, channel, delay, angle]."""

import torch
from torch import Tensor, nn

from csilink.codecs.tclnet.networks.autoencoder import Autoencoder, Decoder, Encoder


class Residual(nn.Sequential):
    """Adds its input to the output of its layers."""

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = x + super().forward(x)  # type: ignore[no-untyped-call]
        return out


class ParallelBranches(nn.ModuleList):
    """Concatenates the channels of its branches."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


@torch.no_grad()
def initialise_near_identity(encoder: Encoder, decoder: Decoder) -> Autoencoder:
    """Initialise two-channel convolutions near the identity, and residual branches to zero."""
    network = Autoencoder(encoder, decoder)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.in_channels >= 2 and layer.out_channels == 2:
            layer.weight.mul_(0.1).add_(nn.init.dirac_(torch.empty_like(layer.weight)))
        if isinstance(layer, Residual):
            [part for part in layer.modules() if isinstance(part, nn.BatchNorm2d)][-1].weight.zero_()
    return network
