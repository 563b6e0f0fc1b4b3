"""The structure of every built-in lossy network: convolutional maps on both sides of two linear layers."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import cast

import torch
from torch import Tensor, nn

from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.networks.registry import ENTRY_POINT_GROUP, list_networks
from csilink.csi.errors import InputError

NEGATIVE_SLOPE = 0.3
OUTPUT_BOUND = 2.0  # Twice the largest entry of unit-norm CSI, so that the sigmoid never has to saturate.


class _AutoencoderPart(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.size = architecture.taps, architecture.antennas
        self.scale = architecture.bins**0.5  # From unit norm to unit power per entry.
        first, refined = architecture.first_refined_tap, architecture.map_size[0]
        self.split_sizes = [first, refined, architecture.taps - first - refined]

    def apply_to_refined_taps(self, layers: Callable[[Tensor], Tensor], h: Tensor) -> Tensor:
        """`layers` map [batch, re/im, delay, angle] to the same; `h` is [batch, delay, angle, re/im]."""
        before, refined, after = h.split_with_sizes(self.split_sizes, 1)
        return torch.cat([before, layers(refined.permute(0, 3, 1, 2)).permute(0, 2, 3, 1), after], 1)


class Encoder(_AutoencoderPart):
    """Unit-norm CSI [batch, delay, angle, re/im] to latents `z` [batch, Z]."""

    def __init__(self, architecture: Architecture, features: nn.Module) -> None:
        super().__init__(architecture)
        self.features = features
        self.compress = nn.Linear(2 * architecture.bins, architecture.latents)

    def forward(self, h: Tensor) -> Tensor:
        z: Tensor = self.compress(self.apply_to_refined_taps(self.features, h * self.scale).flatten(1))
        return z


class Decoder(_AutoencoderPart):
    """Latents `z_hat` [batch, Z] to CSI [batch, delay, angle, re/im]."""

    def __init__(self, architecture: Architecture, refine: nn.Module) -> None:
        super().__init__(architecture)
        self.expand = nn.Linear(architecture.latents, 2 * architecture.bins)
        self.refine = refine

    def forward(self, z_hat: Tensor) -> Tensor:
        h = self.expand(z_hat).unflatten(1, (*self.size, 2))
        return self.bound_output(self.apply_to_refined_taps(self.refine_maps, h) / self.scale)

    def refine_maps(self, x: Tensor) -> Tensor:
        out: Tensor = self.refine(x)
        return out

    def bound_output(self, x: Tensor) -> Tensor:
        """The papers' sigmoid, centred on zero and scaled to unit slope."""
        return OUTPUT_BOUND * torch.tanh(x / OUTPUT_BOUND)


class Autoencoder(nn.Module):
    """A built-in lossy network."""

    def __init__(self, encoder: Encoder, decoder: Decoder, learning_rate_scale: float = 1.0) -> None:
        """All other layers should start near the identity, so that the two linear ones can start as the KLT.

        `learning_rate_scale` is a factor on the quick preset's learning rate for those other layers.
        """
        super().__init__()
        self.encoder, self.decoder, self.learning_rate_scale = encoder, decoder, learning_rate_scale
        self.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def set_linear_layers(self, analysis: Tensor, synthesis: Tensor) -> None:
        """Make an untrained network approximate the linear codec with these matrices [Z, 2 · Na · Nt]."""
        self.encoder.compress.weight.copy_(analysis)
        self.decoder.expand.weight.copy_(synthesis.mT)
        self.encoder.compress.bias.zero_()
        self.decoder.expand.bias.zero_()


def build_conv_norm(
    input_channels: int, output_channels: int, height: int, width: int, bias: bool = False
) -> nn.Sequential:
    """A size-preserving convolution with a `height` × `width` kernel, then a batch norm."""
    convolution = nn.Conv2d(
        input_channels, output_channels, (height, width), padding=(height // 2, width // 2), bias=bias
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels))


def build_cbr(
    input_channels: int, output_channels: int, height: int, width: int, bias: bool = False
) -> nn.Sequential:
    """Convolution, batch norm and leaky ReLU."""
    return build_conv_norm(input_channels, output_channels, height, width, bias).append(
        nn.LeakyReLU(NEGATIVE_SLOPE)
    )


def build_network(architecture: Architecture) -> Autoencoder:
    """An untrained network. A plugin's needs only an `encoder` and a `decoder`."""
    networks = list_networks()
    if architecture.network not in networks:
        raise InputError(
            f"network '{architecture.network}' is not installed; its package must register it in the "
            f"entry point group {ENTRY_POINT_GROUP}"
        )
    network = resolve_name(networks[architecture.network])(architecture)
    if not all(isinstance(getattr(network, part, None), nn.Module) for part in ("encoder", "decoder")):
        raise InputError(f"the network '{architecture.network}' needs the torch modules encoder and decoder")
    return cast(Autoencoder, network)
