"""The Karhunen-Loève transform: two linear layers and nothing else, which training sets in closed form."""

from torch import Tensor, nn

from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.networks.autoencoder import Autoencoder, Decoder, Encoder


class _LinearDecoder(Decoder):
    def bound_output(self, x: Tensor) -> Tensor:
        return x


def build_klt(architecture: Architecture) -> Autoencoder:
    """Two linear layers with random weights."""
    return Autoencoder(Encoder(architecture, nn.Identity()), _LinearDecoder(architecture, nn.Identity()))
