"""TransNet (Cui, Guo and Song, 2022): two Transformer layers at each end."""

import torch
from torch import Tensor, nn

from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.networks.autoencoder import Autoencoder, Decoder, Encoder

_HEADS, _HIDDEN = 2, 2048
_INPUT_DIVISOR = 16  # The paper's input_channels are small too: at most 0.5.


class _TapTransformer(nn.ModuleList):
    """Each delay tap is a token, as wide as its angles' real and imaginary parts."""

    def __init__(self, architecture: Architecture, is_decoder: bool) -> None:
        layer_type = nn.TransformerDecoderLayer if is_decoder else nn.TransformerEncoderLayer
        width = 2 * architecture.antennas
        super().__init__(layer_type(width, _HEADS, _HIDDEN, dropout=0.0, batch_first=True) for _ in range(2))
        self.is_decoder = is_decoder
        self._initialise_near_identity(width)

    def forward(self, x: Tensor) -> Tensor:
        memory = tokens = x.permute(0, 2, 3, 1).flatten(2) / _INPUT_DIVISOR
        for layer in self:
            tokens = layer(tokens, memory) if self.is_decoder else layer(tokens)
        out: Tensor = tokens.unflatten(2, (-1, 2)).permute(0, 3, 1, 2) * _INPUT_DIVISOR
        return out

    @torch.no_grad()
    def _initialise_near_identity(self, width: int) -> None:
        """Layer norms would erase each tap's amplitude. With a large constant bias they are nearly linear.

        The bias masks the coordinates that it occupies, so it goes in angle bin 0, weak after alignment.
        """
        for name, parameter in self.named_parameters():
            if "out_proj" in name or "linear2" in name:
                parameter.zero_()
        pattern = torch.zeros(width)
        pattern[:2] = torch.tensor([1, -1]) * (width / 2) ** 0.5  # Zero mean and unit variance.
        self[0].get_parameter("self_attn.out_proj.bias").copy_(pattern)
        if self.is_decoder:
            self[-1].get_parameter("norm3.weight")[:2] = 0
        else:
            self[-1].get_parameter("norm2.bias").copy_(-pattern)


class _TransNet(Autoencoder):
    @torch.no_grad()
    def set_linear_layers(self, analysis: Tensor, synthesis: Tensor) -> None:
        """Layer norms remove a token's mean, so angle bin 0, which the decoder drops, is set to cancel it."""
        super().set_linear_layers(analysis, synthesis)
        weights = self.decoder.expand.weight.view(self.decoder.size[0], -1, len(analysis))
        tokens = weights.split_with_sizes(self.decoder.split_sizes)[1]
        tokens[:, :2] = -tokens[:, 2:].sum(1, keepdim=True) / 2


def build_transnet(architecture: Architecture) -> Autoencoder:
    """An untrained TransNet."""
    return _TransNet(
        Encoder(architecture, _TapTransformer(architecture, is_decoder=False)),
        Decoder(architecture, _TapTransformer(architecture, is_decoder=True)),
        learning_rate_scale=0.01,
    )
