"""The Type I single-panel codebook of TS 38.214 §5.2.2.2.1, with subband PMI. The search is exhaustive."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from csilink.codecs.codebooks.codec import CodebookCodec
from csilink.codecs.codebooks.fields import count_field_bits, encode_field, read_field
from csilink.codecs.codebooks.panel import Panel, find_panel
from csilink.codecs.config import ReportConfig
from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import InputError
from csilink.entropy.bits import BitReader, Bits, join

MAX_SUBBANDS = 19

# Table 5.2.2.2.1-4: (k1 / O1, k2 / O2) for each i13 at ranks 3 and 4, by (N1, N2).
_HIGH_RANK_OFFSETS = {
    (2, 1): [(1, 0)],
    (4, 1): [(1, 0), (2, 0), (3, 0)],
    (6, 1): [(1, 0), (2, 0), (3, 0), (4, 0)],
    (2, 2): [(1, 0), (0, 1), (1, 1)],
    (3, 2): [(1, 0), (0, 1), (1, 1), (2, 0)],
}


class Pmi(NamedTuple):
    """The indices of one report.

    Attributes:
        i1: i11, i12 and i13; 0 where the standard has none.
        i2: One for each subband. Where it is omitted, the value that the BS assumes.
    """

    i1: tuple[int, ...]
    i2: tuple[int, ...]


@dataclass(frozen=True)
class Codebook:
    """The precoders of one panel, rank and codebookMode."""

    panel: Panel
    rank: int
    mode: int

    @cached_property
    def codewords(self) -> ComplexArray:
        """Tables 5.2.2.2.1-1 and -5 to -8 as [i11, i12, i13, i2, layer, port]. Each layer has unit norm."""
        upper = self.panel.flatten_antennas(self._build_layer_beams())
        signs = np.array([1, -1] if self.rank == 2 else [1, 1, -1, -1])[: self.rank]
        phases = np.outer([1, 1j, -1, -1j] if self.rank == 1 else [1, 1j], signs)
        lower = upper[..., None, :, :] * phases[..., None]
        codewords = np.concatenate(np.broadcast_arrays(upper[..., None, :, :], lower), axis=-1)
        if self.mode == 2 and self.rank <= 2 and self.panel.ports > 2:
            # i1 names a group of four neighbouring beams, and i2 one of them as well as the phase.
            group = [(0, 0), (1, 0), (0, 1), (1, 1)] if self.panel.n2 > 1 else [(k, 0) for k in range(4)]
            codewords = np.concatenate(
                [np.roll(codewords, (-k1, -k2), (0, 1))[::2, ::2] for k1, k2 in group], axis=3
            )
        return np.ascontiguousarray(codewords / np.sqrt(self.panel.ports), np.complex64)

    def _build_layer_beams(self) -> ComplexArray:
        """The first polarisation in codebook mode 1: [i11, i12, i13, layer, N1, N2]."""
        panel, beams = self.panel, self.panel.beams
        if self.rank > 2 and panel.ports >= 16:
            half = beams[::2, :, : panel.n1 // 2]  # ṽ(l, m)
            pairs = [
                [np.concatenate([half, sign * theta * half], axis=2) for sign in (1, -1)]
                for theta in np.exp(0.25j * np.pi * np.arange(4))
            ]
        else:
            pairs = [
                [beams, np.roll(beams, (-k1 * panel.o1, -k2 * panel.o2), (0, 1))]
                for k1, k2 in self._list_beam_offsets()
            ]
        return np.array(pairs)[:, np.arange(self.rank) % 2].transpose(2, 3, 0, 1, 4, 5)

    def _list_beam_offsets(self) -> list[tuple[int, int]]:
        """From the first beam to the second for each i13, in units of (O1, O2)."""
        n1, n2 = self.panel.n1, self.panel.n2
        if self.rank == 1:
            return [(0, 0)]
        if self.rank > 2:
            return _HIGH_RANK_OFFSETS[n1, n2]
        if n2 == 1:  # Table 5.2.2.2.1-3
            return [(k, 0) for k in range(min(n1, 4))]
        return [(0, 0), (1, 0), (0, 1), (1, 1) if n1 == n2 else (2, 0)]


@dataclass(frozen=True)
class Type1Format:
    """The `ReportFormat` of Type I, with the fields of TS 38.212 Tables 6.3.2.1.2-4 and -5.

    Under `max_bits`, i2 is omitted for the odd subbands and then for the even ones (TS 38.214 §5.2.3). The BS
    then assumes that of the preceding even subband, or else 0, and the search accounts for that.
    """

    codebook: Codebook
    subbands: int
    max_bits: int | None = None

    def __post_init__(self) -> None:
        if self.subbands > MAX_SUBBANDS:
            raise InputError(f"Type I reports at most {MAX_SUBBANDS} subbands, not {self.subbands}")

    @cached_property
    def sent_subbands(self) -> list[int]:
        """The subbands whose i2 fits `max_bits`, in the order of the payload."""
        levels = self._list_omission_levels()
        return next(
            level for level in levels if self.max_bits is None or self._count_bits(level) <= self.max_bits
        )

    def get_payload_bit_range(self) -> tuple[int, int]:
        levels = self._list_omission_levels()
        return self._count_bits(levels[-1]), self._count_bits(levels[0])

    def search_pmi(self, precoders: ComplexArray) -> Pmi:
        """Return the PMI with the highest mean SGCS against `precoders` [layer, subband, port]."""
        codewords = self.codebook.codewords
        by_layer = codewords.reshape(-1, *codewords.shape[4:]).swapaxes(0, 1)
        similarity = (np.abs(by_layer @ precoders.conj().mT) ** 2).sum(0)
        similarity = similarity.reshape(*codewords.shape[:4], self.subbands)
        sent = sorted(self.sent_subbands)
        if not sent:
            similarity = similarity[..., :1, :]
        elif len(sent) < self.subbands:
            similarity = np.add.reduceat(similarity, sent, axis=4)
        totals = similarity.max(axis=3).sum(axis=3)
        i1 = tuple(map(int, np.unravel_index(totals.argmax(), totals.shape)))
        return self._build_pmi(i1, dict(zip(sent, similarity[i1].argmax(0).tolist(), strict=False)))

    def compute_precoders(self, pmi: Pmi) -> ComplexArray:
        return np.asarray(self.codebook.codewords[pmi.i1][list(pmi.i2)].swapaxes(0, 1))

    def pack_pmi(self, pmi: Pmi) -> Bits:
        *i1_counts, i2_count = self.codebook.codewords.shape[:4]
        return join(
            *map(encode_field, pmi.i1, i1_counts, strict=True),
            *(encode_field(pmi.i2[subband], i2_count) for subband in self.sent_subbands),
        )

    def unpack_pmi(self, reader: BitReader) -> Pmi:
        *i1_counts, i2_count = self.codebook.codewords.shape[:4]
        i1 = tuple(read_field(reader, count, "i1") for count in i1_counts)
        return self._build_pmi(
            i1, {subband: read_field(reader, i2_count, "i2") for subband in self.sent_subbands}
        )

    def _build_pmi(self, i1: tuple[int, ...], sent_i2: dict[int, int]) -> Pmi:
        return Pmi(i1, tuple(sent_i2.get(index, sent_i2.get(index - 1, 0)) for index in range(self.subbands)))

    def _list_omission_levels(self) -> list[list[int]]:
        """Return the subbands that each level sends, from the complete report to the smallest."""
        even, odd = (list(range(start, self.subbands, 2)) for start in (0, 1))
        # A single subband's i2 is a wideband field, and with two ports there is no i1 to send alone.
        has_wideband_level = self.subbands > 1 and self.codebook.panel.ports > 2
        return [even + odd, even, []] if has_wideband_level else [even + odd, even]

    def _count_bits(self, subbands: list[int]) -> int:
        *i1_bits, i2_bits = map(count_field_bits, self.codebook.codewords.shape[:4])
        return sum(i1_bits) + len(subbands) * i2_bits


_get_codebook = lru_cache(maxsize=16)(Codebook)  # Each holds up to 1 MB of codewords.


class Type1Codec(CodebookCodec[Pmi]):
    """The Type I single-panel codebook."""

    settings = frozenset({"rank", "subbands", "layout", "codebook_mode", "max_bits"})

    def get_format(self, config: ReportConfig) -> Type1Format:
        rank, subbands, ports = config.precoder_shape
        codebook = _get_codebook(find_panel(ports, config.layout), rank, config.codebook_mode or 1)
        return Type1Format(codebook, subbands, config.max_bits)

    def _resolve(self, config: ReportConfig) -> ReportConfig:
        codebook = self.get_format(config).codebook
        return config.model_copy(update={"layout": codebook.panel.layout, "codebook_mode": codebook.mode})
