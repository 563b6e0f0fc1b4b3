"""The UE's quantiser for one layer's paths. Each symbol minimises D + λR under the context model.

Paths are quantised in order of energy, and each is refitted first, so it absorbs the errors of earlier ones.
"""

import math
from typing import NamedTuple

from csilink.codecs.context.paths.arithmetic import (
    REGISTER_COUNT,
    ArithmeticCoder,
    count_bits_q4,
    terminate_stream,
)
from csilink.codecs.context.paths.distribution import (
    CYCLE,
    LEVEL_COUNT,
    ORIGIN,
    Distribution,
    code_level,
    integrate_level,
)
from csilink.codecs.context.paths.model import (
    MAGNITUDE_LEVELS,
    LayerStart,
    PathFormat,
    PathTable,
    count_phase_levels,
    predict_symbol,
    store_symbol,
)
from csilink.codecs.context.paths.pursuit import Pursuit, estimate_path_bits
from csilink.codecs.context.paths.steering import (
    GAINS,
    Geometry,
    add_path,
    compute_energy,
    compute_matrix_energy,
    compute_span,
    convert_to_bins,
    copy_matrix,
    fit_path,
    set_gains,
)
from csilink.common.jit import compile_float_kernel
from csilink.csi.arrays import ComplexArray
from csilink.integer_nn.dense import DenseLayers

_MAX_REJECTIONS = 3
_MAX_END_BITS = 14  # Of a layer's last flag and the stream's termination.


class QuantiserSettings(NamedTuple):
    """The parameters of one pass.

    Attributes:
        step: The quantiser step.
        symbol_multiplier: λ in the choice of each symbol, in squared steps per bit.
        path_multiplier: λ in the decision to keep a path.
        max_error: The pass ends when its squared error is at most this.
        noise_variance: Of the estimation noise in one entry. Gains are shrunk to match.
    """

    step: float
    symbol_multiplier: float
    path_multiplier: float
    max_error: float
    noise_variance: float


@compile_float_kernel
def quantise_layer(
    layers: DenseLayers,
    path_format: PathFormat,
    coder: ArithmeticCoder,
    distribution: Distribution,
    table: PathTable,
    start: LayerStart,
    geometry: Geometry,
    pursuit: Pursuit,
    errors: ComplexArray,
    planned_count: int,
    count: int,
    settings: QuantiserSettings,
) -> tuple[int, float, float]:
    """Quantise up to `count` paths of `pursuit`, whose residual lacks only the first `planned_count`.

    This advances the encoder, overwrites the paths, and sets `errors` to the target less the result.

    Returns:
        The row after the layer, the squared error, and about the bits that the planned paths need.
    """
    paths, residual, vectors, registers = pursuit.paths, pursuit.residual, pursuit.vectors, coder.registers
    gain_count, step, gains = geometry.gain_count, settings.step, pursuit.vectors[GAINS]
    copy_matrix(pursuit.target, errors)
    row, error, planned_bits, rejection_count, common_phase = (
        start.row,
        compute_matrix_energy(errors),
        0.0,
        0,
        0.0,
    )
    # A later layer can spare the last bit of an earlier one.
    max_length = start.end_q4 // 16 + (start.layer + 1 < path_format.layer_count)
    for path in range(count):
        is_first, saved = row == start.row, (registers[0], registers[1], registers[2], registers[3])
        if (error <= settings.max_error and not is_first) or rejection_count == _MAX_REJECTIONS:
            if path < planned_count:
                planned_bits += estimate_path_bits(geometry, paths.energies[path] / step**2)
            continue
        if path < planned_count:
            add_path(residual, paths, path, 1.0, vectors)
        fit_path(geometry, residual, paths, path, int(is_first and path_format.is_precoder > 0), vectors)
        energy, bits_q4, reduction = compute_energy(gains[:gain_count]) + 1e-30, count_bits_q4(coder), 0.0
        scale = max(0.1, 1 - (gain_count + 1) * settings.noise_variance / energy) / step
        strongest = 0
        for gain in range(gain_count):
            strongest = gain if abs(gains[gain]) > abs(gains[strongest]) else strongest

        is_valid = True
        for field in range(table.symbols.shape[1]):
            level_count = predict_symbol(layers, path_format, coder, distribution, table, start, row, field)
            axis, gain, symbol = field - gain_count - 1, field - gain_count - 4, 0
            if field == 0:
                symbol, is_valid = 1, level_count > 1
                if not is_valid:
                    break
            elif axis < 0:
                magnitude = abs(gains[field - 1]) * scale
                symbol = _choose_magnitude(
                    distribution, magnitude, field - 1 == strongest, settings.symbol_multiplier
                )
            elif gain < 0 and level_count > 1:
                span = compute_span(geometry, axis)
                curvature = energy * scale**2 * math.pi**2 / 3 * (span**2 - 1)
                position = paths.positions[path, axis] / span
                symbol = _choose_angle(distribution, position, curvature, settings.symbol_multiplier)
            elif gain >= 0:
                if gain == 0:
                    fit_path(geometry, residual, paths, path, 3, vectors)
                magnitude, phase = table.values[row, 1 + gain], math.atan2(gains[gain].imag, gains[gain].real)
                if level_count > 1:
                    curvature = magnitude * abs(gains[gain]) * scale * 4 * math.pi**2
                    cycles = (phase - common_phase) / (2 * math.pi)
                    symbol = _choose_angle(distribution, cycles, curvature, settings.symbol_multiplier)
                elif magnitude:  # A precoder's first phase is the reference of all others.
                    common_phase = phase
            if level_count > 1:
                code_level(coder, distribution, symbol)
            store_symbol(distribution, table, row, field, symbol)
            if gain >= 0:
                phase = table.values[row, field] * (2 * math.pi / CYCLE) + common_phase
                value = table.values[row, 1 + gain] * step * complex(math.cos(phase), math.sin(phase))
                reduction += abs(gains[gain]) ** 2 - abs(gains[gain] - value) ** 2
                gains[gain] = value
            elif axis >= 0:
                paths.positions[path, axis] = convert_to_bins(geometry, axis, table.values[row, field])

        bits = (
            (count_bits_q4(coder) - bits_q4) / 16
            if is_valid
            else estimate_path_bits(geometry, energy / step**2)
        )
        is_useful = is_first or not is_valid or reduction > settings.path_multiplier * bits * step**2
        planned_bits += bits if is_useful and path < planned_count else 0
        if is_valid and path_format.max_bits and count_bits_q4(coder) > start.end_q4 - 16 * _MAX_END_BITS:
            with_path = registers[0], registers[1], registers[2], registers[3]
            _end_layer(layers, path_format, coder, distribution, table, start, row + 1)
            is_valid = terminate_stream(coder) <= max_length
            _restore_registers(coder, with_path)
        if is_valid and is_useful:
            set_gains(geometry, paths, path, vectors)
            add_path(residual, paths, path, -1.0, vectors)
            add_path(errors, paths, path, -1.0, vectors)
            row, error = row + 1, compute_matrix_energy(errors)
        else:
            _restore_registers(coder, saved)
            rejection_count = _MAX_REJECTIONS if is_first else rejection_count + 1
    _end_layer(layers, path_format, coder, distribution, table, start, row)
    return row + 1, error, planned_bits


@compile_float_kernel
def _end_layer(
    layers: DenseLayers,
    path_format: PathFormat,
    coder: ArithmeticCoder,
    distribution: Distribution,
    table: PathTable,
    start: LayerStart,
    row: int,
) -> None:
    if predict_symbol(layers, path_format, coder, distribution, table, start, row, 0) > 1:
        code_level(coder, distribution, 0)
    store_symbol(distribution, table, row, 0, 0)


@compile_float_kernel
def _restore_registers(coder: ArithmeticCoder, saved: tuple[int, int, int, int]) -> None:
    for index in range(REGISTER_COUNT):
        coder.registers[index] = saved[index]


@compile_float_kernel
def _choose_magnitude(distribution: Distribution, target: float, is_required: bool, multiplier: float) -> int:
    """Return a neighbour of `target`. The cost of a nonzero one includes its phase's bits and error."""
    best, min_cost, lower = 1, math.inf, min(int(target), MAGNITUDE_LEVELS - 2)
    for level in range(max(lower, int(is_required)), lower + 2):
        bits = math.log2(count_phase_levels(level) / integrate_level(distribution, level)[0])
        cost = (target - level) ** 2 + (target / level / 12 if level else 0.0) + multiplier * bits
        if cost < min_cost:
            best, min_cost = level, cost
    return best


@compile_float_kernel
def _choose_angle(distribution: Distribution, cycles: float, curvature: float, multiplier: float) -> int:
    """Return a level next to `cycles`. An error of x cycles costs `curvature` · x² squared steps."""
    level_count = distribution.registers[LEVEL_COUNT]
    lower = math.floor((cycles - distribution.registers[ORIGIN] / CYCLE) * level_count - 0.5)
    best, min_cost = 0, math.inf
    for offset in range(2):
        level = (lower + offset) % level_count
        frequency, centroid = integrate_level(distribution, level)
        distance = centroid / CYCLE - cycles
        distance -= math.floor(distance + 0.5)
        cost = curvature * distance**2 - multiplier * math.log2(frequency)
        if cost < min_cost:
            best, min_cost = level, cost
    return best
