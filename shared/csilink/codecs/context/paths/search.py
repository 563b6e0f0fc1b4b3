"""The UE's rate control for one layer: how many paths to find, and with which step to quantise them.

A model of each path's bits and error predicts both. A few passes of the quantiser then correct the model.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.context.paths.arithmetic import ArithmeticCoder, count_bits_q4
from csilink.codecs.context.paths.distribution import allocate_distribution
from csilink.codecs.context.paths.model import PathFormat, PathTable, start_layer
from csilink.codecs.context.paths.pursuit import (
    DENSE,
    RUNNING,
    Pursuit,
    StopRule,
    compute_break_even_energy,
    compute_noise_peak,
    count_parameters,
    estimate_bits,
    extend_paths,
    load_paths,
    refit_subbands,
    reset_bounds,
    solve_step,
)
from csilink.codecs.context.paths.quantise import QuantiserSettings, quantise_layer
from csilink.codecs.context.paths.steering import Geometry, allocate_paths, allocate_vectors
from csilink.codecs.context.rate import LAGRANGE_MULTIPLIER, LEVELS_PER_OCTAVE, RateGoal
from csilink.csi.arrays import ComplexArray, IntArray
from csilink.integer_nn.dense import DenseLayers

MIN_STEP = 2.0**-11.7
_NOISE_STEP, _NOISE_THRESHOLD = 1.3, 1.0  # In noise deviations, and in noise peaks.
_MIN_DENSE_ENERGY = 0.05  # Per entry, in squared steps. A map finds nothing to code in a weaker residual.
_ENTRIES_PER_CALL = 1 << 22
_END_BITS = 2.0  # The last flag and the termination, as a layer that fills its allocation spends them.
_PLAN_SCHEDULE = 0, 0, 1, 0, 1
"""For each pass under `max_bits`, which path count it takes, by predicted error."""
_MAX_RETRIES, _MAX_TARGET_ROUNDS = 4, 6


class PassStart(NamedTuple):
    """The state of the stream before a layer, and the nearest step that its header can name."""

    step: float
    header: IntArray
    path_format: PathFormat
    coder: ArithmeticCoder


class LayerCandidate(NamedTuple):
    """The result of one pass.

    Attributes:
        start: Its coder has advanced to the end of the layer.
        table: The rows of this layer and of the earlier ones.
        error: Relative to the layer's energy; for a precoder, 1 − SGCS.
        bits: The length of the stream so far.
        excess_bits: By how much the planned paths exceed the layer's allocation under `max_bits`.
    """

    start: PassStart
    table: PathTable
    error: float
    bits: float
    excess_bits: float


class LayerSearch:
    """Finds and quantises the paths of one channel, or of one layer of a precoder."""

    def __init__(
        self,
        layers: DenseLayers,
        geometry: Geometry,
        matrix: ComplexArray,
        table: PathTable,
        goal: RateGoal,
        clock: StageClock,
        layer: tuple[int, int] | None = None,
    ) -> None:
        """Prepare the search.

        Args:
            layers: The model's networks.
            geometry: With the window to try first.
            matrix: A channel [tap, gain · port] or, with `layer`, a precoder [subband, port]; of unit norm.
            table: Holds the earlier layers, and has rows for the most paths allowed.
            goal: The config's.
            clock: For cancellation.
            layer: A precoder's layer index and first row.
        """
        self._layers, self.geometry, self._table, self._goal, self._clock = (
            layers,
            geometry,
            table,
            goal,
            clock,
        )
        self._layer, self._count, self._is_dense = layer or (0, 0), 0, False
        self._selects_window, self._distribution = geometry.window > 0, allocate_distribution()
        self._variance = goal.noise_energy / matrix.size
        self._break_even = compute_break_even_energy(geometry)
        self._min_step = max(MIN_STEP, _NOISE_STEP * math.sqrt(self._variance))

        precoder, transforms = matrix[:0], _make_transforms(len(matrix) if layer else 0)
        if layer:
            norms = np.linalg.norm(matrix, axis=1, keepdims=True)
            precoder, matrix = matrix / np.maximum(norms, 1e-20), transforms[0] @ matrix
            self._subband_count = max(1, int(np.count_nonzero(norms)))
        max_paths = count_max_paths(matrix.size)
        self._pursuit = Pursuit(
            matrix,
            matrix.copy(),
            allocate_paths(max_paths, matrix.shape),
            allocate_vectors(matrix.shape),
            _make_dictionary(*geometry.sizes[1:]),
            np.empty(2 * len(matrix)),
            precoder,
            transforms,
            np.empty_like(precoder),
        )
        self._errors = np.empty_like(matrix)
        self._working = self._pursuit._replace(
            target=matrix.copy(), residual=matrix.copy(), paths=allocate_paths(max_paths, matrix.shape)
        )

    def needs_map(self, candidate: LayerCandidate) -> bool:
        """Return whether `candidate` leaves a residual that is worth coding, but not as paths."""
        excess = self._compute_residual_energy() - 1.1 * self._goal.noise_energy
        is_significant = excess > _MIN_DENSE_ENERGY * candidate.start.step**2 * self._errors.size
        return (self._is_dense and is_significant) or (excess > 0 and not self._is_accurate(candidate))

    def search_by_step(self, step: float, begin_pass: Callable[[float], PassStart]) -> LayerCandidate:
        """Code the paths that pay for their bits at `step`, and more if those miss the goal's error."""
        step = max(step, self._min_step)
        self._extend_paths(self._break_even * step**2, 0.0, math.inf)
        candidate = self._run_pass(begin_pass(step), self._count, LAGRANGE_MULTIPLIER)
        if self._is_accurate(candidate) or self._is_dense:
            return candidate
        return self.search_by_error(begin_pass)

    def search_by_error(self, begin_pass: Callable[[float], PassStart]) -> LayerCandidate:
        """Return the shortest candidate that reaches the goal's error, or else the most accurate one."""
        max_error, noise = self._goal.max_error, self._goal.noise_energy
        candidates = []
        for attempt in range(_MAX_TARGET_ROUNDS):
            self._extend_paths(0.0, noise + (max_error - noise) * 0.8 ** (attempt + 1), math.inf)
            slack = max(max_error - self._compute_residual_energy(), 0.15 * (max_error - noise))
            step = math.sqrt(12 * slack / (max(1, self._count) * count_parameters(self.geometry)))
            for factor in 1.0, 0.84, 0.7:
                start = begin_pass(max(factor * step, self._min_step))
                candidates.append(self._run_pass(start, self._count, 0.0, max_error))
            if self._is_dense or any(candidate.error <= max_error for candidate in candidates):
                break
        return min(candidates, key=lambda candidate: (max(candidate.error, max_error), candidate.bits))

    def search_by_bits(self, bits: float, begin_pass: Callable[[float], PassStart]) -> LayerCandidate:
        """Return the most accurate candidate within `max_bits`, which leaves the paths about `bits`."""
        self._extend_paths(0.0, 0.0, 1.1 * bits + 8)
        energies = self._pursuit.paths.energies[self._order]
        tails, rounding_error = energies[::-1].cumsum()[::-1], count_parameters(self.geometry) / 12
        step = math.sqrt(energies[-1] / self._break_even) if self._count else 1.0
        counts = range(self._count, max(0, int(0.7 * self._count) - 3), -1)[:: 1 + self._count // 24]
        min_step, residual, margin = self._min_step, self._compute_residual_energy(), 0
        if self._is_dense:  # Bits are better spent on a map than on paths far finer than the residual.
            min_step = max(min_step, math.sqrt(residual / self._errors.size) / 2)
        corrections, correction = dict[int, float](), 0.0  # To the predicted bits of one path.

        def plan_pass(count: int) -> tuple[float, int, float]:
            available = bits - margin - count * corrections.get(count, correction)
            planned_step = max(solve_step(self.geometry, energies[:count], available, step), min_step)
            dropped = tails[count] if count < self._count else 0.0
            return dropped + count * rounding_error * planned_step**2, count, planned_step

        candidates: dict[tuple[int, float], LayerCandidate] = {}
        pass_count = len(_PLAN_SCHEDULE) if self._count < 6 else 4 if self._count < 12 else 3
        for index in range(pass_count + _MAX_RETRIES if counts else 0):
            plans = sorted(map(plan_pass, counts))
            if index < pass_count:
                plans = plans[min(_PLAN_SCHEDULE[index], len(plans) - 1) :]
            elif min(each.error for each in candidates.values()) < 1.1 * (residual + plans[0][0]) + 0.005:
                break
            else:  # A strong path has not fitted in any pass, so plan for fewer bits.
                margin += 2 ** (index - pass_count + 1)
                plans = sorted(map(plan_pass, counts))
            for _, count, planned_step in plans:
                start = begin_pass(planned_step)
                if (count, start.step) not in candidates:
                    candidate = candidates[count, start.step] = self._run_pass(start, count, 0.0)
                    predicted = estimate_bits(self.geometry, energies[:count], start.step)
                    correction = corrections[count] = (bits + candidate.excess_bits - predicted) / count
                    break
        return min(
            candidates.values() or [self._run_pass(begin_pass(step), 0, 0.0)], key=lambda each: each.error
        )

    def _is_accurate(self, candidate: LayerCandidate) -> bool:
        """The noise's energy in one report is known only roughly."""
        return candidate.error <= self._goal.max_error + 0.15 * self._goal.noise_energy

    def _extend_paths(self, min_energy: float, max_error: float, max_bits: float) -> None:
        noise_peak = _NOISE_THRESHOLD * compute_noise_peak(self.geometry) * self._variance
        min_energy = max(min_energy, noise_peak, self._break_even * self._min_step**2)
        rule, status = StopRule(min_energy, float(max_error), float(max_bits)), RUNNING
        reset_bounds(self._pursuit, True)
        while status == RUNNING:
            self._clock.check_cancelled()
            step_count = max(1, _ENTRIES_PER_CALL // (8 * self._errors.size + self._pursuit.dictionary.size))
            status, self._count, window = extend_paths(
                self.geometry, self._pursuit, self._count, rule, step_count, self._selects_window
            )
            self.geometry = self.geometry._replace(window=window)
        self._is_dense, keys = status == DENSE, -self._pursuit.paths.energies[: self._count]
        keys[: int(len(self._pursuit.precoder) > 0)] = -np.inf  # A precoder's first path defines delay 0.
        self._order = keys.argsort(stable=True)

    def _run_pass(
        self, start: PassStart, planned_count: int, path_multiplier: float, max_error: float = 0.0
    ) -> LayerCandidate:
        self._clock.check_cancelled()
        coder, working = start.coder, self._working
        layer_start = start_layer(start.path_format, coder, *self._layer)
        available_bits = (layer_start.end_q4 - count_bits_q4(coder)) / 16 - _END_BITS
        working.target[:] = self._pursuit.target
        load_paths(self.geometry, working, self._pursuit.paths, self._order, planned_count)
        self._clock.check_cancelled()
        settings = QuantiserSettings(
            start.step, LAGRANGE_MULTIPLIER, path_multiplier, max_error, self._variance
        )
        arguments = self._layers, start.path_format, coder, self._distribution, self._table, layer_start
        row_count, error, planned_bits = quantise_layer(
            *arguments, self.geometry, working, self._errors, planned_count, self._count, settings
        )
        if len(working.precoder):
            error = 1 - refit_subbands(working, self._errors, False) / self._subband_count
        table = PathTable(*(array[:row_count].copy() for array in self._table))
        return LayerCandidate(start, table, error, count_bits_q4(coder) / 16, planned_bits - available_bits)

    def _compute_residual_energy(self) -> float:
        return float(np.vdot(self._pursuit.residual, self._pursuit.residual).real)


def count_max_paths(entry_count: int) -> int:
    """Return the most paths of a layer. The limit keeps one pass over a large report under a second."""
    return min(256, (1 << 25) // entry_count)


def convert_to_step(level: int) -> float:
    """Return the quantiser step at `level`, relative to the norm."""
    return float(2 ** (-level / LEVELS_PER_OCTAVE))


@lru_cache(32)
def _make_dictionary(column_count: int, row_count: int) -> ComplexArray:
    factors = [
        np.exp(1j * np.pi / size * np.outer(np.arange(size), np.arange(2 * size if size > 1 else 1)))
        for size in (row_count, column_count)
    ]
    return np.ascontiguousarray(np.kron(*factors) / math.sqrt(column_count * row_count), np.complex64)


@lru_cache(32)
def _make_transforms(size: int) -> ComplexArray:
    inverse = (
        np.exp(2j * np.pi * np.outer(np.arange(size), np.arange(size)) / max(1, size)) / max(1, size) ** 0.5
    )
    return np.array([inverse, inverse.conj()], np.complex64)
