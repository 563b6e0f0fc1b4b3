"""A precoder's bit budget, in Q12 and identical at both ends.

Under `max_bits` the remaining bits are a network feature, so the model expects the map to end with them. Each
ring is first charged as all zero. The map ends before the first ring whose zeros would not fit.
"""

from csilink.codecs.context.maps.mixture import (
    compute_joint_frequency,
    compute_nonzero_frequency,
    get_bucket_width,
)
from csilink.codecs.context.maps.state import REMAINING_BITS, CoefficientState, MapGeometry
from csilink.codecs.context.scales import find_bucket
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import FloatArray, IntArray
from csilink.integer_nn.fixed_point import ONE, compute_log2_q12


@compile_kernel
def compute_cost_q12(frequencies: int, total: int) -> int:
    """Return the bits of a symbol of probability `frequencies` / `total`, rounded up."""
    return _compute_wide_log2(total) - _compute_wide_log2(frequencies) + 1


@compile_kernel
def deduct_zero_cost(geometry: MapGeometry, state: CoefficientState, flag_frequencies: FloatArray) -> bool:
    """Charge a ring as all zero. Returns whether it fits the budget."""
    if geometry.budget:
        cost = 0
        for cell in range(len(flag_frequencies)):
            zero, other = int(flag_frequencies[cell, 0]), int(flag_frequencies[cell, 1])
            cost += compute_cost_q12(zero, zero + other)
        if cost > state.counters[REMAINING_BITS]:
            return False
        state.counters[REMAINING_BITS] -= cost
    return True


@compile_kernel
def compute_nonzero_cost(
    tails: IntArray, flag_frequencies: FloatArray, mixture: IntArray, value: IntArray
) -> int:
    """Return how many more bits, in Q12, a cell's `value` [re/im] costs than zero."""
    re, im = value[0], value[1]
    frequencies = 1 + compute_joint_frequency(mixture, tails, find_bucket(re), find_bucket(im))
    return (
        compute_cost_q12(int(flag_frequencies[1]), int(flag_frequencies[0]))
        + compute_cost_q12(frequencies, 1 + compute_nonzero_frequency(mixture, tails))
        + compute_cost_q12(1, get_bucket_width(re) * get_bucket_width(im))
    )


@compile_kernel
def _compute_wide_log2(value: int) -> int:
    dropped = 0
    while value >> dropped >= 1 << 32:
        dropped += 8
    return compute_log2_q12(value >> dropped) + dropped * ONE
