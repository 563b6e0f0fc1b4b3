"""Scale-free statistics of each axis of a complex array, which differ with the axis's physical meaning.

Most are computed from phase steps: the unit phasors of x[i + 1]·x*[i] along one axis. They are therefore
independent of path loss and of any per-report normalisation.
"""

import math
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.csi.structure.sampling import Sample, get_other_axes

_UNIT_NORM_TOLERANCE = 2e-3  # Half precision stays within it.
_MIN_SPECIFICITY, _RELIABLE_SPECIFICITY = 0.025, 0.15
_NEUTRAL_SHARING = 0.33
_RELIABLE_STRIDE_CONTRAST = 0.2
_TINY = np.finfo(np.float64).tiny


class PhaseStatistics(NamedTuple):
    """Statistics of one axis's phase steps. NaN marks one that the sample does not determine.

    Attributes:
        coherence: The magnitude of the mean step. Delays are similar for all users, so it is high along
            subcarriers.
        smoothness: The real part of the mean step, which is near 1 along subcarriers and slow time. For a
            delay or angle axis it equals `coherence`, because a map may be shifted circularly along either.
        causality: The mean phase lag over its spread. It is positive along subcarriers, as delays are.
        agreement: The mean correlation of two steps within one vector. It is 0 along independent users.
        specificity: How much `agreement` exceeds that over the whole sample. Each user has its own angle, so
            it is high along antennas.
        sharing: The part of the most specific axis's specificity that persists along this axis: near 1
            within one user, and near 0 from one user to the next.
        population_smoothness: `smoothness`, if the sample holds users at different angles. One user's
            antennas can be in phase by chance, but not those of every user.
    """

    coherence: float = math.nan
    smoothness: float = math.nan
    causality: float = math.nan
    agreement: float = math.nan
    specificity: float = math.nan
    sharing: float = math.nan
    population_smoothness: float = math.nan


class MagnitudeStatistics(NamedTuple):
    """Statistics of one axis's magnitudes. NaN marks one that the sample does not determine.

    Attributes:
        sparsity: How much more concentrated the energy is along the axis than along its DFT, from about -1
            (a complex exponential) to 1 (an impulse).
        continuity: How much more alike neighbouring magnitudes are than distant ones, from 0 to 1.
        unit_norm: 1 if every nonzero vector along the axis has unit norm, as precoders do, and otherwise 0.
    """

    sparsity: float = math.nan
    continuity: float = math.nan
    unit_norm: float = math.nan


def drop_uninformative_slices(sample: Sample) -> Sample:
    """Remove slices that are zero, copies, or constant along an axis on which most other slices vary."""
    sample = sample.drop_zero_slices()
    for axis, size in enumerate(sample.values.shape):
        if sample.values.size and (sample.values == sample.values.take([0], axis)).all():
            sample = sample.select_slices(axis, np.arange(size) == 0)
    for report_axis, axis in permutations(range(len(sample.shape)), 2):
        values = sample.values
        if min(values.shape[report_axis], values.shape[axis]) > 1:
            is_varying = (values != values.take([0], report_axis)).any(get_other_axes(values, axis))
            if 0.5 < is_varying.mean() < 1:
                sample = sample.select_slices(axis, is_varying)
    return sample


def remove_common_component(sample: Sample) -> Sample:
    """Subtract a dominant component that all reports share, such as the line of sight of CDL-D.

    It would make every axis look smooth. The remainder is white along the report axis, but unlike noise it is
    sparse or correlated along another.
    """
    values = sample.values / np.abs(sample.values).max(initial=_TINY)
    for axis, size in enumerate(values.shape):
        remainder = values - values.mean(axis, keepdims=True) if size > 2 else values
        if 1e-6 < (energy := np.vdot(remainder, remainder).real) / np.vdot(values, values).real < 0.5:
            vectors = [np.moveaxis(remainder, other, 0) for other in range(values.ndim)]
            correlations = [abs(np.vdot(vector[:-1], vector[1:])) / energy for vector in vectors]
            is_sparse = np.sum(np.abs(remainder) ** 4) * remainder.size > 10 * energy**2
            if correlations[axis] < 0.15 + 1 / size and (is_sparse or max(correlations) > 0.5):
                return replace(sample, values=remainder)
    return sample


def compute_phase_statistics(sample: Sample, transformed_axes: tuple[int, ...] = ()) -> list[PhaseStatistics]:
    """Return the statistics of each axis of a nonzero sample, after a DFT along `transformed_axes`."""
    phasors = _compute_phasors(np.fft.fftn(sample.values, axes=transformed_axes))
    statistics, excesses = [], np.full((phasors.ndim, phasors.ndim), np.nan)
    for axis, indices in enumerate(sample.indices):
        first = np.arange(len(indices) - 1) if axis in transformed_axes else _find_neighbour_pairs(indices)
        steps = phasors.take(first + 1, axis) * phasors.take(first, axis).conj()
        is_valid = steps != 0
        mean = complex(steps.sum(dtype=np.complex128) / max(is_valid.sum(), 1))
        if not is_valid.any():
            statistics.append(PhaseStatistics())
            continue
        for other_axis in range(phasors.ndim):
            counts = is_valid.sum(other_axis)
            if pair_count := (counts * (counts - 1)).sum():
                agreement = (np.sum(np.abs(steps.sum(other_axis)) ** 2) - counts.sum()) / pair_count
                excesses[axis, other_axis] = agreement - abs(mean) ** 2
        causality = -mean.imag / math.sqrt(max(1 - abs(mean) ** 2, 1e-4))
        excess = excesses[axis, axis]
        smoothness = abs(mean) if axis in transformed_axes else mean.real
        statistics.append(PhaseStatistics(abs(mean), smoothness, causality, excess + abs(mean) ** 2, excess))
    specificities = np.nan_to_num(excesses.diagonal())
    if specificities[reference := specificities.argmax()] < _MIN_SPECIFICITY:
        return statistics
    weight = min(specificities[reference] / _RELIABLE_SPECIFICITY, 1)
    sharing = weight * excesses[reference] / specificities[reference] + (1 - weight) * _NEUTRAL_SHARING
    return [
        entry._replace(sharing=value, population_smoothness=entry.smoothness)
        for entry, value in zip(statistics, sharing, strict=True)
    ]


def compute_magnitude_statistics(sample: Sample) -> list[MagnitudeStatistics]:
    """Return the statistics of each axis of a nonzero sample."""
    peak = np.abs(sample.values).max()
    values = sample.values / peak
    powers = values.real**2 + values.imag**2
    levels = np.log(np.maximum(powers, 1e-30))
    statistics = []
    for axis, indices in enumerate(sample.indices):
        if len(indices) < 2:
            statistics.append(MagnitudeStatistics())
            continue
        energies = powers.sum(axis, keepdims=True)
        norms = np.sqrt(energies[energies > 0])
        has_unit_norm = np.abs(norms * peak - 1).max() < _UNIT_NORM_TOLERANCE
        spectrum = np.abs(np.fft.fft(values, axis=axis, norm="ortho")) ** 2
        contrast = np.log(_sum_squares(powers, energies, axis) / _sum_squares(spectrum, energies, axis))
        sparsity = np.average(contrast, weights=np.sqrt(norms)) / max(math.log(len(indices) / 2), 1)
        first = _find_neighbour_pairs(indices)
        near = np.abs(levels.take(first + 1, axis) - levels.take(first, axis)).mean()
        far = np.abs(levels - np.roll(levels, len(indices) // 3, axis)).mean()
        continuity = 1 - near / far if len(indices) >= 6 and far > 1e-3 else math.nan
        statistics.append(MagnitudeStatistics(float(sparsity), continuity, float(has_unit_norm)))
    return statistics


def compute_phase_regularity(sample: Sample) -> float:
    """Return a measure that is highest if real values were paired and reshaped into `sample` correctly.

    A channel's phase is uniformly distributed, and locally linear along subcarriers and antennas.
    """
    phasors = _compute_phasors(sample.values)
    squares = phasors * phasors
    regularity = -float(abs(squares.mean()) + abs((squares * squares).mean()))
    for axis, size in enumerate(phasors.shape):
        if size > 2:
            vectors, centres = np.moveaxis(phasors, axis, 0), np.moveaxis(squares, axis, 0)[1:-1]
            regularity += float((vectors[2:] * vectors[:-2] * centres.conj()).real.mean())
    return regularity


def compute_stride_contrast(maps: ComplexArray) -> float:
    """Return a measure that is positive if flat reports were reshaped to `maps` with the right row length.

    Magnitudes one row apart are more alike than those half a row apart. If that also holds for half the row
    length, as with oversampled angles, the shorter period is the row length. The result is within [-3, 1].

    Args:
        maps: Complex [report, row, column], with at least 2 rows and 4 columns.
    """
    magnitudes = np.abs(maps).reshape(len(maps), -1)
    levels = np.log(np.maximum(magnitudes, 1e-6 * magnitudes.max(1, keepdims=True) + _TINY))
    lags = maps.shape[2] // np.array([4, 2, 1])
    distances = [np.abs(levels[:, lag:] - levels[:, :-lag]).mean() + 1e-3 for lag in lags]
    half_row, whole_row = np.clip(-np.diff(np.log(distances)) / _RELIABLE_STRIDE_CONTRAST, -1, 1)
    return float(whole_row - 2 * max(half_row, 0))


def _compute_phasors(values: ComplexArray) -> ComplexArray:
    return np.asarray(np.sign(values), np.complex64)


def _find_neighbour_pairs(indices: IntArray) -> IntArray:
    """Return the positions i at which `indices` i and i + 1 are as close as any, as in a comb."""
    distances = np.diff(indices)
    return np.flatnonzero(distances == distances.min(initial=np.iinfo(np.int64).max))


def _sum_squares(powers: FloatArray, energies: FloatArray, axis: int) -> FloatArray:
    fractions = powers / np.maximum(energies, _TINY)
    return np.asarray((fractions * fractions).sum(axis, keepdims=True)[energies > 0])
