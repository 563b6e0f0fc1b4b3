"""GELU and layer norm kernels for a few channels, where torch's dispatch overhead dominates."""

import numpy as np
from numpy import float32

from csilink.common.jit import compile_allocating_kernel
from csilink.csi.arrays import FloatArray

# Abramowitz and Stegun 7.1.28: erfc(x) is this polynomial to the power -16, within 3e-7.
_POLYNOMIAL = 1, 0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638
_HORNER_COEFFICIENTS = (_POLYNOMIAL / np.sqrt(2) ** np.arange(len(_POLYNOMIAL)))[::-1].astype(float32)


@compile_allocating_kernel
def compute_gelu(x: FloatArray) -> FloatArray:
    """The GELU of the flat float32 array `x`."""
    out = np.empty_like(x)
    for i in range(len(x)):
        magnitude, value = abs(x[i]), float32(0)
        for index in range(len(_HORNER_COEFFICIENTS)):
            value = value * magnitude + _HORNER_COEFFICIENTS[index]
        for _ in range(4):
            value *= value
        out[i] = max(x[i], float32(0)) - float32(0.5) * magnitude / value
    return out


@compile_allocating_kernel
def standardise_pixels(x: FloatArray, epsilon: float) -> FloatArray:
    """Give each pixel of float32 `x` [channel, pixel] zero mean and unit variance."""
    channel_count, pixel_count = x.shape
    weight, out = float32(1 / channel_count), np.empty_like(x)
    means, scales = np.zeros(pixel_count, float32), np.full(pixel_count, epsilon, float32)
    for channel in range(channel_count):
        for i in range(pixel_count):
            means[i] += weight * x[channel, i]
    for channel in range(channel_count):
        for i in range(pixel_count):
            out[channel, i] = centred = x[channel, i] - means[i]
            scales[i] += weight * centred * centred
    for i in range(pixel_count):
        scales[i] = float32(1) / np.sqrt(scales[i])
    for channel in range(channel_count):
        for i in range(pixel_count):
            out[channel, i] *= scales[i]
    return out
