"""An integer arithmetic coder that runs inside kernels.

Each symbol of a path list depends on the one before it, and may have millions of levels. The range coder of
`csilink.entropy` would need a Python call and an explicit frequency table for each.
"""

from typing import NamedTuple

import numpy as np

from csilink.common.jit import compile_kernel
from csilink.csi.arrays import IntArray
from csilink.entropy.bits import Bits

REGISTER_COUNT = 4
_LOW, _RANGE, _LENGTH, _OFFSET = range(REGISTER_COUNT)
_PRECISION = 48
_TOP = 1 << _PRECISION
_MAX_SYMBOL_BITS = 36


class ArithmeticCoder(NamedTuple):
    """One end of a stream.

    Attributes:
        is_decoder: Whether it reads `digits` instead of writing them.
        registers: int64: the interval's start and width, the bits shifted out, and the decoder's code value
            relative to the start.
        digits: uint8, one entry per bit. A decoder reads zeros beyond the end. An encoder leaves carries in
            its digits, so it never changes an earlier one, and restoring `registers` undoes symbols.
    """

    is_decoder: bool
    registers: IntArray
    digits: IntArray


def create_encoder(max_symbols: int) -> ArithmeticCoder:
    """Return an encoder of an empty stream."""
    digits = np.empty(_MAX_SYMBOL_BITS * max_symbols + _PRECISION, np.uint8)
    return ArithmeticCoder(False, np.array([0, _TOP, 0, 0], np.int64), digits)


def copy_encoder(encoder: ArithmeticCoder) -> ArithmeticCoder:
    """Return an independent encoder with the same stream so far."""
    digits, length = np.empty_like(encoder.digits), encoder.registers[_LENGTH]
    digits[:length] = encoder.digits[:length]
    return ArithmeticCoder(False, encoder.registers.copy(), digits)


def create_decoder(bits: IntArray) -> ArithmeticCoder:
    """Return a decoder at the start of uint8 `bits`."""
    code_value = int.from_bytes(np.packbits(bits[:_PRECISION]).tobytes().ljust(_PRECISION // 8, b"\0"))
    return ArithmeticCoder(True, np.array([0, _TOP, 0, code_value], np.int64), bits)


def export_stream(encoder: ArithmeticCoder) -> Bits:
    """Return the terminated stream. The encoder must not be used afterwards."""
    size = terminate_stream(encoder)
    _propagate_carries(encoder.digits[:size])
    return Bits(int.from_bytes(np.packbits(encoder.digits[:size]).tobytes()) >> -size % 8, size)


@compile_kernel
def peek_frequency(coder: ArithmeticCoder, total: int) -> int:
    """Return a cumulative frequency within the next symbol's interval. It may exceed `total` for the last."""
    frequency: int = coder.registers[_OFFSET] // (coder.registers[_RANGE] // total)
    return frequency


@compile_kernel
def code_interval(coder: ArithmeticCoder, start: int, end: int, total: int) -> None:
    """Narrow the interval to the cumulative frequencies [`start`, `end`) of `total` < 2**36."""
    registers, digits = coder.registers, coder.digits
    unit, length = registers[_RANGE] // total, registers[_LENGTH]
    low, offset = registers[_LOW] + unit * start, registers[_OFFSET] - unit * start
    # The last symbol takes the division's remainder, so that every code value decodes.
    width = (registers[_RANGE] if end == total else unit * end) - unit * start
    while width <= _TOP // 2:
        if coder.is_decoder:
            offset = 2 * offset + (
                digits[length + _PRECISION] & 1 if length + _PRECISION < len(digits) else 0
            )
        else:
            digits[length] = low >> (_PRECISION - 1)
        low, width, length = 2 * low % _TOP, 2 * width, length + 1
    registers[_LOW], registers[_RANGE], registers[_LENGTH], registers[_OFFSET] = low, width, length, offset


@compile_kernel
def count_bits_q4(coder: ArithmeticCoder) -> int:
    """Return the information coded so far, in sixteenths of a bit."""
    bits_q4: int = 16 * coder.registers[_LENGTH] + ((_TOP - coder.registers[_RANGE]) >> (_PRECISION - 5))
    return bits_q4


@compile_kernel
def terminate_stream(coder: ArithmeticCoder) -> int:
    """Return the length of the shortest stream that decodes alike whatever follows it.

    An encoder writes the last digits, and may go on coding. A decoder returns -1 unless its bits start with
    that stream.
    """
    low, width, length = coder.registers[_LOW], coder.registers[_RANGE], coder.registers[_LENGTH]
    free_bits = _PRECISION - 1
    while (-(-low >> free_bits) + 1) << free_bits > low + width:
        free_bits -= 1
    last_bits, end = -(-low >> free_bits), length + _PRECISION - free_bits
    if coder.is_decoder:
        is_complete = end <= len(coder.digits) and (low + coder.registers[_OFFSET]) >> free_bits == last_bits
        return int(end) if is_complete else -1
    for index in range(end - 1, length, -1):
        coder.digits[index], last_bits = last_bits & 1, last_bits >> 1
    coder.digits[length] = last_bits
    return int(end)


@compile_kernel
def _propagate_carries(digits: IntArray) -> None:
    carry = 0
    for index in range(len(digits) - 1, -1, -1):
        carry += int(digits[index])
        digits[index], carry = carry & 1, carry >> 1
