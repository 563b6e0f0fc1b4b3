"""The mean and variance of one coded bit's information density, in bits."""

import math
from functools import cache, lru_cache

import numpy as np

from csilink.csi.arrays import FloatArray
from csilink.phy.awgn import MIN_SNR_DB, compute_noise_variance
from csilink.phy.config import Modulation
from csilink.phy.modulation import BITS_PER_SYMBOL, compute_pam_levels, demodulate_symbols

# Unit Gaussian noise on a grid, with its weights.
_NOISE = np.linspace(-8, 8, 129)
_WEIGHTS = np.exp(-(_NOISE**2) / 2) / np.exp(-(_NOISE**2) / 2).sum()


def _compute_equivocation(llrs: FloatArray) -> FloatArray:
    """−log2 of the probability that `llrs`, positive when right, give to the bit that was sent."""
    bits: FloatArray = np.logaddexp(0, -llrs, dtype=np.float64) / np.log(2)
    return bits


@cache
def build_binary_channel_table() -> FloatArray:
    """Rows ln(SNR), equivocation and its variance, for ±1 in real noise of variance 1 / SNR."""
    log_snr = np.linspace(np.log(1e-5), np.log(50), 512)
    snr = np.exp(log_snr)[:, None]
    equivocation = _compute_equivocation(2 * snr + 2 * np.sqrt(snr) * _NOISE)
    mean = equivocation @ _WEIGHTS
    return np.stack([log_snr, mean, (equivocation - mean[:, None]) ** 2 @ _WEIGHTS])


@lru_cache(maxsize=4096)
def compute_equivalent_snr(modulation: Modulation, snr_db: float) -> float:
    """The SNR of the binary channel with the mutual information of the average bit of a symbol.

    For QPSK that is Es/N0 itself.
    """
    if snr_db < MIN_SNR_DB:  # A fade margin can lead below the table's range, where the relation is linear.
        return compute_equivalent_snr(modulation, MIN_SNR_DB) / compute_noise_variance(snr_db - MIN_SNR_DB)
    levels, signs = _list_distinct_levels(modulation)
    variance = compute_noise_variance(snr_db)
    received = (_NOISE[:, None] * math.sqrt(variance / 2) + levels).astype(np.float32).view(np.complex64)
    llrs = demodulate_symbols(received.ravel(), modulation, variance).reshape(len(_NOISE), -1)
    equivocation = _WEIGHTS @ _compute_equivocation(llrs * signs).sum(1) / len(signs)
    log_snr, table, _ = build_binary_channel_table()
    return float(np.exp(np.interp(-equivocation, -table, log_snr)))


@cache
def _list_distinct_levels(modulation: Modulation) -> tuple[FloatArray, FloatArray]:
    """Return the levels that represent an axis, and the signs of their bits when taken in pairs as symbols.

    By symmetry the positive levels suffice. QPSK keeps both of its levels, to fill one symbol.
    """
    levels, depth = compute_pam_levels(modulation), BITS_PER_SYMBOL[modulation] // 2
    labels = np.arange(max(len(levels) // 2, 2))
    bits = labels.reshape(-1, 1, 2) >> np.arange(depth)[::-1, None] & 1
    return levels[labels], 1.0 - 2 * bits.ravel()
