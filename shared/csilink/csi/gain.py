"""A report's gain: split from its shape, and coded on a logarithmic scale that spans all of float32."""

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray, IntArray

__all__ = ["GAIN_BITS", "decode_gain", "encode_gain"]

GAIN_BITS = 13
_MIN_OCTAVE = -150  # Below the smallest float32.
_STEPS_PER_OCTAVE = 28  # Steps of 0.22 dB, whose rounding error is at -43 dB; they reach 2**142.


def normalise_reports(csi: ComplexArray) -> tuple[ComplexArray, FloatArray]:
    """Return `csi` [report, rows, ports] at unit Frobenius norm, and the norms [report]. Zeros stay zero."""
    wide = csi.astype(np.complex128)  # Squares of typical gains underflow in single precision.
    norms = np.linalg.norm(wide, axis=(1, 2))
    return (wide / np.where(norms > 0, norms, 1)[:, None, None]).astype(np.complex64), norms


def rescale_reports(csi: ComplexArray, gains: FloatArray) -> ComplexArray:
    """Multiply `csi` [report, rows, ports] by `gains` [report], saturating at the limits of complex64."""
    max_value = np.finfo(np.float32).max
    parts = np.ascontiguousarray(csi, np.complex128).view(np.float64) * gains[:, None, None]
    scaled: ComplexArray = parts.clip(-max_value, max_value).astype(np.float32).view(np.complex64)
    return scaled


def encode_gain(gains: FloatArray) -> IntArray:
    """Quantise linear amplitudes to codes of `GAIN_BITS` bits. Code 0 stands for a gain of exactly zero."""
    octaves = np.log2(np.maximum(gains, 2.0**_MIN_OCTAVE)) - _MIN_OCTAVE
    return np.asarray(np.rint(octaves * _STEPS_PER_OCTAVE).clip(0, 2**GAIN_BITS - 1), np.int64)


def decode_gain(codes: IntArray) -> FloatArray:
    """Return the linear amplitude of each code from `encode_gain`."""
    return np.where(codes > 0, np.exp2(codes / _STEPS_PER_OCTAVE + _MIN_OCTAVE), 0.0)
