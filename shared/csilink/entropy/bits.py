"""Strings of bits that need not fill whole bytes."""

from typing import NamedTuple

from csilink.csi.errors import CorruptPayloadError
from csilink.csi.payload import BitPayload

__all__ = ["BitReader", "Bits", "from_payload", "join", "to_payload"]


class Bits(NamedTuple):
    """The `size` binary digits of `value`, most significant first."""

    value: int
    size: int


def join(*fields: Bits) -> Bits:
    """Concatenate `fields`, the first in the most significant position."""
    value = size = 0
    for field in fields:
        value, size = value << field.size | field.value, size + field.size
    return Bits(value, size)


def to_payload(bits: Bits) -> BitPayload:
    """Return `bits` as a payload, zero-padded to whole bytes."""
    padding = -bits.size % 8
    return BitPayload((bits.value << padding).to_bytes((bits.size + padding) // 8), bits.size)


def from_payload(payload: BitPayload) -> Bits:
    """Return the first `num_bits` of `payload`."""
    data = payload.data[: -(-payload.num_bits // 8)]
    return Bits(int.from_bytes(data) >> (-payload.num_bits % 8), payload.num_bits)


class BitReader:
    """Reads fields from the start of `bits`. The attribute `rest` holds what is unread."""

    def __init__(self, bits: Bits) -> None:
        self.rest = bits

    def take(self, size: int) -> Bits:
        """Consume and return the next `size` bits, or raise `CorruptPayloadError`."""
        remaining = self.rest.size - size
        if remaining < 0:
            raise CorruptPayloadError(
                f"the payload is truncated: expected {size} more bits, found {self.rest.size}"
            )
        taken = Bits(self.rest.value >> remaining, size)
        self.rest = Bits(self.rest.value & ((1 << remaining) - 1), remaining)
        return taken
