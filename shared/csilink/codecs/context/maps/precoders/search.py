"""The UE's search for one layer's report.

It estimates grids and phases without the network, then quantises repeatedly. Each candidate targets the
precoder as fitted to an earlier result, with another peak height or Lagrange multiplier.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.context.maps.beams import Grid, from_taps, get_peak_cell, to_beams, to_taps
from csilink.codecs.context.maps.precoders.fitting import (
    compute_phase_factors,
    compute_wideband_phases,
    refit_precoder,
)
from csilink.codecs.context.maps.precoders.grids import GridEstimate, estimate_max_scale, find_best_grids
from csilink.codecs.context.maps.precoders.header import HEIGHTS, HeaderCode, PrecoderHeader
from csilink.codecs.context.maps.quantise import QuantisedMap, quantise_map
from csilink.codecs.context.maps.ring_model import Networks, compute_refined_cells
from csilink.codecs.context.maps.state import MapGeometry, copy_cells
from csilink.codecs.context.rate import LAGRANGE_MULTIPLIER, RateGoal, compute_scale_q4, estimate_level
from csilink.csi.arrays import ComplexArray
from csilink.integer_nn.fixed_point import ONE

_TYPICAL_HEADER_BITS = 11
_ALIGNMENT_ROUNDS = 3
_FALLBACK_FACTORS = 1.5, 2, 3, 5, 10, 1e3, 1e9  # Factors on λ, until only the peak is left.
_MAX_UNUSED_BITS, _REFINING_MOVES = 24, ((1, 1, 1), (1, 2, 1), (0, 0.5, 1))
_MAX_REFINING_ROUNDS = 32
_BY_SCORE = attrgetter("score")


@dataclass(frozen=True)
class SearchEffort:
    """The size of a search."""

    grid_count: int
    survivor_count: int
    """This many of the best grids go through the `moves`."""
    moves: tuple[tuple[int, float, float], ...]
    """Each is a change of the peak's height, a factor on λ, and one on the other cells."""


_MOVES = (
    (1, 1.6, 1),
    (-1, 0.7, 1),
    (0, 0.7, 1),
    (0, 1.2, 1.15),
    (0, 1, 1),
    (1, 1, 1),
    (0, 0.8, 0.9),
    (0, 1.3, 1),
)
FULL_EFFORT = SearchEffort(6, 2, _MOVES)
QUICK_EFFORT = SearchEffort(3, 1, _MOVES[:5])
"""For training, which gains more from further reports than from a longer search."""


@dataclass(frozen=True)
class Candidate:
    """One quantised version of a layer, and its score."""

    header: PrecoderHeader
    geometry: MapGeometry
    quantised: QuantisedMap
    lagrange_multiplier: float
    score: float
    correction: ComplexArray
    """What the BS's refining adds to the map."""
    next_target: ComplexArray
    """The map, in steps, that the refined one should come close to."""


class LayerSearch:
    """The candidates for one layer."""

    def __init__(
        self,
        networks: Networks,
        code: HeaderCode,
        precoder: ComplexArray,
        budget_q12: int,
        goal: RateGoal,
        clock: StageClock,
    ) -> None:
        """`precoder` [subband, port] is not all zero. A `budget_q12` of 0 stands for no `max_bits`."""
        self._networks, self._code, self._precoder, self._budget = networks, code, precoder, budget_q12
        self._beams: dict[Grid, ComplexArray] = {}
        self._subbands, self._clock = int(precoder.any(1).sum()), clock
        self._phases, self._level = compute_wideband_phases(precoder), code.level
        self._cells = to_taps(to_beams(precoder * self._phases, code.make_grid(code.layouts[0], [0, 0, 0])))
        if not budget_q12:  # The header's height is free, so a dense layer can take a finer step.
            dense_level = estimate_level(np.abs(self._cells) ** 2 / self._subbands, goal.max_error)
            self._level = min(max(code.level, dense_level), goal.max_level)

    def rank_candidates(self, effort: SearchEffort) -> Iterator[Candidate]:
        """Yield the candidates, best first, then ever shorter ones. There are none if no header fits."""
        candidates = [
            candidate
            for start in self._find_initial_maps(effort.grid_count)
            if (candidate := self._make_first_candidate(*start))
        ]
        for best in sorted(candidates, key=_BY_SCORE, reverse=True)[: effort.survivor_count]:
            for move in effort.moves:
                if candidate := self._make_moved_candidate(best, *move):
                    candidates.append(candidate)
                    best = max(best, candidate, key=_BY_SCORE)
        candidates.sort(key=_BY_SCORE, reverse=True)
        # A very sparse map costs less than estimated, so it is refined while many bits are unused.
        for _ in range(_MAX_REFINING_ROUNDS if candidates else 0):
            if candidates[0].geometry.budget / ONE - candidates[0].quantised.bits <= _MAX_UNUSED_BITS:
                break
            moved = (self._make_moved_candidate(candidates[0], *move) for move in _REFINING_MOVES)
            if not (
                better := [
                    candidate for candidate in moved if candidate and candidate.score > candidates[0].score
                ]
            ):
                break
            candidates[:0] = sorted(better, key=_BY_SCORE, reverse=True)
        yield from candidates
        for multiplier_factor in _FALLBACK_FACTORS if candidates else ():
            if candidate := self._make_moved_candidate(candidates[0], 0, multiplier_factor, 1):
                yield candidate

    def _find_initial_maps(self, count: int) -> list[tuple[Grid, ComplexArray]]:
        """Return promising grids, each with a sparse map in steps."""
        precoder, code = self._precoder, self._code
        phases, scale = self._phases, self._compute_scale(self._cells)
        estimates = (
            find_best_grids(precoder * phases * scale, layout, code, 1)[0] for layout in code.layouts
        )
        first = min(estimates, key=attrgetter("cost"))
        phases, cells = self._align_phases(first, phases)
        in_steps = precoder * phases * float(np.linalg.norm(cells) / math.sqrt(self._subbands))
        best = find_best_grids(in_steps, first.grid.layout, code, count)
        return [(estimate.grid, self._align_phases(estimate, phases)[1]) for estimate in best]

    def _align_phases(
        self, estimate: GridEstimate, phases: ComplexArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Align the subband phases with the significant cells. Returns them, and the map in steps."""
        beams, rows = self._get_beams(estimate.grid), len(self._precoder)
        phases = phases * compute_phase_factors(np.exp(2j * np.pi * estimate.delay / rows * np.arange(rows)))
        scale = self._compute_scale(cells := to_taps(beams * phases))
        for _ in range(_ALIGNMENT_ROUNDS):
            energies = np.abs(cells) ** 2
            kept = cells * (energies / (energies + scale**-2)) ** 2
            phases = compute_phase_factors(np.vecdot(beams, from_taps(kept)))
            cells = to_taps(beams * phases)
        return phases, cells * self._compute_scale(cells)

    def _make_first_candidate(self, grid: Grid, cells: ComplexArray) -> Candidate | None:
        peak = complex(cells[get_peak_cell(len(cells), grid.layout)]) or 1
        # Heights are half an octave apart, so the first above |peak| / 1.2 is the nearest.
        height = min(bisect_left(HEIGHTS, abs(peak) / 1.2), len(HEIGHTS) - 1)
        factor = HEIGHTS[height] / peak if abs(peak) > 0.5 else abs(peak) / peak
        return self._quantise_candidate(
            PrecoderHeader(height, grid),
            cells * factor,
            LAGRANGE_MULTIPLIER * min(max(abs(factor), 0.8), 1.2) ** 2,
        )

    def _make_moved_candidate(
        self, best: Candidate, height_change: int, multiplier_factor: float, cell_factor: float
    ) -> Candidate | None:
        if not 0 < (height := best.header.height + height_change) < len(HEIGHTS):
            return None
        target = (best.next_target - best.correction) * (cell_factor * HEIGHTS[height] / best.geometry.peak)
        return self._quantise_candidate(
            PrecoderHeader(height, best.header.grid), target, best.lagrange_multiplier * multiplier_factor
        )

    def _quantise_candidate(
        self, header: PrecoderHeader, target: ComplexArray, lagrange_multiplier: float
    ) -> Candidate | None:
        header_cost = self._code.compute_cost_q12(header)
        if self._budget and header_cost >= self._budget:
            return None
        geometry = self._code.make_geometry(header, self._budget and self._budget - header_cost)
        parts = np.ascontiguousarray(target).view(np.float32).clip(-2 * geometry.peak, 2 * geometry.peak)
        quantised = quantise_map(
            self._networks, geometry, parts.view(np.complex64), lagrange_multiplier, self._clock
        )
        cells = compute_refined_cells(self._networks, geometry, quantised.state, self._clock)
        similarity, next_target = refit_precoder(self._get_beams(header.grid), from_taps(cells))
        score = similarity / self._subbands
        if not self._budget:
            score -= LAGRANGE_MULTIPLIER * (quantised.bits + header_cost / ONE) / self._nominal_scale**2
        correction = cells - copy_cells(quantised.state)
        return Candidate(
            header, geometry, quantised, lagrange_multiplier, score, correction, to_taps(next_target)
        )

    def _get_beams(self, grid: Grid) -> ComplexArray:
        if grid not in self._beams:
            self._beams[grid] = to_beams(self._precoder, grid)
        return self._beams[grid]

    def _compute_scale(self, cells: ComplexArray) -> float:
        """Return the factor that turns a map of the precoder, at its own size, into steps."""
        norm = math.sqrt(self._subbands)
        if not self._budget:
            return self._nominal_scale / norm
        return estimate_max_scale(cells / norm, max(1, self._budget / ONE - _TYPICAL_HEADER_BITS)) / norm

    @property
    def _nominal_scale(self) -> float:
        """Steps in the map's norm at the config's quality."""
        return compute_scale_q4(self._level) / 16
