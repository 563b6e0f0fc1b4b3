"""The model `etype2`."""

from dataclasses import dataclass
from typing import ClassVar

from csilink.codecs.codebooks.codec import CodebookCodec
from csilink.codecs.codebooks.etype2 import omission, syntax
from csilink.codecs.codebooks.etype2.codebook import Codebook, Pmi
from csilink.codecs.codebooks.etype2.search import search
from csilink.codecs.codebooks.etype2.selection import Dimensions, select_codebook
from csilink.codecs.codebooks.panel import find_panel
from csilink.codecs.config import ReportConfig
from csilink.csi.arrays import ComplexArray
from csilink.entropy.bits import BitReader, Bits


@dataclass(frozen=True)
class Etype2Format:
    """The `ReportFormat` of enhanced Type II."""

    codebook: Codebook
    max_bits: int | None

    def get_payload_bit_range(self) -> tuple[int, int]:
        return omission.compute_payload_bit_range(self.codebook)

    def search_pmi(self, precoders: ComplexArray) -> Pmi:
        if self.max_bits is None:
            return search(self.codebook, precoders)
        return omission.search_within_bits(self.codebook, precoders, self.max_bits)

    def pack_pmi(self, pmi: Pmi) -> Bits:
        return syntax.pack_pmi(self.codebook, pmi, self.max_bits)

    def unpack_pmi(self, reader: BitReader) -> Pmi:
        return syntax.unpack_pmi(self.codebook, reader, self.max_bits)

    def compute_precoders(self, pmi: Pmi) -> ComplexArray:
        return self.codebook.precoders(pmi)


class Etype2Codec(CodebookCodec[Pmi]):
    """The enhanced Type II codebook of Release 16."""

    settings = frozenset({"rank", "subbands", "layout", "param_combination", "max_bits"})
    codebook_type: ClassVar[type[Codebook]] = Codebook

    def get_format(self, config: ReportConfig) -> Etype2Format:
        # Without a Doppler domain, the base class merges the slots of a horizon.
        slots = config.report_shape.slots if self.capabilities.doppler_domain else 1
        rank, subbands, ports = config.precoder_shape
        dimensions = Dimensions(self.codebook_type, find_panel(ports, config.layout), rank, subbands, slots)
        return Etype2Format(
            select_codebook(dimensions, config.param_combination, config.max_bits), config.max_bits
        )

    def _get_payload_bit_range(self, config: ReportConfig) -> tuple[int, int]:
        # The default combination depends on `max_bits`, and 1 bit selects the one with the smallest report.
        smallest = self.get_format(config.model_copy(update={"max_bits": 1})).get_payload_bit_range()[0]
        return smallest, super()._get_payload_bit_range(config)[1]

    def _resolve(self, config: ReportConfig) -> ReportConfig:
        codebook = self.get_format(config).codebook
        defaults = {"layout": codebook.panel.layout, "param_combination": codebook.combination}
        return config.model_copy(update=defaults)
