"""A path as a rank-one matrix [delay tap, gain · array row · array column], and fitting one to a residual.

Positions are in bins: taps along the delay axis, and DFT bins along the array's columns and rows. Only the
UE's search and the BS's synthesis use this module, so floating point cannot affect a payload's symbols.
"""

import math
from typing import NamedTuple

import numpy as np

from csilink.codecs.context.paths.distribution import CYCLE
from csilink.common.jit import compile_float_kernel
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray

WINDOW_FACTORS = 1, 3, 8, 32
"""By window symbol: the length of the delay transform, as a multiple of the taps that the report keeps."""
WINDOW_MARGIN = 2
"""Taps on each side of a window in which a path may lie."""

GAINS, _DELAY, _COLUMN, _ROW, _TRIAL, _LINES, PROJECTION, _ROTATED, SPECTRUM = range(9)
_PROBE_BINS, _MAX_MOVE_BINS = 0.06, 0.3


class Geometry(NamedTuple):
    """The sizes of a report's matrix, and the window symbol."""

    sizes: tuple[int, int, int]
    gain_count: int
    window: int


class PathSet(NamedTuple):
    """Unquantised paths. Each is the outer product of its `delay_factors` and `antenna_factors`.

    Attributes:
        positions: float64 [path, delay/column/row], in bins.
        energies: float64 [path].
        delay_factors: complex64 [path, tap], of unit norm.
        antenna_factors: complex64 [path, gain · array row · array column].
    """

    positions: FloatArray
    energies: FloatArray
    delay_factors: ComplexArray
    antenna_factors: ComplexArray


def allocate_paths(count: int, matrix_shape: tuple[int, ...]) -> PathSet:
    """Return `count` uninitialised paths for a matrix of `matrix_shape`."""
    factors = (np.empty((count, size), np.complex64) for size in matrix_shape)
    return PathSet(np.empty((count, 3)), np.empty(count), *factors)


def allocate_vectors(matrix_shape: tuple[int, ...]) -> ComplexArray:
    """Return the workspace of this module's kernels."""
    return np.empty((SPECTRUM + 1, max(matrix_shape[0], 4 * matrix_shape[1])), np.complex64)


@compile_float_kernel
def add_outer_product(
    matrix: ComplexArray, left: ComplexArray, right: ComplexArray, sign: float, vectors: ComplexArray
) -> None:
    """Add `sign` · `left` ⊗ `right` to `matrix`. Real arithmetic on interleaved parts vectorises well."""
    parts, direct, rotated = (
        matrix.view(np.float32),
        right.view(np.float32),
        vectors[_ROTATED].view(np.float32),
    )
    _multiply_by_j(direct, rotated)
    for row in range(len(matrix)):
        re, im = np.float32(sign * left[row].real), np.float32(sign * left[row].imag)
        for index in range(len(direct)):
            parts[row, index] += re * direct[index] + im * rotated[index]


@compile_float_kernel
def combine_rows(
    matrix: ComplexArray, weights: ComplexArray, out: ComplexArray, vectors: ComplexArray
) -> None:
    """Set `out` to conj(`weights`) · `matrix`."""
    parts, first = matrix.view(np.float32), out.view(np.float32)
    second = vectors[_ROTATED].view(np.float32)
    for index in range(parts.shape[1]):
        first[index] = second[index] = 0
    for row in range(len(matrix)):
        re, im = weights[row].real, weights[row].imag
        for index in range(parts.shape[1]):
            first[index] += re * parts[row, index]
            second[index] += im * parts[row, index]
    for index in range(matrix.shape[1]):
        first[2 * index] += second[2 * index + 1]
        first[2 * index + 1] -= second[2 * index]


@compile_float_kernel
def compute_energy(vector: ComplexArray) -> float:
    """Return the squared norm of a contiguous `vector`."""
    parts, energy = vector.view(np.float32), np.float32(0)
    for index in range(len(parts)):
        energy += parts[index] * parts[index]
    return float(energy)


@compile_float_kernel
def compute_matrix_energy(matrix: ComplexArray) -> float:
    """Return the squared Frobenius norm."""
    energy = 0.0
    for row in range(len(matrix)):
        energy += compute_energy(matrix[row])
    return energy


@compile_float_kernel
def copy_matrix(source: ComplexArray, target: ComplexArray) -> None:
    """Copy without the temporary array of a slice assignment."""
    for row in range(len(source)):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@compile_float_kernel
def compute_span(geometry: Geometry, axis: int) -> int:
    """Return the bins in one cycle of a coded position."""
    return geometry.sizes[axis] + (2 * WINDOW_MARGIN if axis == 0 and geometry.window else 0)


@compile_float_kernel
def convert_to_bins(geometry: Geometry, axis: int, position: int) -> float:
    """Return a coded position in bins: a delay from −`WINDOW_MARGIN` on, or an angle around broadside."""
    span = compute_span(geometry, axis)
    margin = span / 2 if axis else min(WINDOW_MARGIN, span / 2)
    return (position / CYCLE * span + margin) % span - margin


@compile_float_kernel
def fill_steering_vector(geometry: Geometry, axis: int, position: float, out: ComplexArray) -> None:
    """Set `out` to the unit-norm response of a path at `position` along `axis`."""
    size = geometry.sizes[axis]
    if size == 1:
        out[0] = 1
    elif axis:
        angle = 2 * math.pi * position / size
        rotation, value = _compute_phasor(angle), _compute_phasor(angle * (1 - size) / 2) / math.sqrt(size)
        for index in range(size):
            out[index], value = value, value * rotation
    else:
        # Tap n of an inverse DFT of length N is proportional to cot(π (n − delay) / N) − j.
        whole = math.floor(position)
        delay = whole + min(max(position - whole, 1e-5), 1 - 1e-5)
        angle = math.pi / (size * WINDOW_FACTORS[geometry.window])
        rotation, value, energy = _compute_phasor(angle), _compute_phasor(-angle * delay), 0.0
        for index in range(size):
            cotangent = value.real / value.imag
            out[index], value, energy = complex(cotangent, -1), value * rotation, energy + cotangent**2 + 1
        parts, scale = out.view(np.float32), np.float32((1 if whole % 2 else -1) / math.sqrt(energy))
        for index in range(2 * size):
            parts[index] *= scale


@compile_float_kernel
def fit_path(
    geometry: Geometry,
    residual: ComplexArray,
    paths: PathSet,
    path: int,
    first_axis: int,
    vectors: ComplexArray,
) -> None:
    """Move a path towards the best fit to `residual`, which includes it, and set `vectors[GAINS]`.

    Only the axes from `first_axis` on move. The path's `delay_factors` follow; `set_gains` does the rest.
    """
    (tap_count, column_count, row_count), gain_count = geometry.sizes, geometry.gain_count
    position, lines, projection = paths.positions[path], vectors[_LINES], vectors[PROJECTION]
    if first_axis == 0 and tap_count > 1:
        parts, direct = residual.view(np.float32), paths.antenna_factors[path].view(np.float32)
        rotated = vectors[_ROTATED].view(np.float32)
        _multiply_by_j(direct, rotated)
        for tap in range(tap_count):
            re = im = np.float32(0)
            for index in range(len(direct)):
                re += parts[tap, index] * direct[index]
                im += parts[tap, index] * rotated[index]
            lines[tap] = complex(re, im)
        position[0] = _refine_position(geometry, 0, position[0], 1, vectors)
        if geometry.window:
            position[0] = min(max(position[0], 0.1 - WINDOW_MARGIN), tap_count + WINDOW_MARGIN - 1)
    fill_steering_vector(geometry, 0, position[0], paths.delay_factors[path])
    combine_rows(residual, paths.delay_factors[path], projection, vectors)

    columns, rows = vectors[_COLUMN], vectors[_ROW]
    if first_axis <= 1 and column_count > 1:
        fill_steering_vector(geometry, 2, position[2], rows)
        for gain in range(gain_count):
            for column in range(column_count):
                total = np.complex64(0)
                for row in range(row_count):
                    total += (
                        projection[(gain * row_count + row) * column_count + column] * rows[row].conjugate()
                    )
                lines[gain * column_count + column] = total
        position[1] = _refine_position(geometry, 1, position[1], gain_count, vectors)
    fill_steering_vector(geometry, 1, position[1], columns)
    for line in range(gain_count * row_count):
        lines[line] = compute_inner_product(columns[:column_count], projection[line * column_count :])
    if first_axis <= 2 and row_count > 1:
        position[2] = _refine_position(geometry, 2, position[2], gain_count, vectors)
    fill_steering_vector(geometry, 2, position[2], rows)
    for gain in range(gain_count):
        vectors[GAINS, gain] = compute_inner_product(rows[:row_count], lines[gain * row_count :])


@compile_float_kernel
def set_gains(geometry: Geometry, paths: PathSet, path: int, vectors: ComplexArray) -> None:
    """Give the path that `fit_path` has just fitted the gains in `vectors[GAINS]`."""
    _, column_count, row_count = geometry.sizes
    factors, columns = paths.antenna_factors[path], vectors[_COLUMN]
    for gain in range(geometry.gain_count):
        for row in range(row_count):
            start, value = (gain * row_count + row) * column_count, vectors[GAINS, gain] * vectors[_ROW, row]
            for column in range(column_count):
                factors[start + column] = value * columns[column]
    paths.energies[path] = compute_energy(vectors[GAINS, : geometry.gain_count])


@compile_float_kernel
def add_path(matrix: ComplexArray, paths: PathSet, path: int, sign: float, vectors: ComplexArray) -> None:
    """Add `sign` times a path to `matrix`."""
    add_outer_product(matrix, paths.delay_factors[path], paths.antenna_factors[path], sign, vectors)


@compile_float_kernel
def synthesise_paths(
    geometry: Geometry, values: IntArray, paths: PathSet, matrix: ComplexArray, vectors: ComplexArray
) -> None:
    """Add to `matrix`, in steps, the paths in `values` [row, field]. `paths` is workspace for one path."""
    gain_count = geometry.gain_count
    for row in range(len(values)):
        for gain in range(gain_count):
            phase = values[row, gain_count + 4 + gain] * (2 * math.pi / CYCLE)
            vectors[GAINS, gain] = values[row, 1 + gain] * _compute_phasor(phase)
        for axis in range(3):
            position = convert_to_bins(geometry, axis, values[row, gain_count + 1 + axis])
            fill_steering_vector(geometry, axis, position, vectors[_DELAY + axis])
        set_gains(geometry, paths, 0, vectors)
        add_outer_product(matrix, vectors[_DELAY], paths.antenna_factors[0], 1.0, vectors)


@compile_float_kernel
def compute_inner_product(left: ComplexArray, right: ComplexArray) -> np.complex64:
    """Return conj(`left`) · `right`, over the length of `left`."""
    total = np.complex64(0)
    for index in range(len(left)):
        total += left[index].conjugate() * right[index]
    return total


@compile_float_kernel
def _refine_position(
    geometry: Geometry, axis: int, position: float, line_count: int, vectors: ComplexArray
) -> float:
    """Take one Newton step on the energy that the steering vector captures of `vectors[_LINES]`."""
    size, trial = geometry.sizes[axis], vectors[_TRIAL, : geometry.sizes[axis]]
    slope = curvature = 0.0
    for side in range(-1, 2):
        fill_steering_vector(geometry, axis, position + side * _PROBE_BINS, trial)
        for line in range(line_count):
            product = compute_inner_product(trial, vectors[_LINES, line * size :])
            energy = float(product.real**2 + product.imag**2)
            slope, curvature = slope + side * energy / 2, curvature + (-energy if side else 2 * energy)
    limit = abs(slope) * (_PROBE_BINS / _MAX_MOVE_BINS)
    return position + _PROBE_BINS * slope / max(curvature, limit, 1e-30)


@compile_float_kernel
def _multiply_by_j(parts: FloatArray, rotated: FloatArray) -> None:
    """Multiply a vector of interleaved parts by j."""
    for index in range(len(parts) // 2):
        rotated[2 * index], rotated[2 * index + 1] = -parts[2 * index + 1], parts[2 * index]


@compile_float_kernel
def _compute_phasor(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))
