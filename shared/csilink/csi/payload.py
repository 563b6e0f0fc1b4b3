"""What a UE transmits."""

from dataclasses import dataclass

import numpy as np

from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import CorruptPayloadError

__all__ = ["BitPayload", "Payload", "SymbolPayload"]


@dataclass(frozen=True)
class BitPayload:
    """The first `num_bits` of `data`, most significant bit first."""

    data: bytes
    num_bits: int

    def __post_init__(self) -> None:
        if not 0 <= self.num_bits <= 8 * len(self.data):
            raise CorruptPayloadError(f"{len(self.data)} bytes cannot hold {self.num_bits} bits")


@dataclass(frozen=True, eq=False)
class SymbolPayload:
    """Complex64 `symbols` [channel use] of unit mean energy, and the bits sent error-free beside them."""

    symbols: ComplexArray
    side: BitPayload = BitPayload(b"", 0)

    def __post_init__(self) -> None:
        if self.symbols.ndim != 1 or not np.isfinite(self.symbols).all():
            raise CorruptPayloadError("a payload's symbols must be one row of finite numbers")


type Payload = BitPayload | SymbolPayload


def get_payload_bits(payload: Payload) -> BitPayload:
    """Return the bits that must arrive unchanged: a bit payload itself, or a symbol payload's side bits."""
    return payload.side if isinstance(payload, SymbolPayload) else payload
