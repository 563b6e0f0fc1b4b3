"""The distribution of a cell that is not zero: a mixture of circular Gaussians, in integers.

Each part of a value is coded as a bucket, then as a uniform offset in it, so that the alphabet stays small
at any quality.
"""

import numpy as np

from csilink.codecs.context.maps.features import PREDICTOR_BITS, PREDICTOR_COUNT
from csilink.codecs.context.scales import BUCKET_STARTS, LOG_SCALE, find_bucket
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import FloatArray, IntArray
from csilink.integer_nn.fixed_point import (
    FRACTION_BITS,
    ONE,
    compute_negative_exp2_q20,
    compute_softmax_numerators,
)

COMPONENTS = 4
COMPONENT_OUTPUTS = 2 + PREDICTOR_COUNT
"""A base-2 logit, log2 of the deviation, and the weight of each predictor in the mean."""
PREDICTOR_WEIGHT_BITS = 2
"""The network's weights are in quarters, which keeps them well above its rounding."""
LOG_DEVIATION_RANGE = -3, 15
TAIL_STEPS, TAIL_DEVIATIONS, TAIL_BITS = 64, 6, 30
"""The model's table of the Gaussian tail: entries in a deviation, range in deviations, and precision."""

MAX_VALUE = (1 << 15) - 1
_WEIGHT, _SHARPNESS, _MEAN = 0, 1, 2


@compile_kernel
def get_bucket_width(value: int) -> int:
    """Return the number of integers in the bucket of `value`."""
    bucket = abs(find_bucket(value))
    width: int = BUCKET_STARTS[bucket + 1] - BUCKET_STARTS[bucket]
    return width


@compile_kernel
def read_mixture(outputs: IntArray, near_energy: int, predictors: IntArray, mixture: IntArray) -> None:
    """Fill `mixture` [4, component]: weights in Q20, inverse deviations in Q24, and re/im means in Q8."""
    for component in range(COMPONENTS):
        row_values = outputs[component * COMPONENT_OUTPUTS :]
        mixture[_WEIGHT, component] = row_values[0]
        log_deviation = row_values[1] + near_energy * LOG_SCALE // 2
        low, high = LOG_DEVIATION_RANGE
        drop = min(max(log_deviation, low * ONE), high * ONE) - low * ONE
        mixture[_SHARPNESS, component] = (compute_negative_exp2_q20(drop % ONE) << (4 - low)) >> (drop // ONE)
        for part in range(2):
            mean = 0
            for predictor in range(PREDICTOR_COUNT):
                mean += row_values[2 + predictor] * predictors[predictor, part]
            mean >>= FRACTION_BITS + PREDICTOR_WEIGHT_BITS + PREDICTOR_BITS - 8
            mixture[_MEAN + part, component] = min(max(mean, -MAX_VALUE << 8), MAX_VALUE << 8)
    compute_softmax_numerators(mixture[_WEIGHT])


@compile_kernel
def compute_joint_frequency(mixture: IntArray, tails: IntArray, re_bucket: int, im_bucket: int) -> int:
    """Return the probability of a pair of buckets in Q50, before zero is excluded."""
    frequencies = 0
    for component in range(COMPONENTS):
        weight = mixture[_WEIGHT, component] * _compute_mass(mixture, tails, component, 0, re_bucket) >> 22
        frequencies += weight * _compute_mass(mixture, tails, component, 1, im_bucket) >> 8
    return frequencies


@compile_kernel
def compute_nonzero_frequency(mixture: IntArray, tails: IntArray) -> int:
    """Return the sum of `compute_joint_frequency` over all nonzero values."""
    total = 0
    for component in range(COMPONENTS):
        total += mixture[_WEIGHT, component] << TAIL_BITS
    return total - compute_joint_frequency(mixture, tails, 0, 0)


@compile_kernel
def fill_real_frequencies(mixtures: IntArray, tails: IntArray, frequencies: FloatArray) -> None:
    """Fill `frequencies` [cell, bucket], whose middle entry is bucket 0."""
    for cell in range(len(frequencies)):
        mixture, row_values = mixtures[cell], frequencies[cell]
        row_values[:] = 0
        row_values[len(row_values) // 2] = -compute_joint_frequency(mixture, tails, 0, 0)
        for component in range(COMPONENTS):  # The sums are integers up to 2**52, and so exact.
            _add_masses(mixture, tails, component, 0, mixture[_WEIGHT, component], 0, row_values)
        for symbol in range(len(row_values)):
            row_values[symbol] = 1 + np.floor(row_values[symbol] / 256)


@compile_kernel
def fill_imaginary_frequencies(
    mixtures: IntArray, tails: IntArray, re_symbols: IntArray, frequencies: FloatArray
) -> None:
    """As `fill_real_frequencies`, for the imaginary parts given the real ones."""
    middle = frequencies.shape[1] // 2
    for cell in range(len(frequencies)):
        mixture, row_values = mixtures[cell], frequencies[cell]
        row_values[:] = 1
        for component in range(COMPONENTS):
            mass = _compute_mass(mixture, tails, component, 0, re_symbols[cell] - middle)
            _add_masses(
                mixture, tails, component, 1, mixture[_WEIGHT, component] * mass >> 22, 16, row_values
            )
        if re_symbols[cell] == middle:
            row_values[middle] = 0


@compile_kernel
def _add_masses(
    mixture: IntArray,
    tails: IntArray,
    component: int,
    part: int,
    weight: int,
    shift: int,
    frequencies: FloatArray,
) -> None:
    """Add `weight` · `_compute_mass` >> `shift` to each bucket within the tail table's range."""
    middle, sharpness = len(frequencies) // 2, mixture[_SHARPNESS, component]
    for first, sign in (0, 1), (1, -1):
        mean = sign * mixture[_MEAN + part, component]
        inner = _compute_tail(tails, ((BUCKET_STARTS[first] << 8) - 128 - mean) * sharpness)
        for bucket in range(first, middle + 1):
            deviations_q32 = ((BUCKET_STARTS[bucket + 1] << 8) - 128 - mean) * sharpness
            outer = _compute_tail(tails, deviations_q32)
            frequencies[middle + sign * bucket] += weight * (inner - outer) >> shift
            if deviations_q32 >= TAIL_DEVIATIONS << 32:
                break
            inner = outer


@compile_kernel
def _compute_mass(mixture: IntArray, tails: IntArray, component: int, part: int, bucket: int) -> int:
    """Return one component's probability of one bucket, in Q30."""
    mean = mixture[_MEAN + part, component] if bucket >= 0 else -mixture[_MEAN + part, component]
    low, high = (BUCKET_STARTS[abs(bucket)] << 8) - 128, (BUCKET_STARTS[abs(bucket) + 1] << 8) - 128
    sharpness = mixture[_SHARPNESS, component]
    return _compute_tail(tails, (low - mean) * sharpness) - _compute_tail(tails, (high - mean) * sharpness)


@compile_kernel
def _compute_tail(tails: IntArray, deviations_q32: int) -> int:
    """Return the Gaussian Q function, interpolated in its table."""
    index = min(abs(deviations_q32) * TAIL_STEPS >> 16, (TAIL_DEVIATIONS * TAIL_STEPS << 16) - 1)
    entry, fraction = index >> 16, index & 0xFFFF
    tail: int = tails[entry] - ((tails[entry] - tails[entry + 1]) * fraction >> 16)
    return tail if deviations_q32 >= 0 else (1 << TAIL_BITS) - tail
