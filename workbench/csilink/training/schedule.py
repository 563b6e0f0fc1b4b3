"""The length, the optimisers and the learning rates of one training stage."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from csilink.training.muon import Muon

_WARM_UP_FRACTION = 0.04  # TCLNet's 20 epochs of 500.
_FINAL_COSINE_FRACTION = 0.025  # TCLNet's 5e-5 of 2e-3.
_LINEAR_DECAY_FRACTION = 0.9


@dataclass(frozen=True)
class Schedule:
    """How `Trainer.fit` optimises a module.

    Attributes:
        steps: The maximum step count, or None to stop at the time limit alone.
        learning_rate: The peak learning rate.
        learning_rate_scales: Factors on it, by parameter name prefix. The first match applies.
        weight_decay: Decoupled weight decay, for parameters with two or more axes.
        bfloat16: Multiply in bfloat16 where the device has instructions for it. Only wide layers gain.
        until: The fraction of the training's time limit that has elapsed when this stage ends.
        betas: Adam's decay rates.
        decay: "cosine" falls to 2.5% of the peak, and "linear" to zero over the last 90% of the stage. Both
            warm up over the first 4%.
        muon_prefixes: Muon optimises the parameters with two or more axes whose names start with one of
            these; ("",) selects all. AdamW optimises the others.
        max_gradient_norm: The gradient is clipped to this norm; None disables clipping.
        validation_batch_count: The number of batches in each validation.
    """

    steps: int | None
    learning_rate: float
    learning_rate_scales: Mapping[str, float] = field(default_factory=dict)
    weight_decay: float = 0.0
    bfloat16: bool = False
    until: float = 1.0
    betas: tuple[float, float] = 0.9, 0.98
    decay: Literal["cosine", "linear", "constant"] = "cosine"
    muon_prefixes: tuple[str, ...] = ()
    max_gradient_norm: float | None = 1.0
    validation_batch_count: int = 16

    def compute_learning_rate(self, progress: float) -> float:
        """The learning rate when the fraction `progress` of the stage has elapsed."""
        if self.decay == "constant":
            return self.learning_rate
        warm_up = min(1.0, (progress + 1 / (self.steps or 10_000)) / _WARM_UP_FRACTION)
        if self.decay == "linear":
            return self.learning_rate * warm_up * min(1.0, (1 - progress) / _LINEAR_DECAY_FRACTION)
        cosine = (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * warm_up * (_FINAL_COSINE_FRACTION + (1 - _FINAL_COSINE_FRACTION) * cosine)

    def create_optimisers(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        """Each parameter group has its factor under "scale", and a tensor on the device under "lr"."""
        parameters: dict[tuple[bool, float, float], list[Tensor]] = {}
        for name, parameter in module.named_parameters():
            scales = (scale for prefix, scale in self.learning_rate_scales.items() if name.startswith(prefix))
            is_matrix = parameter.ndim > 1
            key = (
                is_matrix and name.startswith(self.muon_prefixes),
                next(scales, 1.0),
                is_matrix * self.weight_decay,
            )
            parameters.setdefault(key, []).append(parameter)
        device = next(module.parameters()).device
        groups: dict[bool, list[dict[str, Any]]] = {}
        for (uses_muon, scale, weight_decay), members in parameters.items():
            learning_rate = torch.zeros((), device=device)
            group = {"params": members, "scale": scale, "weight_decay": weight_decay, "lr": learning_rate}
            groups.setdefault(uses_muon, []).append(group)
        return [
            Muon(members)
            if uses_muon
            else torch.optim.AdamW(members, betas=self.betas, fused=True, capturable=device.type == "cuda")
            for uses_muon, members in groups.items()
        ]


def scale_steps(steps: int | None, fraction: float) -> int | None:
    """A `fraction` of `steps`, and at least 1. None stays None."""
    return None if steps is None else max(1, round(fraction * steps))
