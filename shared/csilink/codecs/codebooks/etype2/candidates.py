"""A batch of candidate reports, and the search's operations on it."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from csilink.codecs.codebooks.combining.beams import BeamSets
from csilink.codecs.codebooks.combining.pursuit import ALLOWED, FORBIDDEN, REQUIRED, fit_coefficients
from csilink.codecs.codebooks.combining.quantise import quantise_coefficients
from csilink.codecs.codebooks.combining.tables import ABSENT
from csilink.codecs.codebooks.etype2.codebook import Codebook, Pmi
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray

_ANCHOR_POWER = 0.8  # Of a layer's peak. Closer than one step of the reference amplitude counts as a tie.


class QuantisedCandidate(NamedTuple):
    """One candidate's summed SGCS, and its indices as `quantise_coefficients` defines them."""

    score: float
    beam_set: int
    window: int
    dopplers: IntArray
    anchors: IntArray
    indices: IntArray
    references: IntArray

    def build_pmi(self, codebook: Codebook, sets: BeamSets) -> Pmi:
        """Shift each layer's anchor to tap 0 and to n4 = 0, which only rotates each sample's phase.

        The standard also allows the anchor on τ = 1, but omission affects τ = 0 last.
        """
        layers, choices = np.arange(codebook.rank), codebook.windows[self.window]
        anchor_rows, anchor_dopplers = np.divmod(self.anchors[:, 0], codebook.doppler_count)
        dopplers, rows = np.divmod(np.arange(codebook.coefficient_shape[2]), 2 * codebook.beam_count)
        components = codebook.doppler_count * rows + (dopplers ^ anchor_dopplers[:, None])
        taps = (self.anchors[:, 1:] + choices) % codebook.subbands
        # [layer, index in the window, I, amplitude or phase]
        shifted = self.indices[layers[:, None, None], :, components[:, None], taps[..., None]]
        # A layer that needs fewer than M taps names the first unused ones too.
        unused = (shifted[..., 0] == ABSENT).all(2)
        positions = np.sort(np.argsort(unused, kind="stable")[:, : codebook.tap_count])
        amplitudes, phases = shifted[layers[:, None], positions].transpose(3, 0, 1, 2)
        return Pmi(
            int(sets.rotations[self.beam_set]),
            sets.beams[self.beam_set],
            self.window,
            choices[positions],
            np.where(anchor_dopplers, codebook.slots - 2 - self.dopplers, self.dopplers),
            anchor_rows,
            self.references[layers, 1 - anchor_rows // codebook.beam_count],
            amplitudes,
            np.where(amplitudes == ABSENT, 0, phases),
        )


@dataclass(frozen=True)
class CandidateBatch:
    """Each array is [candidate, layer, ...], and then as in `pursuit`. The steps work in place."""

    beam_sets: IntArray
    targets: ComplexArray
    coefficients: ComplexArray
    gains: ComplexArray
    dopplers: IntArray
    scores: FloatArray

    @classmethod
    def from_gains(
        cls, codebook: Codebook, sets: BeamSets, chosen: IntArray, gains: ComplexArray, dopplers: IntArray
    ) -> Self:
        """One candidate for each of `gains` [chosen set, start, layer, sample].

        `dopplers` holds i110, and is broadcast to [chosen set, start, layer].
        """
        _, starts, rank, sample_count = gains.shape
        set_indices = chosen.repeat(starts * rank).reshape(-1, rank)
        return cls(
            set_indices,
            np.ascontiguousarray(sets.targets[set_indices[:, 0]]),
            np.zeros((*set_indices.shape, codebook.coefficient_shape[2], codebook.subbands), np.complex128),
            gains.copy().reshape(-1, rank, sample_count),
            np.full(gains.shape[:3], dopplers).reshape(-1, rank),
            np.zeros(set_indices.shape),
        )

    @classmethod
    def from_batches(cls, batches: list[Self]) -> Self:
        """Concatenate `batches`."""
        return cls(*map(np.concatenate, zip(*(vars(batch).values() for batch in batches), strict=True)))

    def select_best(self, count: int, starts: int = 1) -> Self:
        """Return the best `count`. Layers are independent, so the `starts` of a set are ranked per layer."""
        rank = self.scores.shape[1]
        ranked: IntArray = np.argsort(-self.scores.reshape(-1, starts, rank), axis=1, kind="stable")
        ranked = (ranked + starts * np.arange(len(ranked))[:, None, None]).reshape(-1, rank)
        layers = np.arange(rank)
        chosen = ranked[np.argsort(-self.scores[ranked, layers].sum(1), kind="stable")[:count]]
        return type(self)(*(array[chosen, layers] for array in vars(self).values()))

    def fit_layers(self, codebook: Codebook, steps: int, noise: float, limit: int) -> None:
        """Fit each layer on its own: with `limit` coefficients, and on any taps."""
        limits = np.full(self.scores.shape, limit)
        self._fit_coefficients(codebook, limits, self._fill_taps(ALLOWED), steps, noise)

    def quantise_best(
        self, codebook: Codebook, budget: int, steps: int, noise: float, sweep_count: int
    ) -> QuantisedCandidate:
        """Refit within `budget` coefficients in total, quantise, and return the best candidate."""
        windows, tap_constraints = self._select_windows(codebook)
        if codebook.rank > 2 or codebook.is_windowed or budget < codebook.total_limit:
            limits = self._allocate_coefficients(codebook, budget)
            self._fit_coefficients(codebook, limits, tap_constraints, steps, noise)
        batch, layer_shape = self.scores.shape, self.coefficients.shape[2:]
        may_anchor = tap_constraints == tap_constraints.max(2, keepdims=True)
        magnitudes = np.where(may_anchor[:, :, None], np.abs(self.coefficients), -1).reshape(*batch, -1)
        anchors = np.stack(np.unravel_index(magnitudes.argmax(2), layer_shape), axis=2)
        indices, references = np.empty((*batch, 2, *layer_shape), np.int64), np.empty((*batch, 2), np.int64)
        arrays = (*self._get_kernel_arrays(), codebook.sample_bases, _merge_axes(anchors))
        outputs = _merge_axes(indices), _merge_axes(references)
        self.scores.flat[:] = quantise_coefficients(*arrays, sweep_count, *outputs)
        best = self.scores.sum(1).argmax()
        choices = int(self.beam_sets[best, 0]), int(windows[best]), self.dopplers[best].copy()
        return QuantisedCandidate(
            self.scores[best].sum(), *choices, anchors[best], indices[best], references[best]
        )

    def _fit_coefficients(
        self, codebook: Codebook, limits: IntArray, tap_constraints: IntArray, steps: int, noise: float
    ) -> None:
        arrays = (*self._get_kernel_arrays(), codebook.sample_bases)
        constraints = _merge_axes(limits), _merge_axes(tap_constraints), codebook.tap_count
        self.scores.flat[:] = fit_coefficients(*arrays, *constraints, steps, noise)

    def _get_kernel_arrays(self) -> tuple[ComplexArray, ComplexArray, ComplexArray, IntArray]:
        targets, coefficients, gains = map(_merge_axes, (self.targets, self.coefficients, self.gains))
        return targets, coefficients, gains, _merge_axes(self.dopplers)

    def _fill_taps(self, constraint: int) -> IntArray:
        """Return tap constraints [candidate, layer, tap] that all equal `constraint`."""
        return np.full((*self.scores.shape, self.coefficients.shape[3]), constraint)

    def _estimate_reductions(self) -> FloatArray:
        """Return the approximate loss of summed SGCS without each coefficient."""
        weights = np.vecdot(self.gains, self.gains).real
        return np.asarray(np.abs(self.coefficients) ** 2 * weights[..., None, None])

    def _allocate_coefficients(self, codebook: Codebook, budget: int) -> IntArray:
        """Return limits [candidate, layer] that allocate `budget` coefficients by their gain in SGCS."""
        candidates, rank = self.scores.shape
        reductions = np.sort(self._estimate_reductions().reshape(candidates, rank, -1))
        reductions = reductions[..., ::-1][..., : codebook.layer_limit]
        reductions[..., 0] = np.inf
        positions = np.argsort(-reductions.reshape(candidates, -1), kind="stable")[:, :budget]
        return np.asarray((positions[..., None] // reductions.shape[2] == np.arange(rank)).sum(1))

    def _select_windows(self, codebook: Codebook) -> tuple[IntArray, IntArray]:
        """Each candidate's window, and its taps as `fit_coefficients` takes them.

        All layers share the window, and it lies around each one's strongest coefficient.
        """
        if not codebook.is_windowed:
            return np.zeros(len(self.scores), np.int64), self._fill_taps(ALLOWED)
        reductions = self._estimate_reductions()
        window_taps = (np.arange(codebook.subbands)[:, None, None] + codebook.windows) % codebook.subbands
        captured = reductions.sum(2)[..., window_taps].sum(-1)  # [candidate, layer, anchor's tap, window]
        peaks = reductions.max(2)
        captured[peaks < _ANCHOR_POWER * peaks.max(2, keepdims=True)] = -1
        windows = captured.max(2).sum(1).argmax(1)
        anchors = captured[np.arange(len(captured)), ..., windows].argmax(2)
        tap_constraints = self._fill_taps(FORBIDDEN)
        np.put_along_axis(tap_constraints, window_taps[anchors, windows[:, None]], ALLOWED, axis=2)
        np.put_along_axis(tap_constraints, anchors[..., None], REQUIRED, axis=2)
        return windows, tap_constraints


def list_initial_gains(targets: ComplexArray, slot_count: int) -> ComplexArray:
    """Return initial gains, the most promising first: [set, start, layer, sample].

    One keeps neighbouring samples in phase. The others make one row constant, in phase or altogether.
    """
    ranked = np.argsort(-np.vecdot(targets, targets).real, kind="stable")
    rows = np.take_along_axis(targets, ranked[..., None], axis=2)
    phase_rotations = np.exp(1j * np.angle(rows))
    by_slot = targets.reshape(*targets.shape[:3], slot_count, -1)
    smooth = _compute_phase_drift(by_slot, 4, (2,))
    if slot_count > 1:
        smooth = smooth * _compute_phase_drift(by_slot * smooth.conj(), 3, (2, 4))
    smooth = smooth.reshape(*targets.shape[:2], 1, -1)
    gains = phase_rotations[:, :, :2], smooth, rows[:, :, :2], phase_rotations[:, :, 2:], rows[:, :, 2:]
    return np.concatenate(gains, axis=2).swapaxes(1, 2)


def list_mixed_gains(targets: ComplexArray, count: int) -> ComplexArray:
    """Return `count` more initial gains, each of which gives a mixture of the rows a constant phase."""
    # The weights are chirps at irrational rates, so they are diverse and need no random generator.
    rates = np.sqrt(2) * np.arange(count)[:, None]
    chirps = np.exp(2j * np.pi * rates * np.arange(targets.shape[2]) ** 2)
    mixtures = chirps @ (targets * np.linalg.norm(targets, axis=3, keepdims=True))
    return np.asarray(np.exp(1j * np.angle(mixtures)).swapaxes(1, 2))


def _compute_phase_drift(values: ComplexArray, axis: int, pooled_axes: tuple[int, ...]) -> ComplexArray:
    """Return the phase rotation that `values` accumulate along `axis`, in common over `pooled_axes`."""
    steps = np.angle((values.conj() * np.roll(values, -1, axis)).sum(pooled_axes, keepdims=True))
    return np.asarray(np.exp(1j * (steps.cumsum(axis) - steps)))


def _merge_axes[Array: NDArray[Any]](array: Array) -> Array:
    """A view with candidates and layers on one axis, for the kernels."""
    return array.reshape(-1, *array.shape[2:], copy=False)  # type: ignore[return-value]
