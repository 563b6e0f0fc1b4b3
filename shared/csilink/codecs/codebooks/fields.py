"""The fixed-width fields of TS 38.212: ⌈log2 n⌉ bits for one of n values."""

import numpy as np

from csilink.csi.arrays import IntArray
from csilink.csi.errors import CorruptPayloadError
from csilink.entropy.bits import BitReader, Bits
from csilink.entropy.subsets import decode_subset, encode_subset


def count_field_bits(value_count: int) -> int:
    """Return the width of a field that has `value_count` values."""
    return (value_count - 1).bit_length()


def encode_field(value: int, value_count: int) -> Bits:
    """Return the field for `value` in range(`value_count`)."""
    return Bits(int(value), count_field_bits(value_count))


def read_field(reader: BitReader, value_count: int, name: str) -> int:
    """Invert `encode_field`, or raise a `CorruptPayloadError` that names the field."""
    value = reader.take(count_field_bits(value_count)).value
    if value >= value_count:
        raise CorruptPayloadError(f"the payload's {name} is out of range: {value} > {value_count - 1}")
    return value


def encode_combination(members: IntArray, universe: int) -> Bits:
    """Return the standard's combinatorial number, which counts from the end of range(`universe`)."""
    return encode_subset((universe - 1 - members).tolist(), universe)


def read_combination(reader: BitReader, universe: int, size: int) -> IntArray:
    """Invert `encode_combination`: return [size] members, ascending."""
    return universe - 1 - np.array(decode_subset(reader, universe, size)[::-1], np.int64)
