"""The floating-point form of the context codec's networks, and its conversion to and from integer tensors."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from csilink.csi.arrays import IntArray
from csilink.integer_nn.dense import quantise_layer
from csilink.integer_nn.fixed_point import INT8_PEAK, ONE
from csilink.models.store import select_section


class Mlp(nn.ModuleList):
    """A ReLU network with layers of `sizes`, whose inputs are in Q12."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        layers[-1].weight.data *= 0.1
        super().__init__(layers)

    def forward(self, features_q12: Tensor) -> Tensor:
        x = features_q12 / ONE
        for index, layer in enumerate(self):
            x = layer(x.relu() if index else x)
        return x

    def export_tensors(self, name: str) -> dict[str, IntArray]:
        """Return the integer tensors, under the prefix `name`."""
        state = {key: tensor.numpy() for key, tensor in self.state_dict().items()}
        return {
            f"{name}.{index}.{part}": tensor
            for index in range(len(self))
            for part, tensor in quantise_layer(state[f"{index}.weight"], state[f"{index}.bias"]).items()
        }

    def import_tensors(self, tensors: dict[str, IntArray], name: str) -> None:
        """Invert `export_tensors`, apart from its rounding."""
        for index, layer in enumerate(self):
            stored = select_section(tensors, f"{name}.{index}")
            weight = stored["weight"] * (stored["multiplier"][:, None] * (INT8_PEAK / 2**32))
            layer.load_state_dict(
                {"weight": torch.tensor(weight), "bias": torch.tensor(stored["bias"] / ONE)}
            )
