"""Arithmetic on int32 vectors with 12 fraction bits (Q12), which saturate at ±2**23.

Numba widens every integer operation to 64 bits; the casts to int32 let LLVM narrow it again.
"""

import numpy as np
from numpy import int8, int32, int64

from csilink.common.jit import compile_kernel
from csilink.csi.arrays import IntArray
from csilink.integer_nn.multiply_add import compute_sum_offset

FRACTION_BITS = 12
ONE = 1 << FRACTION_BITS
MAX_Q12 = 1 << 23
INT8_PEAK = 127
FREQUENCY_BITS = 20
"""`compute_softmax_numerators` gives the most likely entry a frequency of 2**20."""


@compile_kernel
def saturate_q12(value: int) -> np.int32:
    """Clamp `value` to ±`MAX_Q12`."""
    return int32(min(max(value, -MAX_Q12), MAX_Q12))


@compile_kernel
def add_in_place(total: IntArray, term: IntArray) -> None:
    """Add `term` to `total`, with saturation."""
    for i in range(len(total)):
        total[i] = saturate_q12(int32(total[i] + term[i]))  # type: ignore[arg-type]


@compile_kernel
def apply_relu(x: IntArray) -> None:
    """Set the negative entries of `x` to zero, in place."""
    for i in range(len(x)):
        x[i] = max(x[i], int32(0))


@compile_kernel
def quantise_int8(x: IntArray, out: IntArray) -> tuple[int, int]:
    """Scale `x` so that its peak magnitude becomes 127. Returns that peak and the sum offset of `out`."""
    peak = int32(1)
    for i in range(len(x)):
        peak = max(peak, int32(abs(x[i])))
    # With the peak truncated to 12 bits, each product stays below 2**30 and so within 32-bit lanes.
    shift = 0
    while peak >> shift >= 1 << 12:
        shift += 1
    factor = int32((INT8_PEAK << 22) // ((peak >> shift) + (shift > 0)))
    total = int32(0)
    for i in range(len(x)):
        level = int32(int32(int32(x[i] >> int32(shift)) * factor) + int32(1 << 21)) >> 22
        out[i] = int8(level)
        total = int32(total + compute_sum_offset(level))
    return int64(peak), int64(total)  # type: ignore[return-value]


@compile_kernel
def compute_isqrt(value: int) -> int:
    """The floor of the square root of `value` < 2**62, digit by digit."""
    root = 0
    for bit in range(30, -1, -1):
        candidate = root | 1 << bit
        root = candidate if candidate * candidate <= value else root
    return root


@compile_kernel
def compute_normalised_peak(x: IntArray, peak: int) -> int:
    """What `peak` becomes when `x` is divided by its RMS. After `quantise_int8`, that is all of RMSNorm."""
    energy = 0
    for i in range(len(x)):
        energy += int64(x[i]) * int64(x[i])  # type: ignore[assignment]
    # The 17 is the float model's epsilon of 1e-6, in Q24.
    return (peak << FRACTION_BITS) // compute_isqrt(energy // len(x) + 17)


@compile_kernel
def compute_negative_exp2_q20(exponent: int) -> int:
    """2**-`exponent` in Q20, for Q12 `exponent` >= 0, by a cubic that is accurate to 1.2e-4."""
    fraction = int32(exponent & (ONE - 1))
    value = int32(60_418 - (int32(fraction * 10_254) >> FRACTION_BITS))
    value = int32(181_237 - (int32(fraction * value) >> FRACTION_BITS))
    value = int32((1 << 18) - (int32(fraction * value) >> FRACTION_BITS))
    integer_part = min(int32(exponent >> FRACTION_BITS), int32(31))
    return int32(int32(value << (FREQUENCY_BITS - 18)) >> integer_part)  # type: ignore[return-value]


@compile_kernel
def compute_softmax_numerators(logits: IntArray) -> int:
    """Turn base-2 Q12 `logits` into softmax's numerators, in place, and return their sum."""
    max_logit = int32(-MAX_Q12)
    for i in range(len(logits)):
        max_logit = max(max_logit, logits[i])
    total = 0
    for i in range(len(logits)):
        frequencies = compute_negative_exp2_q20(int32(max_logit - logits[i]))  # type: ignore[arg-type]
        logits[i] = frequencies
        total += frequencies
    return total


@compile_kernel
def compute_log2_q12(value: int) -> int:
    """The base-2 logarithm of 1 <= `value` < 2**32, bit by bit through repeated squaring."""
    result = 0
    while value >> result > 1:
        result += 1
    mantissa = (value << 30) >> result
    for _ in range(FRACTION_BITS):
        mantissa = mantissa * mantissa >> 30
        carry = mantissa >> 31
        result, mantissa = 2 * result + carry, mantissa >> carry
    return result
