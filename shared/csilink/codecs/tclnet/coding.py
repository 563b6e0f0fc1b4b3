"""The interface of the coders that map a report's symbols to bits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from csilink.codecs.base import noting_corruption
from csilink.codecs.clock import StageClock
from csilink.codecs.config import Selection
from csilink.csi.arrays import IntArray
from csilink.entropy.bits import BitReader, Bits


@dataclass(frozen=True)
class EntropyCodingConfig:
    """The resolved `c`, `selection` and `quantiser_bits` of a `ReportConfig`."""

    c: float
    selection: Selection
    bits: int


class SymbolCoder(ABC):
    """Writes and reads the part of a payload that follows the gain and the shift."""

    @abstractmethod
    def compute_max_bits(self, coding: EntropyCodingConfig) -> int:
        """An upper bound on the size of a part."""

    @abstractmethod
    def encode_symbols(self, symbols: IntArray, coding: EntropyCodingConfig, clock: StageClock) -> Bits:
        """The part for one report's `symbols` [Z]."""

    @abstractmethod
    def decode_parts(
        self, parts: Sequence[Bits], coding: EntropyCodingConfig, clock: StageClock
    ) -> tuple[IntArray, dict[int, str]]:
        """Return symbols [report, Z], and the reason for each corrupt part by its index."""


class SequentialSymbolCoder(SymbolCoder):
    """A coder that decodes one report at a time."""

    def __init__(self, latent_count: int) -> None:
        self.latent_count = latent_count

    @abstractmethod
    def decode_part(self, reader: BitReader, coding: EntropyCodingConfig, clock: StageClock) -> IntArray:
        """One report's symbols [Z]. Raises `CorruptPayloadError`."""

    def decode_parts(
        self, parts: Sequence[Bits], coding: EntropyCodingConfig, clock: StageClock
    ) -> tuple[IntArray, dict[int, str]]:
        symbols = np.zeros((len(parts), self.latent_count), np.int32)
        corrupt: dict[int, str] = {}
        for index, part in enumerate(parts):
            with noting_corruption(corrupt, index):
                symbols[index] = self.decode_part(BitReader(part), coding, clock)
        return symbols, corrupt
