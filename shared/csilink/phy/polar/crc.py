"""The CRCs of TS 38.212 §5.1."""

import numpy as np

from csilink.common.jit import compile_allocating_kernel, compile_kernel
from csilink.phy.arrays import BitArray

CRC6 = 0b110_0001
CRC11 = 0b1110_0010_0001


@compile_kernel
def compute_crc_remainder(bits: BitArray, crc_bits: int) -> int:
    """bits(D)·D^crc_bits modulo the generator; zero if `bits` end in their own CRC."""
    generator = CRC6 if crc_bits == 6 else CRC11
    register = 0
    for bit in bits:
        feedback = register >> (crc_bits - 1) ^ int(bit)
        register = (register << 1 ^ generator & -feedback) & (1 << crc_bits) - 1
    return register


@compile_allocating_kernel
def attach_crc(message: BitArray, crc_bits: int) -> BitArray:
    """Return `message` followed by its CRC of 6 or 11 bits."""
    block = np.empty(len(message) + crc_bits, np.uint8)
    block[: len(message)] = message
    parity = compute_crc_remainder(message, crc_bits)
    for i in range(crc_bits):
        block[-1 - i] = parity >> i & 1
    return block
