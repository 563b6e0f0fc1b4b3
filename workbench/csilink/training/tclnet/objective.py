"""The lossy network's training objective: distortion under quantiser noise, plus a rate term."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from csilink.codecs.tclnet.networks.autoencoder import Autoencoder

_MIN_SCALE = 0.05  # In quantiser steps. At this scale a latent costs under 0.001 bits.
_MIN_ERROR_RATIO = 1e-6
_RANGE_MARGIN = 1.75  # Latents are heavy-tailed, so other reports exceed the peaks of the calibration set.


class RateModel(nn.Module):
    """A differentiable substitute for the LM: a logistic density whose scale depends on earlier latents.

    It rewards latents whose magnitudes predict each other, which is structure that the LM can learn.
    """

    causal_mask: Tensor

    def __init__(self, latent_count: int) -> None:
        super().__init__()
        self.means = nn.Parameter(torch.zeros(latent_count))
        self.log_scales = nn.Parameter(torch.zeros(latent_count))
        self.log_weights = nn.Parameter(torch.zeros(latent_count, latent_count))
        self.register_buffer("causal_mask", torch.ones(latent_count, latent_count).tril(-1), persistent=False)

    def initialise_scales(self, z: Tensor) -> None:
        """Take half of each scale from its marginal in `z` [report, Z], and half from the earlier latents."""
        self.means.data = z.mean(0)
        magnitudes = (z - self.means.data).abs().mean(0) + _MIN_SCALE
        self.log_scales.data = (magnitudes / math.log(4) / 2).log()
        context_sizes = self.causal_mask.sum(1, keepdim=True).clamp(min=1)
        self.log_weights.data = self.log_scales.data[:, None] - (context_sizes * magnitudes).log()

    def forward(self, z: Tensor) -> Tensor:
        """The bits of each of `z` [report, Z], which is in quantiser steps."""
        magnitudes = (z - self.means).abs()
        context = functional.linear(magnitudes, self.log_weights.exp() * self.causal_mask)
        scales = _MIN_SCALE + self.log_scales.exp() + context
        probabilities = ((0.5 - magnitudes) / scales).sigmoid() - ((-0.5 - magnitudes) / scales).sigmoid()
        return -(probabilities + 1e-9).log2()


class RateDistortionObjective(nn.Module):
    """ln(error ratio) + `rate_weight` · bits per latent, with a learned quantiser step.

    A built-in network learns a step for each latent, which `fold_steps` moves into its linear layers.
    """

    def __init__(self, network: Autoencoder, latent_count: int, bits: int, rate_weight: float) -> None:
        super().__init__()
        self.network, self.rate_model = network, RateModel(latent_count)
        self.log_steps = nn.Parameter(torch.zeros(latent_count if isinstance(network, Autoencoder) else 1))
        self._half_range, self._rate_weight = 2 ** (bits - 1), rate_weight

    @torch.no_grad()
    def initialise_steps(self, h: Tensor, limit: float | None) -> None:
        """Start from the quantiser range `limit`, or else from the best steps for the windows `h`."""
        z = self.eval().network.encoder(h)
        if limit is None:
            # At high resolution the loss is least when quantisation adds λ / ln 4 of the error ratio.
            error_ratio = _compute_error_ratio(h, self.network.decoder(z))
            noise_power = self._rate_weight / math.log(4) * error_ratio.clamp(max=1) * z.square().mean()
            peaks = _RANGE_MARGIN * (z.abs().amax(0) if len(self.log_steps) > 1 else z.abs().max())
            self.log_steps.copy_((12 * noise_power).sqrt().maximum(peaks / self._half_range).log())
        else:
            self.log_steps.fill_(math.log(limit / self._half_range))
        self.rate_model.initialise_scales(z / self.log_steps.exp())

    def forward(self, h: Tensor, noise: Tensor) -> Tensor:
        """The loss of `h` [report, Na, Nt, 2]. In evaluation, rounding replaces `noise` [report, Z]."""
        z, steps = self.network.encoder(h), self.log_steps.exp()
        if not self._rate_weight:
            return _compute_error_ratio(h, self.network.decoder(z))
        levels = (z / steps).clamp(-self._half_range, self._half_range - 1)
        levels = levels + noise if self.training else levels.round()
        error_ratio = _compute_error_ratio(h, self.network.decoder(levels * steps))
        bits: Tensor = self.rate_model(levels)
        return error_ratio.log() + self._rate_weight * bits.mean()

    @torch.no_grad()
    def fold_steps(self) -> float:
        """Rescale the network's latents to one common step, and return the quantiser range."""
        log_step = self.log_steps.median()
        if isinstance(self.network, Autoencoder):
            gains = (log_step - self.log_steps).exp()
            self.network.encoder.compress.weight.mul_(gains[:, None])
            self.network.encoder.compress.bias.mul_(gains)
            self.network.decoder.expand.weight.div_(gains)
        return float(self._half_range * log_step.exp())


def _compute_error_ratio(h: Tensor, h_hat: Tensor) -> Tensor:
    """The mean squared error per report, for `h` at unit norm."""
    return (h_hat - h).square().sum() / len(h) + _MIN_ERROR_RATIO
