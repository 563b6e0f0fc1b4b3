"""The UE's greedy decomposition of a matrix into off-grid paths: matching pursuit with Newton refinement."""

import math
from typing import NamedTuple

import numpy as np

from csilink.codecs.context.paths.steering import (
    PROJECTION,
    SPECTRUM,
    WINDOW_FACTORS,
    Geometry,
    PathSet,
    add_path,
    combine_rows,
    compute_energy,
    compute_inner_product,
    compute_matrix_energy,
    copy_matrix,
    fill_steering_vector,
    fit_path,
    set_gains,
)
from csilink.codecs.context.rate import LAGRANGE_MULTIPLIER
from csilink.common.jit import compile_float_kernel
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray

RUNNING, CONVERGED, DENSE = range(3)
"""Why a call of `extend_paths` ended. `DENSE`: what is left is worth coding, but not as paths."""

_HALF_TAP_GAIN = 0.58  # Two taps hold 81% of a path between them, and their sum has twice the noise.
_DETECTION_MARGIN = 0.75  # The search grid may miss this fraction of a path's energy.
_MIN_COHERENCE = 0.02
_NEIGHBOUR_ROUNDS = 2


class Pursuit(NamedTuple):
    """One matrix and the workspace of its decomposition.

    Attributes:
        target: complex64 [tap, gain · port], of about unit norm.
        residual: `target` less the paths so far.
        paths: Those paths.
        vectors: See `allocate_vectors`.
        dictionary: complex64 [port, angle]: steering vectors at every half bin.
        bounds: float64 [half tap]: the energy of the best path at each delay, when it was last searched.
        precoder: complex64 [subband, port] at unit norm per subband. It has no rows for a channel.
        transforms: complex64 [to subbands or to taps, output, input]: conjugates of the unitary DFT matrices.
        subbands: Workspace in the shape of `precoder`.
    """

    target: ComplexArray
    residual: ComplexArray
    paths: PathSet
    vectors: ComplexArray
    dictionary: ComplexArray
    bounds: FloatArray
    precoder: ComplexArray
    transforms: ComplexArray
    subbands: ComplexArray


class StopRule(NamedTuple):
    """A pursuit converges at whichever limit it reaches first.

    Attributes:
        min_energy: Of a path that is worth its bits.
        max_error: Of the residual.
        max_bits: As `estimate_bits` predicts them, at the step for which the last path is just worth coding.
    """

    min_energy: float
    max_error: float
    max_bits: float


@compile_float_kernel
def count_parameters(geometry: Geometry) -> int:
    """Return the number of real parameters of a path."""
    tap_count, column_count, row_count = geometry.sizes
    return 2 * geometry.gain_count + (tap_count > 1) + (column_count > 1) + (row_count > 1)


@compile_float_kernel
def estimate_path_bits(geometry: Geometry, energy: float) -> float:
    """Predict the bits of a path of `energy` in squared steps, without the networks."""
    (tap_count, column_count, row_count), gain_count = geometry.sizes, geometry.gain_count
    axis_count = count_parameters(geometry) - 2 * gain_count
    return (
        0.6 * math.log2(tap_count * column_count * row_count)
        + gain_count * math.log2(1 + 4 * energy / gain_count)
        + axis_count / 2 * math.log2(1 + 3 * energy)
    )


@compile_float_kernel
def estimate_bits(geometry: Geometry, energies: FloatArray, step: float) -> float:
    """Predict the bits of paths with `energies` under the quantiser step `step`."""
    bits = 0.0
    for path in range(len(energies)):
        bits += estimate_path_bits(geometry, energies[path] / step**2)
    return bits


@compile_float_kernel
def compute_break_even_energy(geometry: Geometry) -> float:
    """Return the energy, in squared steps, at which a path just pays for its bits and its rounding error."""
    energy = 2.0
    for _ in range(4):
        energy = LAGRANGE_MULTIPLIER * estimate_path_bits(geometry, energy) + count_parameters(geometry) / 12
    return energy


@compile_float_kernel
def compute_noise_peak(geometry: Geometry) -> float:
    """Return the typical energy of the best path in white noise of unit variance per entry."""
    logarithm = math.log(2 * geometry.sizes[0] * geometry.sizes[1] * geometry.sizes[2])
    return geometry.gain_count + logarithm + math.sqrt((geometry.gain_count - 1) * logarithm)


@compile_float_kernel
def extend_paths(
    geometry: Geometry, pursuit: Pursuit, count: int, rule: StopRule, max_steps: int, selects_window: bool
) -> tuple[int, int, int]:
    """Add paths to the first `count`, for at most `max_steps` searches of one delay.

    Returns:
        `RUNNING`, `CONVERGED` or `DENSE`; the path count; and the window symbol.
    """
    paths, residual, bounds, vectors = pursuit.paths, pursuit.residual, pursuit.bounds, pursuit.vectors
    break_even, error = compute_break_even_energy(geometry), compute_matrix_energy(residual)
    noise_ratio = compute_noise_peak(geometry) / residual.size
    for _ in range(max_steps):
        if count and error <= rule.max_error:
            return CONVERGED, count, geometry.window
        if count == len(paths.energies):
            return DENSE, count, geometry.window
        # Lazy greedy search: subtracting a path seldom raises the best energy at any delay.
        best = _find_largest(bounds)
        bounds[best] = _search_delay(geometry, pursuit, best, paths.positions[count])
        if bounds[best] < 0.9 * bounds[_find_largest(bounds)]:
            continue
        min_energy = max(rule.min_energy, noise_ratio * error) if count else 0.0
        energy = 0.0
        if bounds[best] >= _DETECTION_MARGIN * min_energy:
            if len(pursuit.precoder) and not count:
                paths.positions[0, 0] = 0
            for first_axis in 1, _get_first_axis(pursuit, count):
                fit_path(geometry, residual, paths, count, first_axis, vectors)
                set_gains(geometry, paths, count, vectors)
            energy = paths.energies[count]
        if energy <= min_energy:
            is_dense = min_energy > rule.min_energy or (not count)
            return DENSE if is_dense else CONVERGED, count, geometry.window
        add_path(residual, paths, count, -1.0, vectors)
        count += 1
        for _ in range(_NEIGHBOUR_ROUNDS):
            if len(pursuit.precoder):
                refit_subbands(pursuit, residual, True)
            for path in range(count):
                if (
                    _estimate_coherence(geometry, paths.positions[path], paths.positions[count - 1])
                    > _MIN_COHERENCE
                ):
                    update_path(geometry, pursuit, path)
        if count < 8 or count % (1 + count // 4) == 0:
            if selects_window and (count <= 2 or count % 3 == 0):
                geometry = _select_window(geometry, pursuit, count, 0.1 * energy)
            for path in range(count):
                update_path(geometry, pursuit, path)
            reset_bounds(pursuit, False)
        error = compute_matrix_energy(residual)
        if estimate_bits(geometry, paths.energies[:count], math.sqrt(energy / break_even)) > rule.max_bits:
            return CONVERGED, count, geometry.window
    return RUNNING, count, geometry.window


@compile_float_kernel
def reset_bounds(pursuit: Pursuit, is_new: bool) -> None:
    """Bound each delay's best path by its energy and, unless `is_new`, by 1.3 times the last bound."""
    residual, bounds = pursuit.residual, pursuit.bounds
    following = compute_energy(residual[0])
    for tap in range(len(residual)):
        energy, following = following, compute_energy(residual[(tap + 1) % len(residual)])
        for half in range(2):
            bound = energy + half * following
            bounds[2 * tap + half] = bound if is_new else min(bound, 1.3 * bounds[2 * tap + half])


@compile_float_kernel
def update_path(geometry: Geometry, pursuit: Pursuit, path: int) -> None:
    """Refit one path with all the others held."""
    add_path(pursuit.residual, pursuit.paths, path, 1.0, pursuit.vectors)
    fit_path(geometry, pursuit.residual, pursuit.paths, path, _get_first_axis(pursuit, path), pursuit.vectors)
    set_gains(geometry, pursuit.paths, path, pursuit.vectors)
    add_path(pursuit.residual, pursuit.paths, path, -1.0, pursuit.vectors)


@compile_float_kernel
def refit_subbands(pursuit: Pursuit, residual: ComplexArray, updates_target: bool) -> float:
    """Return the SGCS, summed over subbands, of the approximation `pursuit.target` − `residual`.

    With `updates_target`, also give each subband of the target the complex factor that suits the
    approximation best, as `maps.precoders.fitting.refit_precoder` does, and update `residual` to match.
    """
    target, subbands, vectors, precoder = pursuit.target, pursuit.subbands, pursuit.vectors, pursuit.precoder
    subband_count, port_count = subbands.shape
    factors, similarity, mean_weight = vectors[SPECTRUM], 0.0, 1e-20
    _subtract_from(target, residual)
    for subband in range(subband_count):
        combine_rows(residual, pursuit.transforms[0, subband], subbands[subband], vectors)
        product = compute_inner_product(subbands[subband], precoder[subband])
        factors[subband] = product / (compute_energy(subbands[subband]) + 1e-20)
        similarity += (factors[subband].conjugate() * product).real
        mean_weight += abs(factors[subband]) ** 2 / subband_count
    if updates_target:
        for subband in range(subband_count):
            factor = factors[subband]
            step = np.complex64(factor.conjugate() / max(abs(factor) ** 2, mean_weight))
            for port in range(port_count):
                subbands[subband, port] += step * (precoder[subband, port] - factor * subbands[subband, port])
        for tap in range(subband_count):
            combine_rows(subbands, pursuit.transforms[1, tap], target[tap], vectors)
    _subtract_from(target, residual)
    return similarity


@compile_float_kernel
def _subtract_from(minuend: ComplexArray, matrix: ComplexArray) -> None:
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            matrix[row, column] = minuend[row, column] - matrix[row, column]


@compile_float_kernel
def _get_first_axis(pursuit: Pursuit, path: int) -> int:
    """A precoder's first path stays at delay 0."""
    return 1 if len(pursuit.precoder) and path == 0 else 0


@compile_float_kernel
def _find_largest(values: FloatArray) -> int:
    best = 0
    for index in range(len(values)):
        if values[index] > values[best]:
            best = index
    return best


@compile_float_kernel
def _search_delay(geometry: Geometry, pursuit: Pursuit, half_tap: int, position: FloatArray) -> float:
    """Set `position` to the search grid's best path at the delay `half_tap` / 2. Returns its energy."""
    residual, vectors, (port_count, angle_count) = pursuit.residual, pursuit.vectors, pursuit.dictionary.shape
    tap, half = half_tap // 2, half_tap % 2
    if half and len(residual) == 1:
        return 0.0
    line, spectrum, following = vectors[PROJECTION], vectors[SPECTRUM], (tap + 1) % len(residual)
    for index in range(residual.shape[1]):
        line[index] = residual[tap, index] - np.float32(half) * residual[following, index]
    energies = vectors[0].view(np.float32)
    for angle in range(angle_count):
        energies[angle] = 0
    for gain in range(geometry.gain_count):
        combine_rows(pursuit.dictionary, line[gain * port_count :], spectrum, vectors)
        for angle in range(angle_count):
            energies[angle] += spectrum[angle].real ** 2 + spectrum[angle].imag ** 2
    best, column_angles = (
        _find_largest(energies[:angle_count]),
        2 * geometry.sizes[1] if geometry.sizes[1] > 1 else 1,
    )
    position[0], position[1], position[2] = half_tap / 2, best % column_angles / 2, best // column_angles / 2
    return float(energies[best]) * (_HALF_TAP_GAIN if half else 1.0)


@compile_float_kernel
def _estimate_coherence(geometry: Geometry, first: FloatArray, second: FloatArray) -> float:
    """Return the envelope of the squared correlation of two paths."""
    coherence = 1.0
    for axis in range(3):
        size = geometry.sizes[axis]
        distance = abs(first[axis] - second[axis])
        distance -= size * math.floor(distance / size + 0.5)
        coherence /= 1 + 6 * distance**2
    return coherence


@compile_float_kernel
def _select_window(geometry: Geometry, pursuit: Pursuit, count: int, min_reduction: float) -> Geometry:
    """Switch to the window under which the paths leave the least error, if it gains `min_reduction`."""
    best, min_error = geometry, compute_matrix_energy(pursuit.residual) - min_reduction
    for window in range(len(WINDOW_FACTORS)):
        if window != geometry.window:
            candidate = Geometry(geometry.sizes, geometry.gain_count, window)
            error = subtract_paths(candidate, pursuit, count)
            if error < min_error:
                best, min_error = candidate, error
    subtract_paths(best, pursuit, count)
    return best


@compile_float_kernel
def subtract_paths(geometry: Geometry, pursuit: Pursuit, count: int) -> float:
    """Set the residual to the target less the first `count` paths, and return its energy."""
    copy_matrix(pursuit.target, pursuit.residual)
    for path in range(count):
        fill_steering_vector(geometry, 0, pursuit.paths.positions[path, 0], pursuit.paths.delay_factors[path])
        add_path(pursuit.residual, pursuit.paths, path, -1.0, pursuit.vectors)
    return compute_matrix_energy(pursuit.residual)


@compile_float_kernel
def load_paths(
    geometry: Geometry, pursuit: Pursuit, source: PathSet, order: IntArray, planned_count: int
) -> None:
    """Copy the paths `order` of `source`, and refit the first `planned_count` without the rest."""
    paths = pursuit.paths
    for path in range(len(order)):
        paths.energies[path] = source.energies[order[path]]
        for axis in range(3):
            paths.positions[path, axis] = source.positions[order[path], axis]
        copy_matrix(source.antenna_factors[order[path] : order[path] + 1], paths.antenna_factors[path:])
    subtract_paths(geometry, pursuit, planned_count)
    for _ in range(2 if len(pursuit.precoder) else 1):
        if len(pursuit.precoder):
            refit_subbands(pursuit, pursuit.residual, True)
        for path in range(planned_count):
            update_path(geometry, pursuit, path)


@compile_float_kernel
def solve_step(geometry: Geometry, energies: FloatArray, bits: float, step: float) -> float:
    """Return the step at which paths of `energies` take `bits`, by Newton's method from `step`."""
    slope = len(energies) * count_parameters(geometry)
    for _ in range(4):
        step *= 2 ** min(max((estimate_bits(geometry, energies, step) - bits) / slope, -2), 2)
    return step
