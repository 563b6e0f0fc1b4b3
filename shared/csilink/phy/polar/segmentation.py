"""A message of any size as equal code blocks (TS 38.212 §5.2.1, §6.3.1.2.1 and §6.3.1.5)."""

import numpy as np

from csilink.common.jit import compile_kernel
from csilink.phy.arrays import BitArray, LlrArray
from csilink.phy.polar.block import decode_block, encode_block
from csilink.phy.polar.construction import (
    MAX_MESSAGE_BITS,
    MAX_MOTHER_BITS,
    MIN_MESSAGE_BITS,
    build_polar_code,
    compute_min_coded_bits,
    get_crc_length,
)

MAX_STANDARD_BITS = 1706


@compile_kernel
def compute_segmentation(message_bits: int, coded_bits: int) -> tuple[int, int]:
    """Return the number of code blocks, and the message bits of each, filler included."""
    if message_bits <= MAX_STANDARD_BITS:
        is_segmented = message_bits > MAX_MESSAGE_BITS or (message_bits >= 360 and coded_bits >= 1088)
        block_count = 2 if is_segmented else 1
    else:
        # Beyond the standard. Repetition has no coding gain, so segment until no block needs it, but keep
        # blocks between the standard's segmentation threshold of 360 bits and its largest segment.
        unrepeated = min(-(-coded_bits // MAX_MOTHER_BITS), message_bits // 360)
        block_count = max(unrepeated, -(-message_bits // (MAX_STANDARD_BITS // 2)))
    return block_count, max(-(-message_bits // block_count), MIN_MESSAGE_BITS)


def count_protected_bits(message_bits: int, coded_bits: int) -> int:
    """Return the total of message, filler and CRC bits."""
    block_count, block_bits = compute_segmentation(message_bits, coded_bits)
    return block_count * (block_bits + get_crc_length(block_bits))


def can_encode(message_bits: int, coded_bits: int) -> bool:
    """Return whether each block has at least as many coded bits as information and parity-check bits."""
    block_count, block_bits = compute_segmentation(message_bits, coded_bits)
    return coded_bits // block_count >= compute_min_coded_bits(block_bits)


def encode_message(message: BitArray, coded_bits: int) -> BitArray:
    """Return `coded_bits` bits. Zero filler precedes `message`, and zeros fill any remainder at the end."""
    block_count, block_bits = compute_segmentation(len(message), coded_bits)
    code = build_polar_code(block_bits, coded_bits // block_count)
    if block_bits == len(message):  # The usual case: one block and no filler, so nothing to copy.
        return encode_block(message, code)
    filled = np.zeros(block_count * block_bits, np.uint8)
    filled[len(filled) - len(message) :] = message
    coded = np.zeros(coded_bits, np.uint8)
    for r in range(block_count):
        block = encode_block(filled[r * block_bits : (r + 1) * block_bits], code)
        coded[r * len(block) : (r + 1) * len(block)] = block
    return coded


def decode_message(llrs: LlrArray, message_bits: int) -> BitArray | None:
    """Return [message_bits] bits, or None if a block fails its CRC or the filler is not zero."""
    block_count, block_bits = compute_segmentation(message_bits, len(llrs))
    code = build_polar_code(block_bits, len(llrs) // block_count)
    if block_bits == message_bits:
        return decode_block(llrs, code)
    filled = np.empty(block_count * block_bits, np.uint8)
    for r in range(block_count):
        block = decode_block(llrs[r * code.coded_bits : (r + 1) * code.coded_bits], code)
        if block is None:
            return None
        filled[r * block_bits : (r + 1) * block_bits] = block
    filler_bits = len(filled) - message_bits
    return None if filled[:filler_bits].any() else filled[filler_bits:]
