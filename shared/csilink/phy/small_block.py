"""The codes of TS 38.212 §5.3.3 for 1 to 11 bits, with maximum-likelihood decoding. They have no CRC."""

from collections import Counter
from functools import cache

import numpy as np

from csilink.phy.arrays import BitArray, LlrArray

MAX_MESSAGE_BITS = 11
MAX_QPSK_ONLY_BITS = 2
"""The standard maps 1 or 2 bits to the corners of any constellation. At unit energy, that is QPSK."""

# Table 5.3.3.3-1: one row for each coded bit i, from M(i, 0) to M(i, 10).
_BASIS_ROWS = """
    11000000001 11100000011 10010010111 10110000101 11110001001 11001011101 10101010111 10011001101
    11011001011 10111010011 10100111011 11100110101 10010101111 11010101011 10001101001 11001111011
    11101110010 10011100100 11011111000 10000110000 10100010001 11010000011 10001001101 11101000111
    11111011110 11000111001 10110100110 11110101110 10101110100 10111111100 11111111111 10000000000
"""
_SHORTEST_CODES = {1: "1", 2: "10 01 11"}  # Tables 5.3.3.1-1 and 5.3.3.2-1: repetition and simplex.


def encode_message(message: BitArray, coded_bits: int) -> BitArray:
    """Return the codeword of `message` [1 to 11], repeated or truncated to `coded_bits` as in §5.4.3."""
    codeword = _build_codewords(len(message))[message @ (1 << np.arange(len(message)))]
    return np.tile(codeword, -(-coded_bits // len(codeword)))[:coded_bits]


def decode_message(llrs: LlrArray, message_bits: int) -> BitArray:
    """Return the [message_bits] bits whose codeword is the likeliest, given `llrs` [coded bit]."""
    codewords = _build_codewords(message_bits)
    period = codewords.shape[1]
    combined = np.pad(llrs, (0, -len(llrs) % period)).reshape(-1, period).sum(0, dtype=np.float64)
    return np.asarray(np.argmin(codewords @ combined) >> np.arange(message_bits) & 1, np.uint8)


def count_protected_bits(message_bits: int, coded_bits: int) -> int:
    """Return `message_bits`, since these codes add neither a CRC nor filler."""
    return message_bits


def can_encode(message_bits: int, coded_bits: int) -> bool:
    """Return whether all messages still have distinct codewords in `coded_bits`."""
    return 0 not in compute_weight_spectrum(message_bits, coded_bits)


def compute_weight_spectrum(message_bits: int, coded_bits: int) -> Counter[int]:
    """Return the number of non-zero messages for each Hamming weight of the rate-matched codeword."""
    repeats, remainder = divmod(coded_bits, _build_codewords(message_bits).shape[1])
    spectrum = Counter[int]()
    for (weight, prefix_weight), count in _count_weight_pairs(message_bits, remainder).items():
        spectrum[repeats * weight + prefix_weight] += count
    return spectrum


@cache
def _count_weight_pairs(message_bits: int, prefix_bits: int) -> Counter[tuple[int, int]]:
    codewords = _build_codewords(message_bits)[1:]
    return Counter(zip(codewords.sum(1).tolist(), codewords[:, :prefix_bits].sum(1).tolist(), strict=True))


@cache
def _build_codewords(message_bits: int) -> BitArray:
    """Return [message, coded bit]. Bit k of a row's index is the message's bit k."""
    rows = _SHORTEST_CODES.get(message_bits, _BASIS_ROWS).split()
    generator = np.array([list(row[:message_bits]) for row in rows]).astype(np.int64)
    messages = np.arange(2**message_bits)[:, None] >> np.arange(message_bits) & 1
    return np.asarray(messages @ generator.T % 2, np.uint8)
