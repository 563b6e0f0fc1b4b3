"""The minimum channel uses that carry a message reliably at a given SNR.

In the normal approximation to the finite-blocklength bound, a block decodes when the information that
its coded bits deliver exceeds its K bits by z standard deviations. For an ideal code z is Q⁻¹(BLER).
For the polar code it is a regression on measured thresholds, in `_compute_required_deviations`.
"""

import math
from bisect import bisect_left
from functools import lru_cache

import numpy as np

from csilink.common.jit import compile_allocating_kernel, compile_kernel
from csilink.csi.arrays import FloatArray
from csilink.phy.awgn import compute_noise_variance
from csilink.phy.config import Modulation
from csilink.phy.information import build_binary_channel_table, compute_equivalent_snr
from csilink.phy.modulation import BITS_PER_SYMBOL
from csilink.phy.polar.construction import compute_min_coded_bits, compute_mother_length, get_crc_length
from csilink.phy.polar.segmentation import compute_segmentation
from csilink.phy.small_block import compute_weight_spectrum

TARGET_ERROR_RATE, TARGET_QUANTILE = 0.001, 3.09
"""The target of a header and of a body, and Q⁻¹ of it. The margin to the documented 1% absorbs fit error."""
FITTED_QUANTILE = 2.58
"""Q⁻¹(0.5%), the BLER at which the thresholds were measured."""
MAX_AUTOMATIC_RATE = 0.93
"""About TS 38.214's highest, 948/1024. Above it minimum distance limits the code, and the fit fails."""


@lru_cache(maxsize=4096)
def find_min_small_block_uses(message_bits: int, modulation: Modulation, snr_db: float) -> int:
    """Return the channel uses at which the union bound on a small block code's BLER meets the target."""
    bits_per_symbol = BITS_PER_SYMBOL[modulation]
    # Each differing bit separates two signals by at least the constellation's minimum distance.
    bit_snr = 3 / (2**bits_per_symbol - 1) / compute_noise_variance(snr_db)

    def is_reliable(channel_uses: int) -> bool:
        spectrum = compute_weight_spectrum(message_bits, channel_uses * bits_per_symbol)
        bound = sum(
            count * math.erfc((weight * bit_snr / 2) ** 0.5) / 2 for weight, count in spectrum.items()
        )
        return bound <= TARGET_ERROR_RATE

    # The minimum distance is at least 10 bits in 32, so the last of this range always meets the target.
    return bisect_left(range(32 + math.ceil(64 / bit_snr)), True, key=is_reliable)


@lru_cache(maxsize=16384)
def find_min_polar_uses(message_bits: int, modulation: Modulation, snr_db: float) -> int:
    """Return the channel uses at which the polar code meets the target error rate on AWGN."""
    snr = compute_equivalent_snr(modulation, snr_db)
    return _bisect_channel_uses(message_bits, BITS_PER_SYMBOL[modulation], snr, build_binary_channel_table())


@compile_kernel
def _compute_required_deviations(k: int, e: int, n: int, block_count: int) -> float:
    """z for K bits in E coded bits of a mother code of N, such that all blocks together meet the target.

    The gap to the ideal code grows with the block, and with the fraction of the mother code left unsent.
    Fitted to 323 random codes of 12 to 1,000 bits and all three modulations; the residual is 0.18.
    The fit also credits 16-QAM with 1.2 bits and 64-QAM with 2.4. That fails at the lowest and highest
    rates, so it is left out.
    """
    sent = min(e, n)
    size = (k * (sent - k) / sent) ** (1 / 3)
    fitted = -0.61 + size * (0.83 + 0.27 * (1 - sent / n) + 0.14 * k / sent)
    # With a Gaussian tail, a factor of 2 would divide the target among the blocks. High-rate codes have a
    # heavier one.
    quantile = np.sqrt(TARGET_QUANTILE**2 + 3.5 * np.log(block_count))
    return float(fitted + (0.55 + 0.145 * size) * (quantile - FITTED_QUANTILE))


@compile_allocating_kernel
def _compute_information_moments(e: int, n: int, snr: float, table: FloatArray) -> tuple[float, float]:
    """Mean and standard deviation, in bits. The copies of a repeated bit add their SNRs."""
    mean = variance = 0.0
    for copies, bits in ((e // n, n - e % n), (e // n + 1, e % n)):
        if copies:
            log_snr = np.log(copies * snr)
            mean += bits * (1 - np.interp(log_snr, table[0], table[1]))
            variance += bits * np.interp(log_snr, table[0], table[2])
    return mean, np.sqrt(variance)


@compile_allocating_kernel
def _is_reliable(message_bits: int, uses: int, bits_per_symbol: int, snr: float, table: FloatArray) -> bool:
    block_count, size = compute_segmentation(message_bits, uses * bits_per_symbol)
    k, e = size + get_crc_length(size), uses * bits_per_symbol // block_count
    if compute_min_coded_bits(size) > MAX_AUTOMATIC_RATE * e:
        return False
    n = compute_mother_length(k, e)
    mean, deviation = _compute_information_moments(e, n, snr, table)
    return mean - k >= _compute_required_deviations(k, e, n, block_count) * deviation


@compile_allocating_kernel
def _bisect_channel_uses(message_bits: int, bits_per_symbol: int, snr: float, table: FloatArray) -> int:
    """Bisection. Reliability is not monotonic where the code changes, but the result is always reliable."""
    unreliable_uses, reliable_uses = 0, 1
    while not _is_reliable(message_bits, reliable_uses, bits_per_symbol, snr, table):
        unreliable_uses, reliable_uses = reliable_uses, 2 * reliable_uses
    while reliable_uses - unreliable_uses > 1:
        middle = (unreliable_uses + reliable_uses) // 2
        if _is_reliable(message_bits, middle, bits_per_symbol, snr, table):
            reliable_uses = middle
        else:
            unreliable_uses = middle
    return reliable_uses
