"""The UE's choices for a channel's map: the level, the ring count and the Lagrange multiplier."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.codecs.context.maps.beams import Grid, get_peak_cell
from csilink.codecs.context.maps.header import (
    ZERO_HEADER,
    ChannelHeader,
    code_header,
    list_ring_counts,
    split_gain,
)
from csilink.codecs.context.maps.quantise import quantise_map
from csilink.codecs.context.maps.ring_model import (
    NO_DISTRIBUTIONS,
    CachedDistributions,
    compute_refined_cells,
)
from csilink.codecs.context.maps.state import CoefficientState, copy_cells, create_state
from csilink.codecs.context.maps.tables import ChannelTables
from csilink.codecs.context.rate import (
    LAGRANGE_MULTIPLIER,
    LEVELS_PER_DB,
    RateGoal,
    compute_scale_q4,
    estimate_level,
    list_levels,
)
from csilink.csi.arrays import ComplexArray
from csilink.csi.payload import BitPayload
from csilink.entropy.range_coder import StreamEncoder

_MIN_ISOLATED_MAGNITUDE = 1.3  # In steps. A smaller cell among zeros does not justify another ring.
_MULTIPLIER_ROUNDS = 4
_MAX_LEVEL_ROUNDS = 8


@dataclass(frozen=True)
class QuantisedReport:
    """The integers that a map's payload carries. `pack` and `unpack` preserve them on any CPU."""

    header: ChannelHeader
    state: CoefficientState
    cached: CachedDistributions = NO_DISTRIBUTIONS
    packed: BitPayload | None = None
    """The payload, if it was packed to check `max_bits`."""


def make_zero_report(shape: tuple[int, int]) -> QuantisedReport:
    """Return the report of an all-zero channel of `shape`."""
    return QuantisedReport(ZERO_HEADER, create_state(ZERO_HEADER.make_geometry(shape)))


class MapQuantiser:
    """Quantises `cells`, the unit-norm map on `grid` of a channel whose norm is `norm`."""

    def __init__(
        self, tables: ChannelTables, cells: ComplexArray, grid: Grid, norm: float, clock: StageClock
    ) -> None:
        self.tables, self.cells, self._grid, self._norm, self._clock = tables, cells, grid, norm, clock
        self._magnitudes = np.abs(cells)

    def make_header(self, level: int, lagrange_multiplier: float = LAGRANGE_MULTIPLIER) -> ChannelHeader:
        """Return the header at `level`, whose minimum ring count covers the significant cells."""
        peak_row, peak_column = get_peak_cell(len(self.cells), self._grid.layout)
        threshold = (
            _MIN_ISOLATED_MAGNITUDE
            * math.sqrt(lagrange_multiplier / LAGRANGE_MULTIPLIER)
            * 16
            / compute_scale_q4(level)
        )
        rows, columns = np.nonzero(self._magnitudes > threshold)
        radius = (np.abs(rows - peak_row) + np.abs(columns - peak_column)).max(initial=0)
        rings = next(rings for rings in list_ring_counts(self.cells.shape) if rings > radius)
        return ChannelHeader(*split_gain(self._norm, level), level, self._grid, rings)

    def quantise_report(
        self,
        header: ChannelHeader,
        lagrange_multiplier: float = LAGRANGE_MULTIPLIER,
        max_bits: float = math.inf,
    ) -> tuple[QuantisedReport, float]:
        """Return the report and the ideal length of its map. Beyond `max_bits` both are incomplete."""
        geometry = header.make_geometry(self.cells.shape)
        in_steps = self.cells * (geometry.scale / 16)
        state, cached, bits = quantise_map(
            self.tables.networks, geometry, in_steps, lagrange_multiplier, self._clock, max_bits
        )
        return QuantisedReport(header, state, cached), bits

    def search_level(self, goal: RateGoal, minimises_bits: bool) -> QuantisedReport:
        """Return the report at `goal.level`, or at a finer level if that misses `goal.max_error`.

        With `minimises_bits`, return the report at the coarsest level that reaches `goal.max_error`.
        """
        level = min(max(goal.level, estimate_level(self._magnitudes**2, goal.max_error)), goal.max_level)
        level -= level % 2 if minimises_bits else 0
        for _ in range(_MAX_LEVEL_ROUNDS):
            report = self.quantise_report(self.make_header(level))[0]
            ratio = self._compute_error(report, minimises_bits or level > goal.level) / goal.max_error
            if ratio <= 1 or level >= goal.max_level:
                break
            level = min(level + 2 * math.ceil(5 * LEVELS_PER_DB * math.log10(ratio)), goal.max_level)
        for coarser in range(level - 2, -1, -2)[: _MAX_LEVEL_ROUNDS if minimises_bits else 0]:
            candidate = self.quantise_report(self.make_header(coarser))[0]
            if self._compute_error(candidate, True) > goal.max_error:
                break
            report = candidate
        return report

    def search_rate_parameters(
        self, config: ReportConfig, max_level: int, pack: Callable[[QuantisedReport], BitPayload]
    ) -> QuantisedReport:
        """Return the best report within `config.max_bits`.

        Bisection finds the two levels between which the limit lies, then the λ at which each just fits.
        """
        max_bits, candidates = config.max_bits or 0, list[tuple[float, QuantisedReport]]()

        @cache
        def count_remaining_bits(header: ChannelHeader) -> int:
            code_header(encoder := StreamEncoder(), self.tables.priors, config, header)
            return max_bits - encoder.finish().size

        def exceeds_limit(level: int, lagrange_multiplier: float = LAGRANGE_MULTIPLIER) -> bool:
            remaining_bits = count_remaining_bits(header := self.make_header(level, lagrange_multiplier))
            report, bits = self.quantise_report(header, lagrange_multiplier, remaining_bits)
            if bits <= remaining_bits:
                candidates.append((self._compute_error(report, False), report))
            return bits > remaining_bits

        levels = [level for level in list_levels(config) if level <= max_level]
        first = bisect_left(levels, True, key=exceeds_limit)
        for index, low, high in (
            (first - 1, LAGRANGE_MULTIPLIER / 3, LAGRANGE_MULTIPLIER),
            (first, LAGRANGE_MULTIPLIER, 3 * LAGRANGE_MULTIPLIER),
        ):
            for _ in range(_MULTIPLIER_ROUNDS if 0 <= index < len(levels) else 0):
                lagrange_multiplier = math.sqrt(low * high)
                low, high = (
                    (lagrange_multiplier, high)
                    if exceeds_limit(levels[index], lagrange_multiplier)
                    else (low, lagrange_multiplier)
                )
        # The lengths so far were estimates, accurate to two bits.
        for _, report in sorted(candidates, key=lambda entry: entry[0]):
            if (payload := pack(report)).num_bits <= max_bits:
                return replace(report, packed=payload)
        return make_zero_report(config.matrix_shape)

    def _compute_error(self, report: QuantisedReport, as_decoded: bool) -> float:
        """Return the squared error of the quantised cells or, `as_decoded`, of the BS's reconstruction."""
        geometry = report.header.make_geometry(self.cells.shape)
        if as_decoded:
            cells = compute_refined_cells(self.tables.networks, geometry, report.state, self._clock)
            cells *= report.header.gain / self._norm
        else:
            cells = copy_cells(report.state)
        return float(np.linalg.norm(cells * (16 / geometry.scale) - self.cells)) ** 2
