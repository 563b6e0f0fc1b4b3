"""The 4-bit channel quality indicator of TS 38.214 Table 5.2.2.1-2."""

import numpy as np

from csilink.csi.arrays import FloatArray, IntArray

CQI_BITS = 4
CQI_LEVELS = 1 << CQI_BITS
SHANNON_GAP_DB = 3.0

# Indices 1 to 15: code rates × 1024, by bits per symbol.
_CODE_RATES = {2: (78, 120, 193, 308, 449, 602), 4: (378, 490, 616), 6: (466, 567, 666, 772, 873, 948)}
EFFICIENCIES = np.array([bits * rate / 1024 for bits, rates in _CODE_RATES.items() for rate in rates])
"""Bits per symbol and layer of indices 1 to 15."""
THRESHOLDS_DB: FloatArray = 10 * np.log10(2**EFFICIENCIES - 1) + SHANNON_GAP_DB
"""The minimum SNR of indices 1 to 15."""


def select_cqi(snr_db: FloatArray) -> IntArray:
    """Return the highest CQI index, 0 to 15, that each SNR in dB supports."""
    return np.searchsorted(THRESHOLDS_DB, snr_db, side="right")


def compute_efficiency(sinr: FloatArray) -> FloatArray:
    """Return the bits per symbol that each linear SINR supports, up to the 6 of 64QAM.

    Its mean over a codeword's layers and subcarriers is comparable with `EFFICIENCIES`.
    """
    return np.minimum(np.log2(1 + sinr / 10 ** (SHANNON_GAP_DB / 10)), max(_CODE_RATES))


def quantise_efficiency(efficiency: FloatArray) -> IntArray:
    """Return the highest CQI index, 0 to 15, whose bits per symbol do not exceed `efficiency`."""
    return np.searchsorted(EFFICIENCIES, efficiency, side="right")
