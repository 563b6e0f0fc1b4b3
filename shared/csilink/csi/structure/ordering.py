"""The order of the subcarriers and of the ports within their axes, and constant subcarriers.

Each function takes a few reports that are not zero, as complex [report, rx, subcarrier, antenna].
"""

import math
from collections.abc import Iterator

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.csi.structure.candidates import Candidate
from csilink.csi.structure.sampling import Reader, sample_array

_FFT_ORDER_PRIOR = -2.5
_MAX_COVARIANCE_ENTRIES, _MAX_VALUES = 2**17, 2**16
_MIN_INTERLEAVED_PORTS = 8
_INTERLEAVED_PRIOR, _TALL_ARRAY_PRIOR, _DIMENSION_PRIOR = -4.0, -3.0, -1.5
_FIT_WEIGHT, _MISFIT_FLOOR = 20.0, 0.01


def sample_reports(shape: tuple[int, ...], read: Reader, *, is_seekable: bool = True) -> ComplexArray:
    """Return the input of this module's functions, from an array of `shape` [report, (rx,) row, antenna]."""
    sample = sample_array(shape, read, is_seekable=is_seekable, whole_axes=(-2, -1), max_values=2**17)
    reports = sample.values.reshape(len(sample.values), -1, *sample.values.shape[-2:])
    return np.asarray(reports[reports.any(axis=(1, 2, 3))], np.complex128)


def find_constant_subcarriers(reports: ComplexArray) -> IntArray:
    """Return the subcarriers that are nonzero and equal in all reports, if most other subcarriers vary."""
    is_varying = (reports != reports[:1]).any(axis=(0, 1, 3))
    is_constant = ~is_varying & reports.any(axis=(0, 1, 3))
    return np.flatnonzero(is_constant & (is_varying.sum() > is_constant.sum()))


def compute_fft_shift(modifier: str, subcarrier_count: int) -> int:
    """Return the index of the lowest frequency in the order `fft` or `fftshift`. Odd counts differ."""
    return (subcarrier_count + (modifier == "fft")) // 2


def list_subcarrier_orders(reports: ComplexArray) -> list[Candidate]:
    """Score ascending order and FFT order. Each candidate's name is a suffix for `subcarrier`.

    On the circle of subcarriers, the channel is discontinuous where the two band edges meet.
    """
    candidates = [Candidate(0, ("",), is_default=True)]
    occupied = np.flatnonzero(reports.any(axis=(0, 1, 3)))
    if len(occupied) < 8:
        return candidates
    count, values = reports.shape[2], _select_values(reports[:, :, occupied], axis=3)
    # Entry i compares occupied subcarrier i with the previous one, circularly.
    previous, distances = np.roll(values, 1, axis=2), (occupied - np.roll(occupied, 1)) % count
    is_adjacent = distances == distances.min()
    slopes = np.angle((values * previous.conj())[:, :, is_adjacent].sum(axis=(1, 2, 3))) / distances.min()
    predicted = previous * np.exp(1j * slopes[:, None] * distances)[:, None, :, None]
    errors = np.mean(np.abs(values - predicted) ** 2, axis=(0, 1, 3))
    errors = np.maximum(errors, np.quantile(errors, 0.75) + 1e-6)
    if errors.min() > 1:  # Neighbours are uncorrelated, so no discontinuity can show.
        return candidates
    for modifier in ("fft", "fftshift")[: 1 + count % 2]:
        seam = np.searchsorted(occupied, compute_fft_shift(modifier, count)) % len(occupied)
        # A wider gap than at the array's ends is the guard band.
        guard_evidence = np.clip(math.log(distances[seam] / distances[0]), -1, 1.5) * (distances[seam] > 4)
        score = _FFT_ORDER_PRIOR + 4 * (math.log(errors[seam] / errors[0]) + guard_evidence)
        candidates.append(Candidate(score - 3 * (modifier != "fft"), (f"/{modifier}",)))
    return candidates


def list_port_orders(reports: ComplexArray, stored_name: str) -> list[Candidate]:
    """Score the stored order, named `stored_name`, and the orders in which polarisation varies fastest.

    With the right factorisation of the port axis, the correlation of two ports depends only on the offset
    between them.
    """
    port_count = reports.shape[-1]
    stored = Candidate(0, (stored_name,), is_default=True)
    if port_count % 2 or port_count < _MIN_INTERLEAVED_PORTS or not len(reports):
        return [stored]
    stride = -(-len(reports) // max(_MAX_COVARIANCE_ENTRIES // port_count**2, 2))
    values = _select_values(reports[::stride], axis=2)
    vectors = values.reshape(len(values), -1, port_count)
    covariances = (vectors.mT @ vectors.conj()).reshape(len(values), -1)
    covariances /= np.linalg.norm(covariances, axis=1, keepdims=True)
    weight = _FIT_WEIGHT * min(1, math.sqrt(len(values) * port_count / 128))
    candidates = []
    for sizes in _enumerate_factorisations(port_count):
        misfits = _compute_toeplitz_misfits(covariances, sizes)
        score = -weight * float(np.log(misfits + _MISFIT_FLOOR).mean()) + _DIMENSION_PRIOR * len(sizes)
        if sizes[-1] == 2:
            grid = values.reshape(*values.shape[:3], *sizes)
            evidence = _compute_polarisation_evidence(grid)
            if sizes[0] == 2:  # The order of TS 38.214 and Sionna, if the halves are the polarisations.
                evidence -= _compute_polarisation_evidence(grid.swapaxes(3, -1))
            candidates += _list_interleaved_orders(sizes[:-1], score + _INTERLEAVED_PRIOR + evidence)
            score += -max(evidence, 0) if sizes[0] == 2 else _TALL_ARRAY_PRIOR
        if len(sizes) < 3 or sizes[0] == 2:
            candidates.append(stored._replace(score=score))
    return candidates


def _select_values(reports: ComplexArray, axis: int) -> ComplexArray:
    """Return the reports at unit mean power, with `axis` cropped to its centre if they are large."""
    size = reports.shape[axis]
    count = min(max(size * _MAX_VALUES // reports.size, 16), size)
    cropped = reports.take(np.arange(count) + (size - count) // 2, axis)
    reports = cropped if cropped.any(axis=(1, 2, 3)).all() else reports
    scaled = reports / np.abs(reports).max(axis=(1, 2, 3), keepdims=True)
    return np.asarray(scaled / np.sqrt(np.mean(np.abs(scaled) ** 2, axis=(1, 2, 3), keepdims=True)))


def _enumerate_factorisations(port_count: int) -> Iterator[tuple[int, ...]]:
    """Yield the sizes of a linear or planar array, slowest first, with any polarisation at either end."""
    yield (port_count,)
    yield from ((size, port_count // size) for size in range(2, port_count) if port_count % size == 0)
    element_count = port_count // 2
    for size in range(2, element_count):
        if element_count % size == 0:
            yield from {(2, size, element_count // size), (size, element_count // size, 2)}


def _compute_toeplitz_misfits(covariances: ComplexArray, sizes: tuple[int, ...]) -> FloatArray:
    """Return the energy of unit-norm `covariances` [report, port²] outside their multilevel Toeplitz part."""
    coordinates = np.unravel_index(np.arange(math.prod(sizes)), sizes)
    positions = np.ravel_multi_index(coordinates, tuple(2 * size for size in sizes))
    offsets = (positions[:, None] - positions + positions[-1]).ravel()
    counts = np.bincount(offsets)
    sums = np.array([[np.bincount(offsets, row.real), np.bincount(offsets, row.imag)] for row in covariances])
    explained = (sums**2 / np.maximum(counts, 1)).sum(axis=(1, 2))
    free_fraction = 1 - np.count_nonzero(counts) / len(offsets)
    return np.asarray((1 - explained).clip(min=0) / free_fraction)


def _compute_polarisation_evidence(grid: ComplexArray) -> float:
    """Along the last axis, a resolved path has equal magnitudes if the two elements are co-polarised."""
    spectrum = np.abs(np.fft.fftn(grid, axes=tuple(range(2, grid.ndim - 1))))
    mismatch = np.sum(np.diff(spectrum) ** 2) / np.sum(spectrum**2)
    return float(np.interp(mismatch, (0.005, 0.03, 0.1), (-3, 0, 3)))


def _list_interleaved_orders(sizes: tuple[int, ...], score: float) -> list[Candidate]:
    """Statistics do not tell rows from columns. Arrays are rarely tall, and QuaDRiGa's rows vary faster."""
    if len(sizes) == 1:
        return [Candidate(score, (f"column={sizes[0]}+polarisation=2",))]
    slow, fast = sizes
    return [
        Candidate(score + _TALL_ARRAY_PRIOR * (fast > slow), (f"column={slow}+row={fast}+polarisation=2",)),
        Candidate(score + _TALL_ARRAY_PRIOR * (slow > fast), (f"row={slow}+column={fast}+polarisation=2",)),
    ]
