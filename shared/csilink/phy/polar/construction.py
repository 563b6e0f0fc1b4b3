"""Which polar code TS 38.212 uses for A message bits in E coded bits."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from csilink.common.jit import compile_kernel
from csilink.csi.arrays import IntArray
from csilink.phy.arrays import BitArray
from csilink.phy.polar.reliability import read_reliability_order

FROZEN, INFORMATION, PARITY_CHECK = range(3)
PARITY_CHECK_PERIOD = 5
"""§5.3.1.2's cyclic register: a parity-check bit sums the information bits a multiple of 5 before it."""

MIN_MESSAGE_BITS = 12
MAX_MESSAGE_BITS = 1012
MAX_MOTHER_BITS = 1024

_SUB_BLOCK_ORDER = np.array(  # Table 5.4.1.1-1
    [
        [0, 1, 2, 4, 3, 5, 6, 7, 8, 16, 9, 17, 10, 18, 11, 19],
        [12, 20, 13, 21, 14, 22, 15, 23, 24, 25, 26, 28, 27, 29, 30, 31],
    ]
)


class PolarCode(NamedTuple):
    """The parameters of one code block."""

    message_bits: int
    """A."""
    crc_bits: int
    coded_bits: int
    """E."""
    roles: BitArray
    """[N]: FROZEN, INFORMATION or PARITY_CHECK for each input of the polar transform."""
    buffer: IntArray
    """[min(E, N)]: the outputs of the transform that are sent, in order, and over again if E > N."""
    shortened: bool
    """Whether the outputs that are not sent are known to be zero, and not punctured."""


@compile_kernel
def get_crc_length(message_bits: int) -> int:
    """Return L of §6.3.1.2.1."""
    return 6 if message_bits < 20 else 11


@compile_kernel
def count_parity_check_bits(message_bits: int) -> int:
    """n_PC of §6.3.1.3.1."""
    return 3 if message_bits < 20 else 0


@compile_kernel
def compute_min_coded_bits(message_bits: int) -> int:
    """§5.3.1 requires K + n_PC ≤ E."""
    return message_bits + get_crc_length(message_bits) + count_parity_check_bits(message_bits)


@compile_kernel
def compute_mother_length(k: int, e: int) -> int:
    """N of §5.3.1, for K bits (CRC included) in E coded bits."""
    n = 32
    while n < MAX_MOTHER_BITS and n < 8 * k and n < e:
        if 8 * e <= 9 * n and 16 * k < 9 * e:
            break  # a little repetition beats puncturing nearly half of the next size
        n *= 2
    return n


@cache
def _build_sub_block_pattern(n: int) -> IntArray:
    """J of §5.4.1.1."""
    pattern: IntArray = np.arange(n).reshape(32, -1)[_SUB_BLOCK_ORDER].ravel()
    return pattern


def _select_parity_check_indices(chosen: IntArray, k: int, e: int) -> IntArray:
    """Q_PC of §5.3.1.2, out of the K + 3 indices `chosen`, most reliable first."""
    indices = chosen[k:].copy()
    if e - k + 3 > 192:
        # Row i of the transform has weight 2^popcount(i); argmin takes the most reliable of minimum weight.
        indices[0] = chosen[np.argmin(np.bitwise_count(chosen[:k]))]
    return indices


@lru_cache(maxsize=4096)
def build_polar_code(message_bits: int, coded_bits: int) -> PolarCode:
    """Return the code for A = `message_bits` and E = `coded_bits`, or raise `ValueError`."""
    input_count = compute_min_coded_bits(message_bits)
    if not MIN_MESSAGE_BITS <= message_bits <= MAX_MESSAGE_BITS or coded_bits < input_count:
        raise ValueError(f"no polar code has message_bits = {message_bits} and coded_bits = {coded_bits}")
    crc_bits = get_crc_length(message_bits)
    k, e = message_bits + crc_bits, coded_bits
    n = compute_mother_length(k, e)
    pattern = _build_sub_block_pattern(n)

    # §5.4.1.1 freezes the inputs that bit selection (§5.4.1.2) makes useless.
    shortened = e < n and 16 * k > 7 * e
    buffer = pattern[:e] if shortened else pattern[-e:]
    usable = np.zeros(n, np.bool_)
    usable[buffer] = True
    if e < n and not shortened:
        usable[: (3 * n // 4 - e // 2) if 4 * e >= 3 * n else (9 * n // 16 - e // 4)] = False

    ranking = read_reliability_order(n)
    chosen = ranking[usable[ranking]][:input_count]
    roles = np.full(n, FROZEN, np.uint8)
    roles[chosen] = INFORMATION
    if count_parity_check_bits(message_bits):
        roles[_select_parity_check_indices(chosen, k, e)] = PARITY_CHECK
    return PolarCode(message_bits, crc_bits, coded_bits, roles, buffer, shortened)
