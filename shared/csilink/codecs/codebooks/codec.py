"""The codec of any codebook."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.codecs.staged import StagedCodec, unpack_each
from csilink.csi.arrays import ComplexArray
from csilink.csi.payload import BitPayload
from csilink.entropy.bits import BitReader, Bits, from_payload, to_payload


class ReportFormat[Pmi](Protocol):
    """A configured codebook, with its search and its bitstream.

    Precoders are [layer, subband, port], after a slot axis if the codebook describes several slots.
    """

    def get_payload_bit_range(self) -> tuple[int, int]: ...
    def search_pmi(self, precoders: ComplexArray) -> Pmi: ...
    def pack_pmi(self, pmi: Pmi) -> Bits: ...
    def unpack_pmi(self, reader: BitReader) -> Pmi: ...
    def compute_precoders(self, pmi: Pmi) -> ComplexArray: ...


class CodebookCodec[Pmi](StagedCodec[list[Pmi | None]]):
    """A batch is one PMI for each report, or None where the payload is corrupt."""

    @abstractmethod
    def get_format(self, config: ReportConfig) -> ReportFormat[Pmi]:
        """Return the format of `config`, or raise `InputError` if the standard has no such codebook."""

    @property
    def native_config(self) -> ReportConfig:
        return ReportConfig(shape=(13, 32), domain="precoder", layout=(8, 2, 2))

    def _get_payload_bit_range(self, config: ReportConfig) -> tuple[int, int]:
        return self.get_format(config).get_payload_bit_range()

    def analyse(
        self, csi: ComplexArray, config: ReportConfig, clock: StageClock
    ) -> tuple[list[Pmi | None], None]:
        report_format, pmis = self.get_format(config), list[Pmi | None]()
        for precoders in csi:
            clock.check_cancelled()
            pmis.append(report_format.search_pmi(precoders))
        return pmis, None

    def pack(self, batch: list[Pmi | None], config: ReportConfig, clock: StageClock) -> list[BitPayload]:
        report_format = self.get_format(config)
        return [to_payload(report_format.pack_pmi(pmi)) for pmi in batch if pmi is not None]

    def unpack(
        self, payloads: Sequence[BitPayload], config: ReportConfig, clock: StageClock, corrupt: dict[int, str]
    ) -> list[Pmi | None]:
        unpack_pmi = self.get_format(config).unpack_pmi
        return unpack_each(payloads, lambda payload: unpack_pmi(BitReader(from_payload(payload))), corrupt)

    def synthesise(self, batch: list[Pmi | None], config: ReportConfig, clock: StageClock) -> ComplexArray:
        report_format = self.get_format(config)
        precoders = np.zeros((len(batch), *config.slot_axis, *config.precoder_shape), np.complex64)
        for index, pmi in enumerate(batch):
            if pmi is not None:
                precoders[index] = report_format.compute_precoders(pmi)
        return precoders
