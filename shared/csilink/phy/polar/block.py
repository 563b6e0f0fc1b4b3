"""Encoding and decoding of one polar code block."""

import numpy as np

from csilink.common.jit import compile_allocating_kernel
from csilink.csi.arrays import IntArray
from csilink.phy.arrays import BitArray, LlrArray
from csilink.phy.polar.construction import INFORMATION, PARITY_CHECK, PARITY_CHECK_PERIOD, PolarCode
from csilink.phy.polar.crc import attach_crc, compute_crc_remainder
from csilink.phy.polar.list_decoder import decode_candidates
from csilink.phy.polar.rate_matching import compute_sent_indices, recover_rate
from csilink.phy.polar.transform import apply_polar_transform


def encode_block(message: BitArray, code: PolarCode) -> BitArray:
    """Return the [E] rate-matched bits of `message` [A]."""
    if len(message) != code.message_bits:
        raise ValueError(f"message has {len(message)} bits; expected {code.message_bits}")
    return _encode_block(message, code.crc_bits, code.roles, code.buffer, code.coded_bits)


def decode_block(llrs: LlrArray, code: PolarCode) -> BitArray | None:
    """Return the likeliest [A] message in the list for `llrs` [E] that passes the CRC, or None."""
    if len(llrs) != code.coded_bits:
        raise ValueError(f"llrs has {len(llrs)} entries; expected {code.coded_bits}")
    block, passed = _decode_block(llrs, code.crc_bits, code.roles, code.buffer, code.shortened)
    return block[: code.message_bits] if passed else None


@compile_allocating_kernel
def _allocate_inputs(block: BitArray, roles: BitArray) -> BitArray:
    """The transform's input u of §5.3.1.2."""
    inputs = np.zeros(len(roles), np.uint8)
    register = np.zeros(PARITY_CHECK_PERIOD, np.uint8)
    bit_index = 0
    for i, role in enumerate(roles):
        if role == INFORMATION:
            inputs[i] = block[bit_index]
            register[i % PARITY_CHECK_PERIOD] ^= block[bit_index]
            bit_index += 1
        elif role == PARITY_CHECK:
            inputs[i] = register[i % PARITY_CHECK_PERIOD]
    return inputs


@compile_allocating_kernel
def _encode_block(
    message: BitArray, crc_bits: int, roles: BitArray, buffer: IntArray, coded_bits: int
) -> BitArray:
    codeword = _allocate_inputs(attach_crc(message, crc_bits), roles)
    apply_polar_transform(codeword)
    return codeword[compute_sent_indices(buffer, coded_bits)]


@compile_allocating_kernel
def _decode_block(
    llrs: LlrArray, crc_bits: int, roles: BitArray, buffer: IntArray, shortened: bool
) -> tuple[BitArray, bool]:
    candidates, ranking = decode_candidates(recover_rate(llrs, buffer, len(roles), shortened), roles)
    apply_polar_transform(candidates)
    blocks = candidates[roles == INFORMATION]
    block = np.empty_like(blocks)
    for lane in ranking:
        for i in range(len(block)):
            block[i] = blocks[i] >> lane & 1
        if compute_crc_remainder(block, crc_bits) == 0:
            return block, True
    return block, False
