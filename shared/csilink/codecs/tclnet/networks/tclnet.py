"""TCLNet's lossy compressor (§III-B, Fig. 3). Maps are [batch, channel, delay, angle]."""

import torch
from torch import Tensor, nn

from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.networks.autoencoder import (
    NEGATIVE_SLOPE,
    Autoencoder,
    Decoder,
    Encoder,
    build_cbr,
)
from csilink.codecs.tclnet.networks.swin import Layer, SwinBlock, to_affine

LOCAL_CHANNELS, GLOBAL_CHANNELS = 5, 6
TOTAL_CHANNELS = LOCAL_CHANNELS + GLOBAL_CHANNELS


def build_zero_cbr(input_channels: int, output_channels: int, height: int, width: int) -> nn.Sequential:
    """A CBR whose output is initially zero, for a residual branch."""
    layers = build_cbr(input_channels, output_channels, height, width)
    nn.init.zeros_(layers.get_parameter("1.weight"))
    return layers


class TransConv(nn.Module):
    """Eq. 10-12: convolutions on some channels, window attention on the others. It starts as the identity."""

    def __init__(self, channels: int, architecture: Architecture, shifted: bool) -> None:
        super().__init__()
        self.expand = nn.Linear(channels, TOTAL_CHANNELS)
        self.local = nn.Sequential(
            nn.Conv2d(LOCAL_CHANNELS, LOCAL_CHANNELS, 3, padding=1),
            nn.LeakyReLU(NEGATIVE_SLOPE),
            nn.Conv2d(LOCAL_CHANNELS, LOCAL_CHANNELS, 3, padding=1),
        )
        self.swin = SwinBlock(GLOBAL_CHANNELS, architecture.map_size, architecture.window, shifted)
        self.project = nn.Linear(TOTAL_CHANNELS, channels)
        nn.init.zeros_(self.project.weight)
        nn.init.zeros_(self.project.bias)
        self.frozen: tuple[Layer, ...] | None = None

    def compute_constants(self) -> tuple[Layer, ...]:
        """The two pointwise layers, which inference replaces by kernels."""
        return to_affine(self.expand), to_affine(self.project)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, *size = x.shape
        expand, project = self.frozen or self.compute_constants()
        planes = expand(x.transpose(0, 1).flatten(1)).view(TOTAL_CHANNELS, batch, -1)
        local, attended = planes.split_with_sizes([LOCAL_CHANNELS, GLOBAL_CHANNELS])
        local = local + self.local(local.view(-1, batch, *size).transpose(0, 1)).flatten(2).transpose(0, 1)
        planes = project(torch.cat([local, self.swin(attended)]).flatten(1))
        return x + planes.view(channels, batch, *size).transpose(0, 1)


class TwoBranches(nn.Module):
    """Two stacks of CBRs with the given kernels, each ending in a TransConv, fused and added to the input."""

    def __init__(
        self, channels: int, kernels: list[list[tuple[int, int]]], architecture: Architecture
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                *(
                    build_cbr(channels if depth else 2, channels, *kernel)
                    for depth, kernel in enumerate(stack)
                ),
                TransConv(channels, architecture, shifted=index == 0),
            )
            for index, stack in enumerate(kernels)
        )
        self.fuse = build_zero_cbr(2 * channels, 2, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = x + self.fuse(torch.cat([branch(x) for branch in self.branches], 1))
        return out


class _Decoder(Decoder):
    def __init__(self, architecture: Architecture) -> None:
        kernels = [[(7, 7), (1, 9), (9, 1)], [(5, 5), (1, 11), (11, 1)]]
        tc_blocks = (TwoBranches(TOTAL_CHANNELS, kernels, architecture) for _ in range(3))
        super().__init__(architecture, nn.Sequential(TransConv(2, architecture, shifted=True), *tc_blocks))
        self.head = build_zero_cbr(2, 2, 9, 9)

    def refine_maps(self, x: Tensor) -> Tensor:
        out: Tensor = self.refine(x + self.head(x))
        return out


def build_tclnet(architecture: Architecture) -> Autoencoder:
    """An untrained TCLNet."""
    features = nn.Sequential(
        TwoBranches(2, [[(9, 9), (1, 11), (11, 1)], [(9, 9)]], architecture),
        TransConv(2, architecture, shifted=True),
    )
    return Autoencoder(Encoder(architecture, features), _Decoder(architecture))
