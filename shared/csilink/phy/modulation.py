"""QPSK, 16-QAM and 64-QAM of TS 38.211 §5.1, and their soft demapper.

A symbol's even bits choose its real part and its odd bits its imaginary part, so each axis is a PAM.
"""

from functools import cache

import numpy as np

from csilink.common.jit import compile_allocating_kernel, compile_kernel
from csilink.csi.arrays import ComplexArray, FloatArray
from csilink.phy.arrays import BitArray, LlrArray
from csilink.phy.config import Modulation

BITS_PER_SYMBOL: dict[Modulation, int] = {"qpsk": 2, "16qam": 4, "64qam": 6}


@cache
def compute_pam_levels(modulation: Modulation) -> FloatArray:
    """One axis's level for each label, its first bit most significant, at unit symbol energy."""
    levels = np.array([1.0, -1.0])
    while len(levels) ** 2 < 2 ** BITS_PER_SYMBOL[modulation]:
        levels = np.concatenate([len(levels) - levels, levels - len(levels)])
    scaled: FloatArray = levels / np.sqrt(2 * np.mean(levels**2))
    return scaled


def modulate_bits(bits: BitArray, modulation: Modulation) -> ComplexArray:
    """Map `bits`, a whole number of symbols, to complex64 [channel use]."""
    return _map_axes(bits, compute_pam_levels(modulation), BITS_PER_SYMBOL[modulation] // 2).view(
        np.complex64
    )


def demodulate_symbols(
    symbols: ComplexArray, modulation: Modulation, noise_variance: float | FloatArray
) -> LlrArray:
    """Return the exact LLRs [bit] of complex64 `symbols` [channel use].

    `noise_variance` is one value, or one for each channel use.
    """
    if modulation == "qpsk":
        scale = np.float32(8**0.5 / noise_variance)
        return symbols.view(np.float32) * (scale.repeat(2) if scale.ndim else scale)
    levels, variances = compute_pam_levels(modulation), np.array(noise_variance, np.float64, ndmin=1)
    return _demap_axes(symbols.view(np.float32), levels, BITS_PER_SYMBOL[modulation] // 2, variances)


@compile_kernel
def _get_bit_index(axis: int, digit: int, depth: int) -> int:
    """Return the index, among all bits, of the `digit`-th of the `depth` bits of a real axis."""
    return (axis & ~1) * depth + 2 * digit + (axis & 1)


@compile_allocating_kernel
def _map_axes(bits: BitArray, levels: FloatArray, depth: int) -> FloatArray:
    axes = np.empty(len(bits) // (2 * depth) * 2, np.float32)
    for axis in range(len(axes)):
        label = 0
        for digit in range(depth):
            label = label << 1 | bits[_get_bit_index(axis, digit, depth)]
        axes[axis] = levels[label]
    return axes


@compile_allocating_kernel
def _demap_axes(axes: FloatArray, levels: FloatArray, depth: int, variances: FloatArray) -> LlrArray:
    llrs = np.empty(len(axes) * depth, np.float32)
    likelihoods = np.empty(len(levels))
    for axis, received in enumerate(axes):
        nearest, noise_variance = np.inf, variances[min(axis // 2, len(variances) - 1)]
        for level in levels:
            nearest = min(nearest, (received - level) ** 2)
        for label, level in enumerate(levels):
            likelihoods[label] = np.exp((nearest - (received - level) ** 2) / noise_variance)
        for digit in range(depth):
            # The floor keeps an underflow from making the LLR infinite; it saturates near ±690.
            zero = one = 1e-300
            for label, likelihood in enumerate(likelihoods):
                if label >> (depth - 1 - digit) & 1:
                    one += likelihood
                else:
                    zero += likelihood
            llrs[_get_bit_index(axis, digit, depth)] = np.log(zero / one)
    return llrs
