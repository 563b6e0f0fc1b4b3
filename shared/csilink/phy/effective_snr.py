"""The AWGN SNR for which the scheduler selects a rate, given the uplink's mean SNR and its fading.

The scheduler knows the distribution of the fading, but not a report's realisation. Each realisation maps to
an exponential effective SNR, −β·ln(mean(exp(−SNR/β))) over the subcarriers, and the rate is selected for a
low quantile of that.
"""

import math
from functools import lru_cache

import numpy as np

from csilink.csi.arrays import FloatArray
from csilink.phy.awgn import compute_noise_variance
from csilink.phy.config import Modulation, UplinkConfig
from csilink.phy.fading import FadingProfile
from csilink.phy.modulation import BITS_PER_SYMBOL

OUTAGE_PROBABILITY = 0.007
"""With the losses above the outage threshold and the quantile's sampling error, this stays under 1%."""
_STEPS_PER_DB = 10
_SAMPLED_SUBCARRIERS = 55  # The first channel uses cover the band evenly.

type EffectiveSnrs = tuple[tuple[Modulation, float], ...]
"""The modulations that the scheduler may select, lowest order first, each with its SNR in dB."""


def compute_effective_snrs(uplink: UplinkConfig, *, has_grant: bool) -> EffectiveSnrs:
    """Return the effective SNRs of an `uplink` that has an `snr_db`.

    With a grant or with fading they are rounded down to 0.1 dB, so that UEs at nearby SNRs share cached
    allocations.
    """
    snr_db = uplink.snr_db if uplink.scheduled_snr_db is None else uplink.scheduled_snr_db
    assert snr_db is not None
    profile = FadingProfile.from_config(uplink)
    modulations = (uplink.modulation,) if uplink.modulation else tuple(BITS_PER_SYMBOL)
    snrs_db = [snr_db + _compute_gain_db(profile, modulation, snr_db) for modulation in modulations]
    if has_grant or profile.model != "awgn":
        snrs_db = [math.floor(value * _STEPS_PER_DB + 1e-6) / _STEPS_PER_DB for value in snrs_db]
    return tuple(zip(modulations, snrs_db, strict=True))


def _compute_gain_db(profile: FadingProfile, modulation: Modulation, snr_db: float) -> float:
    """Return the effective SNR less the mean SNR: the array gain less the fade margin."""
    if profile.model == "awgn":
        return 10 * math.log10(profile.antenna_count)
    lower = math.floor(snr_db)
    lower_gain, upper_gain = (_estimate_outage_gain_db(profile, modulation, lower + step) for step in (0, 1))
    return lower_gain + (snr_db - lower) * (upper_gain - lower_gain)


@lru_cache(maxsize=4096)
def _estimate_outage_gain_db(profile: FadingProfile, modulation: Modulation, snr_db: int) -> float:
    # β is that of the Chernoff bound on confusing adjacent constellation points, so nothing is fitted.
    scale = 2 * (2 ** BITS_PER_SYMBOL[modulation] - 1) / 3 * compute_noise_variance(snr_db)
    gains = _sample_gains(profile)
    minimum = gains.min(1)
    # Subtracting the minimum prevents underflow at high SNR, and expm1 prevents cancellation at low SNR.
    effective = minimum - scale * np.log1p(np.expm1((minimum[:, None] - gains) / scale).mean(1))
    return 10 * math.log10(np.quantile(effective, OUTAGE_PROBABILITY))


@lru_cache(maxsize=8)
def _sample_gains(profile: FadingProfile) -> FloatArray:
    """Return [realisation, subcarrier] from a fixed seed, so that the UE and the BS derive the same rate."""
    # More antennas narrow the distribution, so fewer realisations locate its quantile as precisely in dB.
    rng, batch_size = np.random.default_rng(0), min(4096 // profile.antenna_count, 512)
    batches = (profile.draw_gains(rng, batch_size)[:, :_SAMPLED_SUBCARRIERS].copy() for _ in range(16))
    return np.concatenate(list(batches))
