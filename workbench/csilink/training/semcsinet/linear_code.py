"""The best linear code for a Gaussian source on the AWGN channel: KLT, optimal power, MMSE receiver."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from csilink.phy.awgn import compute_noise_variance

_RIDGE = 1e-5


def solve_least_squares(inputs: Tensor, targets: Tensor) -> Tensor:
    """Return the ridge regression [in, out] of `targets` [sample, out] on `inputs` [sample, in]."""
    inputs = inputs.double()
    gram = inputs.mT @ inputs + _RIDGE * len(inputs) * torch.eye(inputs.shape[1], device=inputs.device)
    solution: Tensor = torch.linalg.solve(gram, inputs.mT @ targets.double())
    return solution.float()


@dataclass(frozen=True)
class LinearCode:
    """The fields are the buffers of `KltNetwork`."""

    prediction: Tensor
    axes: Tensor
    deviations: Tensor

    @classmethod
    def fit_to_examples(cls, x: Tensor, q: Tensor) -> Self:
        """Fit to `x` [example, 2·component], given the features `q` [example, feature]."""
        prediction = solve_least_squares(q, x)
        residual = (x - q @ prediction).double()
        variances, axes = torch.linalg.eigh(residual.mT @ residual / len(x))
        return cls(prediction, axes.flip(1).float(), variances.flip(0).clamp_min(1e-8).sqrt().float())

    def allocate_powers(self, channel_uses: int, snr_db: float) -> Tensor:
        """Return the energy of each of the strongest 2·`channel_uses` axes that minimises the squared error.

        It is level·deviation − noise where that is positive (Lee and Petersen's allocation).
        """
        deviations, noise = self.deviations[: 2 * channel_uses], compute_noise_variance(snr_db) / 2
        axis_counts = torch.arange(1, len(deviations) + 1, device=deviations.device)
        levels = (channel_uses + noise * axis_counts) / deviations.cumsum(0)
        level = levels[int((levels * deviations > noise).sum()) - 1]
        return (level * deviations - noise).clamp_min(0)
