"""The state that a training stage checkpoints in order to resume."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn


@dataclass
class StageState:
    """A module under training, with its optimisers and its history.

    Attributes:
        step: The number of completed steps.
        progress: The elapsed fraction of the stage's steps or time.
        losses: The training losses since the last point of `curve`.
        curve: Step, training loss and validation loss; NaN for a loss that was not computed.
        best_weights: The module's state at the lowest validation loss.
    """

    module: nn.Module
    optimisers: list[torch.optim.Optimizer]
    step: int = 0
    progress: float = 0.0
    losses: list[float] = field(default_factory=list)
    curve: list[list[float]] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def record_validation(self, validation_loss: float) -> None:
        """Append a point to `curve`, and keep the weights if they are the best so far."""
        if validation_loss < min((loss for *_, loss in self.curve if not math.isnan(loss)), default=math.inf):
            self.best_weights = {name: tensor.clone() for name, tensor in self.module.state_dict().items()}
        training_loss = math.fsum(self.losses) / len(self.losses) if self.losses else math.nan
        self.curve.append([self.step, training_loss, validation_loss])
        self.losses = []

    def export_tensors(self) -> dict[str, Tensor]:
        """The whole state, for a safetensors file."""
        tensors = {f"module.{name}": tensor for name, tensor in self.module.state_dict().items()}
        tensors |= {f"best.{name}": tensor for name, tensor in self.best_weights.items()}
        states = {parameter: state for each in self.optimisers for parameter, state in each.state.items()}
        for name, parameter in self.module.named_parameters():
            tensors |= {f"{key}.{name}": value for key, value in states.get(parameter, {}).items()}
        numbers = {"step": self.step, "done": self.progress, "losses": self.losses, "curve": self.curve}
        return tensors | {name: torch.tensor(value, dtype=torch.float64) for name, value in numbers.items()}

    def restore_tensors(self, tensors: dict[str, Tensor]) -> None:
        """Invert `export_tensors`."""
        self.module.load_state_dict(_select_prefix(tensors, "module."))
        names = {parameter: name for name, parameter in self.module.named_parameters()}
        for optimiser in self.optimisers:
            for parameter in (each for group in optimiser.param_groups for each in group["params"]):
                # Both optimisers need their moments to have the strides of the parameter.
                optimiser.state[parameter] = {
                    key: (parameter.new_empty(()) if key == "step" else torch.empty_like(parameter)).copy_(
                        value
                    )
                    for key in ("step", "exp_avg", "exp_avg_sq", "momentum")
                    if (value := tensors.get(f"{key}.{names[parameter]}")) is not None
                }
        self.step, self.progress = int(tensors["step"]), float(tensors["done"])
        self.losses, self.curve = tensors["losses"].tolist(), tensors["curve"].tolist()
        self.best_weights = _select_prefix(tensors, "best.")


def _select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
