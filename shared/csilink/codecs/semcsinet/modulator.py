"""From an encoder's real outputs to channel symbols: joint coding-modulation (JCM), or analog."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from csilink.codecs.semcsinet.architecture import Modulation

_TEMPERATURE = 1.5
_LEVEL_COUNTS = {"qam4": 2, "qam16": 4, "qam64": 8}
_SHARPNESS = 2.0  # Lower values add sampling noise; higher ones leave few outputs with a gradient.
_SCALES = {2: 2.0, 4: 2.85, 8: 4.85}  # Minimise the quantisation error of Gaussian outputs at a step of 2.


def normalise_energy(parts: Tensor) -> Tensor:
    """Scale each report of `parts` [report, 2·channel use], I and Q interleaved, to a mean energy of 1."""
    return functional.normalize(parts, dim=1) * math.sqrt(parts.shape[1] / 2)


class Jcm(nn.Module):
    """Samples each I and Q level from its logits in training, and takes the argmax in inference."""

    levels: Tensor

    def __init__(self, level_count: int) -> None:
        super().__init__()
        self.register_buffer("levels", torch.arange(1.0 - level_count, level_count, 2), persistent=False)

    def forward(self, outputs: Tensor) -> Tensor:
        # Logits that fall with the distance from one output keep the levels in order. Free logits would
        # have to learn that order, and could not start from a linear code.
        targets = normalise_energy(outputs) * _SCALES[len(self.levels)]
        logits = -_SHARPNESS * (targets - self.levels[:, None, None]).square()  # [level, ...]
        if not self.training:
            return normalise_energy(self.levels[logits.argmax(0)])
        # Hard Gumbel-softmax: the drawn level goes forward, and the soft mean takes the gradient.
        perturbed = logits - torch.rand_like(logits).clamp_min(1e-20).log().neg().log()
        soft = ((perturbed / _TEMPERATURE).softmax(0) * self.levels[:, None, None]).sum(0)
        return normalise_energy(self.levels[perturbed.max(0).indices] + soft - soft.detach())


class Analog(nn.Module):
    """Sends the outputs unquantised."""

    def forward(self, outputs: Tensor) -> Tensor:
        return normalise_energy(outputs)


def make_modulator(modulation: Modulation) -> nn.Module:
    """Return a module from real outputs [report, 2·channel use] to symbols of that shape and unit energy."""
    return Analog() if modulation == "analog" else Jcm(_LEVEL_COUNTS[modulation])
