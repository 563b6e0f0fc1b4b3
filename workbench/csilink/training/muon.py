"""The Muon optimiser (Jordan et al., 2024): momentum, orthogonalised for each weight matrix.

`torch.optim.Muon` accepts only two-dimensional parameters and iterates over them one at a time. This one
accepts convolution kernels too, and orthogonalises all small matrices in one zero-padded batch.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_UPDATE_RMS = 0.4
"""Per unit of learning rate. It is near Adam's, so that both can share a learning rate."""
_MAX_PADDED_SHAPE = 16, 256


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Map the non-zero singular values of `matrices` [matrix, row, column] to about 1; rows ≤ columns."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x  # type: ignore[no-any-return]


class Muon(torch.optim.Optimizer):
    """Treats each parameter as a matrix [output, other axes]. A step never synchronises with the host.

    Each parameter group needs "lr", a scalar tensor, and "weight_decay", which is decoupled as in AdamW.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {})
        self._layouts = [_BatchLayout(group["params"]) for group in self.param_groups]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group, layout in zip(self.param_groups, self._layouts, strict=True):
            parameters = group["params"]
            gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
            for parameter in parameters:
                if not self.state[parameter]:
                    self.state[parameter] = {"momentum": torch.zeros_like(parameter)}
            momenta = [self.state[parameter]["momentum"] for parameter in parameters]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            nesterov = torch._foreach_lerp(momenta, gradients, 1 - _MOMENTUM)
            if group["weight_decay"]:
                torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(parameters, layout.compute_updates(nesterov, group["lr"]))


class _BatchLayout:
    """The indices between the parameters' concatenated storage and batches of equally shaped matrices."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._sizes = [parameter.numel() for parameter in parameters]
        total_size, device = sum(self._sizes), parameters[0].device
        scales = torch.empty(total_size)
        batches: dict[tuple[int, ...], list[Tensor]] = {}
        for parameter, indices in zip(parameters, torch.arange(total_size).split(self._sizes), strict=True):
            matrix = indices.as_strided(parameter.shape, parameter.stride()).flatten(1)
            matrix = matrix.mT if len(matrix) > matrix.shape[1] else matrix
            scales[indices] = _UPDATE_RMS * matrix.shape[1] ** 0.5
            is_small = len(matrix) <= _MAX_PADDED_SHAPE[0] and matrix.shape[1] <= _MAX_PADDED_SHAPE[1]
            row_count, column_count = _MAX_PADDED_SHAPE if is_small else matrix.shape
            padding = 0, column_count - matrix.shape[1], 0, row_count - len(matrix)
            # The index `total_size` selects a zero, and zero padding stays zero in every iteration.
            padded = torch.nn.functional.pad(matrix, padding, value=total_size)
            batches.setdefault(padded.shape, []).append(padded)
        stacks = [torch.stack(matrices) for matrices in batches.values()]
        self._batch_indices = [stack.to(device) for stack in stacks]
        self._inverse_indices = (
            torch.cat([each.flatten() for each in stacks]).argsort()[:total_size].to(device)
        )
        self._scales = scales.to(device)

    def compute_updates(self, directions: Sequence[Tensor], learning_rate: Tensor) -> list[Tensor]:
        """Orthogonalise and scale `directions`, which have the shapes and strides of the parameters."""
        storages = [each.as_strided((each.numel(),), (1,)) for each in directions]
        values = torch.cat([*storages, storages[0].new_zeros(1)])
        results = torch.cat([orthogonalise_matrices(values[each]).flatten() for each in self._batch_indices])
        updates = (results[self._inverse_indices] * (self._scales * learning_rate)).split(self._sizes)
        return [
            update.as_strided(direction.shape, direction.stride())
            for update, direction in zip(updates, directions, strict=True)
        ]
