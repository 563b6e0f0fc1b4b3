"""The uplink's noise in training: the PHY's statistics, sampled on the device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from csilink.phy.awgn import compute_noise_variance
from csilink.phy.config import ChannelModel, UplinkConfig
from csilink.phy.fading import draw_combined_gains

_REALISATION_COUNT = 4096


class NoiseSampler:
    """A fixed pool of SNRs and fading realisations, to which each batch adds new Gaussian noise.

    Args:
        channel_uses: The symbols of one report.
        snr_range_db: The lowest and the highest mean SNR.
        uplinks: Channel models, with one BS antenna. Each entry gets an equal part of the pool.
    """

    def __init__(
        self,
        channel_uses: int,
        snr_range_db: tuple[float, float],
        uplinks: Sequence[ChannelModel],
        device: torch.device,
    ) -> None:
        rng, (min_snr_db, max_snr_db) = np.random.default_rng(0), snr_range_db
        configs = [UplinkConfig(snr_db=min_snr_db, uplink=name) for name in uplinks]
        gains = np.concatenate([draw_combined_gains(config, rng, _REALISATION_COUNT) for config in configs])
        gains = gains[:, np.arange(channel_uses) % gains.shape[1]]
        # Low SNRs are sampled more often, because their gradients are noisier. High ones have more weight,
        # because their errors are smaller.
        offsets_db = (max_snr_db - min_snr_db) * rng.random(len(gains)) ** 1.5
        variances = np.array([compute_noise_variance(min_snr_db + offset_db) for offset_db in offsets_db])
        deviations = np.sqrt(variances[:, None] / gains / 2).repeat(2, axis=1)
        self._deviations = torch.tensor(deviations, dtype=torch.float32, device=device)
        self._weights = torch.tensor(10 ** (offsets_db / 100), dtype=torch.float32, device=device)

    def sample_noise(self, report_count: int) -> tuple[Tensor, Tensor]:
        """Return noise [report, 2·channel use] after equalisation, and each report's weight in the loss."""
        indices = torch.randint(len(self._weights), (report_count,), device=self._weights.device)
        deviations = self._deviations[indices]
        return deviations * torch.randn_like(deviations), self._weights[indices]
