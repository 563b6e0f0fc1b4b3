"""The enhanced Type II PMI and its precoders: TS 38.214 §5.2.2.2.5, and §5.2.2.2.10 over several slots."""

from dataclasses import dataclass
from functools import cache, cached_property
from math import ceil, prod
from typing import ClassVar, NamedTuple

import numpy as np

from csilink.codecs.codebooks.combining.tables import ABSENT, AMPLITUDES, PHASES, REFERENCES
from csilink.codecs.codebooks.panel import Panel
from csilink.csi.arrays import ComplexArray, IntArray
from csilink.csi.errors import InputError

__all__ = ["Codebook", "Pmi"]

_CQI_SUBBANDS = 19  # The maximum in a report. More precoders than that imply R = 2.


def compute_dft_basis(size: int) -> ComplexArray:
    """Return exp(j·2π·k·n / `size`) as [k, n]."""
    indices = np.arange(size)
    return np.exp(2j * np.pi * np.outer(indices, indices) / size)


@cache
def _compute_sample_bases(slots: int, subbands: int) -> ComplexArray:
    shifts = [[0, shift] for shift in range(1, slots)] or [[0]]
    return np.array([np.kron(z, compute_dft_basis(subbands)) for z in compute_dft_basis(slots)[shifts]])


class Pmi(NamedTuple):
    """The indices after remapping, so each layer's strongest coefficient is on its first tap, which is 0.

    A tap is a basis vector over frequency. A row is one of the L beams on one polarisation. I is 2·L·τ + row,
    where τ selects one of the Q basis vectors over time; with one slot, I is the row.

    Attributes:
        rotation: i11, as O2·q1 + q2.
        beams: [L]: N1·n2 + n1, ascending.
        window: i15; 0 for up to 19 subbands.
        taps: [layer, M]: n3, ascending.
        dopplers: [layer]: i110, which selects n4 = 0 and i110 + 1; 0 for up to 2 slots.
        strongest: [layer]: I of the strongest coefficient.
        references: [layer]: k1 of the polarisation that does not have the strongest coefficient.
        amplitudes: [layer, M, I]: k2, or `ABSENT`.
        phases: [layer, M, I]: c, and 0 where absent.
    """

    rotation: int
    beams: IntArray
    window: int
    taps: IntArray
    dopplers: IntArray
    strongest: IntArray
    references: IntArray
    amplitudes: IntArray
    phases: IntArray


@dataclass(frozen=True)
class Codebook:
    """One configuration: `subbands` is N3, `combination` a key of `COMBINATIONS`, and `slots` N4.

    Release 16 is the case of one slot. `DopplerCodebook` has Release 18's combinations and slot counts.
    """

    # Table 5.2.2.2.5-1: L, p at ranks 1 and 2, p at ranks 3 and 4, and β.
    COMBINATIONS: ClassVar[dict[int, tuple[int, float, float, float]]] = {
        1: (2, 1 / 4, 1 / 8, 1 / 4),
        2: (2, 1 / 4, 1 / 8, 1 / 2),
        3: (4, 1 / 4, 1 / 8, 1 / 4),
        4: (4, 1 / 4, 1 / 8, 1 / 2),
        5: (4, 1 / 4, 1 / 4, 3 / 4),
        6: (4, 1 / 2, 1 / 4, 1 / 2),
        7: (6, 1 / 4, 0, 1 / 2),
        8: (6, 1 / 4, 0, 3 / 4),
    }
    SLOT_COUNTS: ClassVar[tuple[int, ...]] = (1,)

    panel: Panel
    rank: int
    subbands: int
    combination: int
    slots: int = 1

    def __post_init__(self) -> None:
        name, ports = f"parameter combination {self.combination}", self.panel.ports
        if self.combination not in self.COMBINATIONS:
            raise InputError(
                f"param_combination: this codebook has 1 to {len(self.COMBINATIONS)} (got {self.combination})"
            )
        if self.slots not in self.SLOT_COUNTS:
            raise InputError(
                f"horizon: this codebook's N4 is one of {', '.join(map(str, self.SLOT_COUNTS))} "
                f"(got {self.slots})"
            )
        if ports == 2:
            raise InputError("eType II needs at least 4 ports; use type1 for 2")
        if self.subbands > 2 * _CQI_SUBBANDS:
            raise InputError(f"eType II reports at most {2 * _CQI_SUBBANDS} subbands, not {self.subbands}")
        if ports == 4 and self.beam_count > 2:
            raise InputError(f"TS 38.214 does not allow {name} with 4 ports; use 1 or 2")
        if self.beam_count == 6 and (ports < 32 or self.rank > 2 or self.is_windowed):
            raise InputError(
                f"TS 38.214 allows {name} only with 32 ports, rank 1 or 2, and up to {_CQI_SUBBANDS} subbands"
            )
        if self.total_limit < self.rank:
            raise InputError(
                f"{name} has too few coefficients for rank {self.rank} in {self.subbands} subbands; use 2"
            )

    @property
    def is_windowed(self) -> bool:
        return self.subbands > _CQI_SUBBANDS

    @property
    def beam_count(self) -> int:
        """L"""
        return self.COMBINATIONS[self.combination][0]

    @property
    def tap_count(self) -> int:
        """M"""
        return self._count_taps(self.rank)

    @property
    def doppler_count(self) -> int:
        """Q"""
        return min(self.slots, 2)

    @property
    def layer_limit(self) -> int:
        """K0: the maximum number of coefficients in one layer."""
        beta = self.COMBINATIONS[self.combination][3]
        return ceil(beta * 2 * self.beam_count * self._count_taps(1) * self.doppler_count)

    @property
    def total_limit(self) -> int:
        """The maximum number of coefficients in a report."""
        return min(self.rank, 2) * self.layer_limit

    @property
    def coefficient_shape(self) -> tuple[int, int, int]:
        """Layers, M and the 2·L·Q values of I."""
        return self.rank, self.tap_count, 2 * self.beam_count * self.doppler_count

    @cached_property
    def bitmap_size(self) -> int:
        """The elements of i17, over all layers."""
        return prod(self.coefficient_shape)

    @cached_property
    def coefficient_counts(self) -> range:
        """The valid values of K_NZ, the number of coefficients in a report."""
        return range(self.rank, min(self.total_limit, self.bitmap_size) + 1)

    @cached_property
    def windows(self) -> IntArray:
        """[i15, index]: the taps that a layer may choose from, ascending."""
        if not self.is_windowed:
            return np.arange(self.subbands)[None]
        span = np.arange(2 * self.tap_count)
        initial = -(-span % len(span))  # M_initial: 0, then from 1 - 2M up to -1.
        return np.sort((initial[:, None] + span) % self.subbands)

    @cached_property
    def tap_basis(self) -> ComplexArray:
        """y as [n3, subband]."""
        return compute_dft_basis(self.subbands)

    @property
    def doppler_bases(self) -> ComplexArray:
        """z as [i110, τ, slot]."""
        return _compute_sample_bases(self.slots, 1)

    @property
    def sample_bases(self) -> ComplexArray:
        """The products of z and y, as [i110, N3·τ + n3, N3·slot + subband]."""
        return _compute_sample_bases(self.slots, self.subbands)

    def flatten_slots(self, precoders: ComplexArray) -> ComplexArray:
        """From [(slot,) layer, subband, port] to [layer, N3·slot + subband, port]."""
        by_slot = precoders.reshape(self.slots, self.rank, self.subbands, -1)
        return by_slot.swapaxes(0, 1).reshape(self.rank, self.slots * self.subbands, -1)

    def precoders(self, pmi: Pmi) -> ComplexArray:
        """Table 5.2.2.2.5-5 as [layer, subband, port], or 5.2.2.2.10-2 as [slot, layer, subband, port].

        Each layer has unit norm.
        """
        row_count = 2 * self.beam_count
        rows, strongest = np.arange(row_count), pmi.strongest[:, None] % row_count
        weaker = rows // self.beam_count != strongest // self.beam_count
        references = np.tile(np.where(weaker, REFERENCES[pmi.references, None], 1), self.doppler_count)
        coefficients = (pmi.amplitudes != ABSENT) * AMPLITUDES[pmi.amplitudes] * PHASES[pmi.phases]
        by_doppler = self.tap_basis[pmi.taps].mT @ (references[:, None] * coefficients)
        weights = np.einsum(
            "lqt,lsqr->tlsr",
            self.doppler_bases[pmi.dopplers],
            by_doppler.reshape(self.rank, self.subbands, -1, row_count),
        )
        # The standard divides by zero where a subband's coefficients cancel; use the strongest beam there.
        cancelled = np.linalg.norm(weights, axis=3, keepdims=True) < 1e-9
        weights = np.where(cancelled, rows == strongest[:, None], weights)
        weights /= np.linalg.norm(weights, axis=3, keepdims=True)
        precoders = weights.reshape(-1, self.beam_count) @ self.panel.bases[pmi.rotation, pmi.beams]
        by_slot = precoders.reshape(self.slots, self.rank, self.subbands, -1)
        return np.asarray(by_slot if self.slots > 1 else by_slot[0])

    def _count_taps(self, rank: int) -> int:
        fraction = self.COMBINATIONS[self.combination][1 if rank <= 2 else 2]
        return ceil(fraction * self.subbands / (2 if self.is_windowed else 1))
