"""Bit selection and channel interleaving (TS 38.212 §5.4.1.2 and §5.4.1.3), and their inverse."""

import numpy as np

from csilink.common.jit import compile_allocating_kernel
from csilink.csi.arrays import IntArray
from csilink.phy.arrays import LlrArray

KNOWN_ZERO = 1e25
"""A shortened bit's LLR: far above any received one, and still finite when 1,024 are summed."""


@compile_allocating_kernel
def compute_sent_indices(buffer: IntArray, coded_bits: int) -> IntArray:
    """Return, for each transmitted bit, the index of the polar transform's output that it copies.

    The bits of the circular `buffer` fill a triangle by rows, and leave it by columns.
    """
    side = 0
    while side * (side + 1) // 2 < coded_bits:
        side += 1
    indices = np.empty(coded_bits, np.uint16)
    sent = 0
    for column in range(side):
        selected = column
        for row in range(side - column):
            if selected >= coded_bits:
                break
            # Only a buffer of all N bits wraps around, and N is a power of two.
            indices[sent] = buffer[selected if selected < len(buffer) else selected & (len(buffer) - 1)]
            sent += 1
            selected += side - row
    return indices


@compile_allocating_kernel
def recover_rate(llrs: LlrArray, buffer: IntArray, mother_bits: int, shortened: bool) -> LlrArray:
    """The LLRs of the transform's outputs: repeated bits add up, and punctured ones are unknown."""
    combined = np.full(mother_bits, KNOWN_ZERO if shortened else 0.0, np.float32)
    for index in buffer:
        combined[index] = 0
    for i, index in enumerate(compute_sent_indices(buffer, len(llrs))):
        combined[index] += llrs[i]
    return combined
