"""The channel quality indicator: its SNR (Eq. 2 and 3), its side-bit fields, and a network's input."""

import numpy as np

from csilink.codecs.semcsinet.architecture import SUBBAND_SIZE, Architecture, CqiMode
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.csi.cqi import CQI_BITS, CQI_LEVELS, THRESHOLDS_DB

# The two open-ended indices are taken to lie 1 dB beyond their one threshold.
_EDGES_DB = np.r_[THRESHOLDS_DB[0] - 2, THRESHOLDS_DB, THRESHOLDS_DB[-1] + 2]
_AMPLITUDES = 10 ** ((_EDGES_DB[:-1] + _EDGES_DB[1:]) / 40)
_MIN_OFFSET, _MAX_OFFSET, _OFFSET_BITS = -1, 2, 2  # TS 38.214 Table 5.2.2.1-1.


def compute_band_gains_db(response: ComplexArray | FloatArray, mode: CqiMode) -> FloatArray:
    """Return the mean |H|² in dB [report, band] of `response` [report, subcarrier, antenna]."""
    subcarrier_count = response.shape[1]
    if mode == "none":
        return np.empty((len(response), 0))
    starts = np.arange(0, subcarrier_count, SUBBAND_SIZE if mode == "subband" else subcarrier_count)
    powers = np.square(np.abs(response), dtype=np.float64).mean(2)
    means = np.add.reduceat(powers, starts, axis=1) / np.diff(starts, append=subcarrier_count)
    gains_db: FloatArray = 10 * np.log10(np.maximum(means, np.finfo(np.float64).tiny))
    return gains_db


def get_cqi_field_widths(architecture: Architecture) -> list[int]:
    """Return the width in bits of each field of `encode_cqi`."""
    if _is_differential(architecture):
        return [CQI_BITS] + [_OFFSET_BITS] * architecture.cqi_count
    return [CQI_BITS] * architecture.cqi_count


def encode_cqi(cqi: IntArray, architecture: Architecture) -> IntArray:
    """Return the fields [report, field] for `cqi` [report, band]: itself, or a reference and offsets."""
    if not _is_differential(architecture):
        return cqi
    reference = np.rint(cqi.mean(1, keepdims=True)).astype(np.int64)
    return np.hstack([reference, np.clip(cqi - reference, _MIN_OFFSET, _MAX_OFFSET) - _MIN_OFFSET])


def decode_cqi(fields: IntArray, architecture: Architecture) -> IntArray:
    """Return the CQI [report, band] that the BS derives from `fields`."""
    if not _is_differential(architecture):
        return fields
    return np.clip(fields[:, :1] + fields[:, 1:] + _MIN_OFFSET, 0, CQI_LEVELS - 1)


def _is_differential(architecture: Architecture) -> bool:
    return architecture.differential_cqi and architecture.cqi_count > 1


def compute_cqi_features(cqi: IntArray) -> FloatArray:
    """Return [report, band + 16]: each band's relative amplitude, then the fraction of bands at each index.

    Without CQI, every report has the features of index 0.
    """
    if not cqi.shape[1]:
        return np.tile(np.eye(1, CQI_LEVELS), (len(cqi), 1))
    amplitudes = _AMPLITUDES[cqi]
    ripple = amplitudes / amplitudes.mean(1, keepdims=True) - 1
    return np.concatenate([ripple, np.eye(CQI_LEVELS)[cqi].mean(1)], axis=1)
