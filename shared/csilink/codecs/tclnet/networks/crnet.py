"""CRNet (Lu, Wang and Song, 2020): branches of several resolutions at both ends."""

from torch import nn

from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.networks.autoencoder import (
    NEGATIVE_SLOPE,
    Autoencoder,
    Decoder,
    Encoder,
    build_cbr,
    build_conv_norm,
)
from csilink.codecs.tclnet.networks.layers import ParallelBranches, Residual, initialise_near_identity


def build_wide_branch(channels: int, kernel_size: int) -> nn.Sequential:
    """A 3×3 convolution, then a separable one of `kernel_size` × `kernel_size`."""
    return nn.Sequential(
        build_cbr(2, channels, 3, 3),
        build_cbr(channels, channels, 1, kernel_size),
        build_conv_norm(channels, channels, kernel_size, 1),
    )


def fuse_branches(branches: list[nn.Module], channels: int) -> nn.Sequential:
    """`branches` with `channels` outputs in total, concatenated and projected to two channels."""
    return nn.Sequential(
        ParallelBranches(branches), nn.LeakyReLU(NEGATIVE_SLOPE), build_conv_norm(channels, 2, 1, 1)
    )


def build_cr_decoder(architecture: Architecture, kernel_size: int) -> Decoder:
    """Two CRBlocks, whose wide branches have the given `kernel_size`."""

    def build_cr_block() -> nn.Sequential:
        narrow = nn.Sequential(build_cbr(2, 7, 1, 5), build_conv_norm(7, 7, 5, 1))
        return nn.Sequential(
            Residual(fuse_branches([build_wide_branch(7, kernel_size), narrow], 14)),
            nn.LeakyReLU(NEGATIVE_SLOPE),
        )

    return Decoder(architecture, nn.Sequential(build_cbr(2, 2, 5, 5), build_cr_block(), build_cr_block()))


def build_crnet(architecture: Architecture) -> Autoencoder:
    """An untrained CRNet."""
    features = fuse_branches([build_wide_branch(2, 9), build_conv_norm(2, 2, 3, 3)], 4).append(
        nn.LeakyReLU(NEGATIVE_SLOPE)
    )
    return initialise_near_identity(
        Encoder(architecture, features), build_cr_decoder(architecture, kernel_size=9)
    )
