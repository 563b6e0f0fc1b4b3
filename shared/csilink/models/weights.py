"""Moving a torch module's weights to and from a model's tensors, in half precision."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn


def export_weights(section: str, module: nn.Module) -> dict[str, NDArray[Any]]:
    """Return the state of a CPU `module` as tensors under `section.`."""
    return {
        f"{section}.{name}": (tensor.half() if tensor.is_floating_point() else tensor).numpy()
        for name, tensor in module.state_dict().items()
    }


def load_weights(module: nn.Module, section: dict[str, NDArray[Any]]) -> None:
    """Fill `module` from the tensors of its `section`, and freeze it for inference."""
    module.load_state_dict({name: torch.tensor(array) for name, array in section.items()})
    module.eval().requires_grad_(False)
