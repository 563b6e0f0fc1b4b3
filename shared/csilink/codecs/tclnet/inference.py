"""Converting a trained network for low-latency inference on a CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from csilink.codecs.tclnet.activations import compute_gelu, standardise_pixels
from csilink.codecs.tclnet.convolution import Filter
from csilink.codecs.tclnet.networks.autoencoder import Autoencoder
from csilink.codecs.tclnet.networks.swin import Affine, Constants, Norm, SwinBlock
from csilink.codecs.tclnet.networks.tclnet import TransConv
from csilink.csi.arrays import FloatArray


class _ArrayFunction(nn.Module):
    def __init__(self, function: Callable[[FloatArray], FloatArray]) -> None:
        super().__init__()
        self._function = function

    def forward(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self._function(x.contiguous().numpy()))


def prepare_for_inference(network: nn.Module, device: torch.device) -> None:
    """Move `network` to `device`, and fuse a built-in one on a CPU. A plugin may depend on its layers."""
    network.to(device)
    if device.type == "cpu" and isinstance(network, Autoencoder):
        _freeze_network(network)


def _freeze_network(network: Autoencoder) -> None:
    """Fuse each convolution with its batch norm and ReLU, and replace the other small layers by kernels.

    `network` gives the same results afterwards, up to rounding, but can no longer be trained, moved or saved.
    """
    for module in list(network.modules()):
        if isinstance(module, SwinBlock):
            module.frozen = Constants(*map(_replace_with_kernel, module.compute_constants()))
        elif isinstance(module, TransConv):
            module.frozen = tuple(map(_replace_with_kernel, module.compute_constants()))
        elif isinstance(module, nn.Sequential):
            layers = _fuse_layers(list(module))
            del module[:]
            module.extend(layers)


def _replace_with_kernel(part: Any) -> Any:
    if isinstance(part, Affine):
        pointwise = _build_filter(part.weight[..., None, None], part.bias, 1.0)
        return _ArrayFunction(lambda x: np.ascontiguousarray(pointwise(x[None, :, None])[0, :, 0])).forward
    if isinstance(part, Norm):
        return _ArrayFunction(lambda x: standardise_pixels(x, part.epsilon)).forward
    if isinstance(part, nn.GELU):
        return _ArrayFunction(lambda x: compute_gelu(x.ravel()).reshape(x.shape)).forward
    return part


def _build_filter(weight: Tensor, bias: Tensor | None, negative_slope: float) -> Filter:
    bias = torch.zeros(len(weight)) if bias is None else bias
    return Filter.from_weights(weight.detach().numpy(), bias.detach().numpy(), negative_slope)


def _fuse_layers(layers: list[nn.Module]) -> list[nn.Module]:
    fused = []
    while layers:
        layer = layers.pop(0)
        if isinstance(layer, nn.Conv2d) and _preserves_size(layer):
            if layers and type(norm := layers[0]) is nn.BatchNorm2d:
                layer, layers = fuse_conv_bn_eval(layer, norm), layers[1:]
            negative_slope = 1.0
            if layers and isinstance(relu := layers[0], nn.LeakyReLU):
                negative_slope, layers = relu.negative_slope, layers[1:]
            layer = _ArrayFunction(_build_filter(layer.weight, layer.bias, negative_slope))
        fused.append(layer)
    return fused


def _preserves_size(layer: nn.Conv2d) -> bool:
    is_plain = (layer.stride, layer.dilation, layer.groups, layer.padding_mode) == (
        (1, 1),
        (1, 1),
        1,
        "zeros",
    )
    return is_plain and layer.padding == tuple((size - 1) / 2 for size in layer.kernel_size)
