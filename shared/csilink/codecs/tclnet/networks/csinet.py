"""CsiNet (Wen, Shih and Jin, 2018) and CsiNet+ (Guo, Wen, Jin and Li, 2020)."""

from torch import Tensor, nn

from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.networks.autoencoder import (
    NEGATIVE_SLOPE,
    Autoencoder,
    Decoder,
    Encoder,
    build_cbr,
    build_conv_norm,
)
from csilink.codecs.tclnet.networks.layers import Residual, initialise_near_identity


class _DelayNorm(nn.BatchNorm2d):
    """Statistics for each delay tap and not each channel, as CsiNet's published parameter count implies."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


def build_csinet(architecture: Architecture) -> Autoencoder:
    """An untrained CsiNet."""

    def build_layer(input_channels: int, output_channels: int) -> nn.Sequential:
        return nn.Sequential(
            nn.Conv2d(input_channels, output_channels, 3, padding=1), _DelayNorm(architecture.map_size[0])
        )

    def build_refine_net() -> nn.Sequential:
        relu = nn.LeakyReLU(NEGATIVE_SLOPE)
        return nn.Sequential(
            Residual(build_layer(2, 8), relu, build_layer(8, 16), relu, build_layer(16, 2)), relu
        )

    return initialise_near_identity(
        Encoder(architecture, build_layer(2, 2).append(nn.LeakyReLU(NEGATIVE_SLOPE))),
        Decoder(
            architecture, nn.Sequential(build_refine_net(), build_refine_net(), nn.Conv2d(2, 2, 3, padding=1))
        ),
    )


def build_csinet_plus(architecture: Architecture) -> Autoencoder:
    """Wider kernels, a first estimate before the RefineNets, five of those, and no convolution after them."""

    def build_refine_net() -> Residual:
        return Residual(
            build_cbr(2, 8, 7, 7, True),
            build_cbr(8, 16, 5, 5, True),
            build_conv_norm(16, 2, 3, 3, True),
            nn.Tanh(),
        )

    return initialise_near_identity(
        Encoder(architecture, nn.Sequential(build_cbr(2, 2, 7, 7, True), build_cbr(2, 2, 7, 7, True))),
        Decoder(
            architecture,
            nn.Sequential(build_conv_norm(2, 2, 7, 7, True), *(build_refine_net() for _ in range(5))),
        ),
    )
