"""The symbols of a path list, and the context from which each one's distribution is predicted.

A layer is a sequence of rows, strongest path first. Each row is

    continuation flag | magnitude of each gain | delay | column angle | row angle | phase of each gain

and a flag of 0 ends the layer. A path has one gain for each receive antenna and polarisation. Magnitudes are
in quantiser steps. Positions and phases get as many levels as make their error that of one step. Everything
here is integer, so both ends derive the same distributions on any CPU.
"""

from typing import NamedTuple

import numpy as np

from csilink.codecs.context.paths.arithmetic import ArithmeticCoder, count_bits_q4
from csilink.codecs.context.paths.distribution import (
    COMPONENT_COUNT,
    CYCLE,
    LEVEL_COUNT,
    WHOLE,
    Distribution,
    add_box,
    add_category_boxes,
    begin_symbol,
    integrate_level,
    weight_components,
)
from csilink.codecs.context.scales import BUCKET_STARTS, compute_log_feature, find_bucket
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import IntArray
from csilink.integer_nn.dense import DenseLayers
from csilink.integer_nn.fixed_point import ONE, compute_isqrt

NETWORK_NAMES = "header", "continuation", "magnitude", "position", "phase"
HEADER_NETWORK, _CONTINUATION, _MAGNITUDE, _POSITION, _PHASE = range(5)
MAGNITUDE_LEVELS = 1 << 13

_MIN_PATH_BITS = 5  # With fewer bits left, a layer ends without a flag.
_MAX_ANCHORS, _MAX_LAYER_ANCHORS = 48, 32
_LEVELS_PER_BIN_Q4 = 27  # For a magnitude of one step. π / √3 would equal the error of a magnitude.
_MAX_POSITION_LEVELS = 1 << 22
_BIN = 64  # The unit of distances between paths.
_SIDE_EDGES = np.array([0, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 4096])
_ANCHOR_RINGS = np.array([(0, 2), (0, 8), (8, 24), (24, 48), (48, 80), (80, 128), (128, 224), (224, 448)])
_PHASE_BOXES = np.array(  # Centres and half-widths.
    [(0, CYCLE // part) for part in (128, 32, 12, 6, 4, 3)]
    + [(CYCLE // 2, CYCLE // part) for part in (32, 12, 6, 4)]
)
# No entry is within 0.001 of a rounding boundary, so the table is the same on every platform.
_COSINES = np.rint(1024 * np.cos(2 * np.pi * np.arange(256) / 256)).astype(np.int64)
COMMON_FEATURES = 24


class PathFormat(NamedTuple):
    """What the config and the header fix about a path list.

    Attributes:
        sizes: Bins in one cycle of the delay, column and row axes.
        polarisation_count: Of the BS array.
        gain_count: Receive antennas times polarisations.
        layer_count: 1 for a channel.
        max_paths: In one layer.
        is_precoder: 1 if each layer's first delay and first phase are zero, and so not coded.
        window: The header's window symbol.
        max_bits: The bit limit of the whole list, or 0 if there is none.
        level: The quantiser level, or 0 if it is unknown, as for a precoder under `max_bits`.
        energy: The report's energy in squared steps at `level`, or 0.
        has_target: 1 under `target_nmse_db`.
        noise_level: The level of the estimation noise, or 0 if the config gives none.
    """

    sizes: tuple[int, int, int]
    polarisation_count: int
    gain_count: int
    layer_count: int
    max_paths: int
    is_precoder: int
    window: int
    max_bits: int
    level: int
    energy: int
    has_target: int
    noise_level: int


class PathTable(NamedTuple):
    """The rows of all layers.

    Attributes:
        symbols: int64 [row, field], as coded.
        values: int64 [row, field]: the path's norm in Q4 steps, its magnitudes, and its positions and phases
            in units of `CYCLE`.
        directions: int64 [row, gain, re/im]: the gains at unit norm, in Q10.
    """

    symbols: IntArray
    values: IntArray
    directions: IntArray


class LayerStart(NamedTuple):
    """A layer's index, its first row, and the stream length in Q4 bits at which its allocation ends."""

    layer: int
    row: int
    end_q4: int


def allocate_table(path_format: PathFormat) -> PathTable:
    """Return an uninitialised table with rows for the longest list of `path_format`."""
    shape = path_format.layer_count * (path_format.max_paths + 1), 2 * path_format.gain_count + 4
    directions = np.empty((shape[0], path_format.gain_count, 2), np.int64)
    return PathTable(np.empty(shape, np.int64), np.empty(shape, np.int64), directions)


@compile_kernel
def start_layer(path_format: PathFormat, coder: ArithmeticCoder, layer: int, row: int) -> LayerStart:
    """Allocate to `layer` an equal part of the bits that the layers before it have left."""
    used_q4 = count_bits_q4(coder)
    allocation_q4 = (16 * path_format.max_bits - used_q4) // (path_format.layer_count - layer)
    return LayerStart(layer, row, used_q4 + allocation_q4)


@compile_kernel
def count_phase_levels(magnitude: int) -> int:
    """Return 2π · `magnitude`, rounded; at least 1."""
    return max(1, (201 * magnitude + 16) >> 5)


@compile_kernel
def predict_symbol(
    layers: DenseLayers,
    path_format: PathFormat,
    coder: ArithmeticCoder,
    distribution: Distribution,
    table: PathTable,
    start: LayerStart,
    row: int,
    field: int,
) -> int:
    """Build the distribution of a symbol, and return its level count. A count of 1 means an implied 0."""
    gain_count, values = path_format.gain_count, table.values
    remaining_q4 = max(0, start.end_q4 - count_bits_q4(coder)) if path_format.max_bits else 0
    if field == 0:
        is_exhausted = path_format.max_bits and remaining_q4 < 16 * _MIN_PATH_BITS
        level_count = 1 if is_exhausted or row - start.row == path_format.max_paths else 2
        begin_symbol(distribution, _CONTINUATION, level_count, 0)
        add_category_boxes(distribution)
    elif field <= gain_count:
        _prepare_magnitude(path_format, distribution, values, start.row, row, field - 1)
    elif field <= gain_count + 3:
        _prepare_position(path_format, distribution, values, start.row, row, field - gain_count - 1)
    else:
        _prepare_phase(path_format, distribution, table, start.row, row, field - gain_count - 4)
    if distribution.registers[LEVEL_COUNT] > 1:
        extract_format_features(path_format, distribution.features[0])
        _extract_layer_features(path_format, values, start, row, remaining_q4, distribution.features[0])
        weight_components(layers, distribution)
    return int(distribution.registers[LEVEL_COUNT])


@compile_kernel
def store_symbol(distribution: Distribution, table: PathTable, row: int, field: int, symbol: int) -> None:
    """Enter the symbol whose `distribution` was just predicted, and derive its value."""
    gain_count, values = table.directions.shape[1], table.values[row]
    table.symbols[row, field] = symbol
    if field == 0:
        for other in range(1, len(values) if symbol == 0 else 0):
            table.symbols[row, other] = values[other] = 0
        values[0] = 0
    elif field <= gain_count:
        values[field] = symbol
        if field == gain_count:
            values[0] = compute_isqrt(_sum_squares(values[1 : 1 + gain_count]) << 8)
    else:
        values[field] = (
            integrate_level(distribution, symbol)[1] if distribution.registers[LEVEL_COUNT] > 1 else 0
        )
    gain = field - gain_count - 4
    if gain >= 0:
        for part in range(2):
            cosine = _COSINES[((values[field] + (1 << 15) >> 16) - 64 * part) & 255]
            table.directions[row, gain, part] = 16 * values[1 + gain] * cosine // max(1, values[0])


@compile_kernel
def extract_format_features(path_format: PathFormat, features: IntArray) -> None:
    """Fill the first features of any symbol."""
    for axis in range(3):
        features[axis] = compute_log_feature(path_format.sizes[axis] - 1)
    features[3] = ONE * (path_format.polarisation_count - 1)
    features[4] = 3 * compute_log_feature(path_format.gain_count // path_format.polarisation_count - 1)
    features[5] = ONE * (path_format.window > 0)
    features[6] = compute_log_feature(path_format.max_bits // path_format.layer_count)
    features[7], features[8] = path_format.level * (ONE // 256), path_format.noise_level * (ONE // 512)
    features[9], features[10] = ONE * path_format.has_target, ONE * (path_format.layer_count - 1) // 4


@compile_kernel
def _extract_layer_features(
    path_format: PathFormat,
    values: IntArray,
    start: LayerStart,
    row: int,
    remaining_q4: int,
    features: IntArray,
) -> None:
    count, remaining_energy = row - start.row, path_format.energy
    if remaining_energy:
        for earlier in range(start.row, row):
            remaining_energy -= values[earlier, 0] ** 2 >> 8
        features[-1] = compute_log_feature(max(0, remaining_energy))
        features[-2] = compute_log_feature(max(0, -remaining_energy))
        previous_energy = values[row - 1, 0] ** 2 >> 8 if count else path_format.energy
        features[-3] = 2 * (features[-1] - compute_log_feature(previous_energy))
    features[11], features[12] = compute_log_feature(remaining_q4 >> 3), min(remaining_q4 * 8, 2 * ONE)
    features[13], features[14] = ONE * start.layer // 2, compute_log_feature(start.row)
    features[15], features[16] = ONE * (count == 0), ONE * (count == 1)
    features[17] = 2 * compute_log_feature(count)
    if row:
        features[18] = compute_log_feature(values[start.row if count else 0, 0] ** 2 >> 8)
    for age in range(min(count, 3)):
        features[19 + age] = compute_log_feature(values[row - 1 - age, 0] ** 2 >> 8)
    if count:
        features[22] = min(values[row - 1, 0] * (ONE // 64), 2 * ONE)
        features[23] = compute_log_feature(values[start.row + count // 2, 0] ** 2 >> 8)


@compile_kernel
def _prepare_magnitude(
    path_format: PathFormat, distribution: Distribution, values: IntArray, first: int, row: int, gain: int
) -> None:
    begin_symbol(distribution, _MAGNITUDE, MAGNITUDE_LEVELS, 0)
    gain_count, features = path_format.gain_count, distribution.features[0, COMMON_FEATURES:]
    energy = _sum_squares(values[row, 1 : 1 + gain])
    previous_energy = values[row - 1, 0] ** 2 >> 8 if row > first else path_format.energy
    reference = compute_isqrt(previous_energy // gain_count)
    offset = find_bucket(reference) - 36 if previous_energy else 0
    for component in range(COMPONENT_COUNT):  # 48 buckets around the previous path's, and the lowest 16.
        bucket = min(max(component + offset, 0), 47) if component < 48 else component - 48
        low, high = BUCKET_STARTS[bucket], BUCKET_STARTS[bucket + 1]
        unit = CYCLE // MAGNITUDE_LEVELS
        add_box(distribution, component, low * unit, (high - low) * unit, WHOLE)

    scale = compute_log_feature(reference * reference)
    features[0], features[1] = scale, ONE * (gain == gain_count - 1)
    features[2], features[3], features[4] = ONE * gain // gain_count, ONE * (gain % 2), ONE * (gain // 2 % 2)
    features[5], features[6] = compute_log_feature(energy), ONE * (energy == 0)
    if previous_energy:
        remaining = max(0, previous_energy - energy) // (gain_count - gain)
        features[7] = 2 * (compute_log_feature(remaining) - scale)
        features[8] = min(energy * ONE // previous_energy, 2 * ONE)
    if row > first:
        features[9] = 2 * (compute_log_feature(values[row - 1, 1 + gain] ** 2) - scale)
        features[10] = 2 * (compute_log_feature(previous_energy // gain_count) - scale)
        features[11] = min(ONE, _compute_energy_fraction(values, first, gain) * gain_count // 4)
        count, mean, mean_before = min(row - first, 16), 0, 0
        for anchor in range(first, first + count):
            mean += _compute_energy_fraction(values, anchor, gain)
            mean_before += _compute_energy_fraction(values, anchor, max(0, gain - 1))
        features[12] = min(2 * ONE, mean * gain_count // (2 * count))
        features[13] = min(2 * ONE, mean_before * gain_count // (2 * count))
        features[14] = 2 * (
            compute_log_feature(values[max(first, row - 2), 0] ** 2 // (256 * gain_count)) - scale
        )
    for lag in range(min(gain, 6)):
        magnitude = values[row, gain - lag]
        features[15 + lag] = 2 * (compute_log_feature(magnitude * magnitude) - scale) // (1 + (row == first))
        features[21 + lag] = ONE // (1 + magnitude)


@compile_kernel
def _prepare_position(
    path_format: PathFormat, distribution: Distribution, values: IntArray, first: int, row: int, axis: int
) -> None:
    """Paths cluster, so most components lie around the earlier paths, which are called anchors."""
    size, delay_field = path_format.sizes[axis], path_format.gain_count + 1
    field, level_count = delay_field + axis, size * values[row, 0] * _LEVELS_PER_BIN_Q4 + 128 >> 8
    if size == 1 or level_count < 2 or (path_format.is_precoder and row == first and axis == 0):
        begin_symbol(distribution, _POSITION, 1, 0)
        return
    level_count = min(level_count, _MAX_POSITION_LEVELS)
    reference = first if row > first else 0
    centre = values[reference, field] if row else 0
    begin_symbol(distribution, _POSITION, level_count, centre - CYCLE // (2 * level_count))
    unit = CYCLE // (size * _BIN)
    for edge in range(12):
        low, high = _SIDE_EDGES[edge] * unit, _SIDE_EDGES[edge + 1] * unit
        add_box(distribution, 2 * edge, centre + low, high - low, WHOLE)
        add_box(distribution, 2 * edge + 1, centre - high, high - low, WHOLE)
    for component in range(56, COMPONENT_COUNT):
        add_box(distribution, component, centre + component * (CYCLE // 8), CYCLE // 8, WHOLE)

    end = min(row, first + _MAX_ANCHORS)
    for group in range(4):
        # The layer's paths equally; by proximity on the axes so far; the previous path; earlier layers.
        anchors = range(first, end)
        if group == 2:
            anchors = range(max(first, row - 1), row)
        elif group == 3:
            anchors = range(min(first, _MAX_LAYER_ANCHORS))
        total = 0
        for anchor in anchors:
            total += _weight_anchor(path_format, values, anchor, row, axis, group)
        for ring in range(0 if total else 8):  # Without anchors, the 32 components tile the circle.
            add_box(
                distribution, 24 + 8 * group + ring, (8 * group + ring) * (CYCLE // 32), CYCLE // 32, WHOLE
            )
        for anchor in anchors:
            weight = _weight_anchor(path_format, values, anchor, row, axis, group)
            fraction = weight * (WHOLE // 2) // max(total, 1)
            for ring in range(8 if fraction > WHOLE // 512 else 0):
                low, high = _ANCHOR_RINGS[ring, 0] * unit, _ANCHOR_RINGS[ring, 1] * unit
                add_box(
                    distribution, 24 + 8 * group + ring, values[anchor, field] + low, high - low, fraction
                )
                add_box(
                    distribution, 24 + 8 * group + ring, values[anchor, field] - high, high - low, fraction
                )

    features = distribution.features[0, COMMON_FEATURES:]
    features[axis], features[3] = ONE, compute_log_feature(values[row, 0] ** 2 >> 8)
    features[4] = compute_log_feature(size)
    for other in range(3):
        other_size, other_field = path_format.sizes[other], delay_field + other
        if row:
            features[5 + other] = _compute_offset(values[reference, other_field], 2 * ONE // _BIN)
        if other < axis:
            offset = values[row, other_field] - (values[reference, other_field] if row else 0)
            features[8 + other] = _compute_signed_log(_compute_offset(offset, other_size))
    if row > first:
        features[10] = _compute_signed_log(_compute_offset(values[first, delay_field], path_format.sizes[0]))
        features[11] = 2 * (features[3] - compute_log_feature(values[row - 1, 0] ** 2 >> 8))
        _extract_anchor_features(path_format, values, first, end, row, axis, features[12:])


@compile_kernel
def _extract_anchor_features(
    path_format: PathFormat, values: IntArray, first: int, end: int, row: int, axis: int, features: IntArray
) -> None:
    """Describe how the anchors spread along each axis, and how near they are on the axes coded so far."""
    delay_field, count = path_format.gain_count + 1, end - first
    for other in range(3):
        field, size = delay_field + other, path_format.sizes[other]
        spread = lowest = highest = coincident = 0
        for anchor in range(first + 1, end if size > 1 else 0):
            offset = _compute_offset(values[anchor, field] - values[first, field], size)
            spread += compute_log_feature(abs(offset) >> 3)
            lowest, highest = min(lowest, offset), max(highest, offset)
            distance = size * _BIN
            for earlier in range(first, anchor if other == axis and anchor < first + 16 else first):
                distance = min(
                    distance, abs(_compute_offset(values[anchor, field] - values[earlier, field], size))
                )
            coincident += distance < _BIN // 8
        features[other] = 2 * spread // max(1, count - 1)
        if other == axis:
            features[3], features[4] = _compute_signed_log(lowest), _compute_signed_log(highest)
            features[5], features[6] = 2 * spread // max(1, count - 1), ONE * coincident // min(count, 16)
            features[7] = _compute_signed_log(
                _compute_offset(values[row - 1, field] - values[first, field], size)
            )
    if axis:
        nearest, min_distance = first, 1 << 62
        for anchor in range(first, end):
            distance = _compute_squared_distance(path_format, values, anchor, row, axis)
            for index in range(3):
                features[8 + index] += distance < (_BIN // 8) ** 2 << 3 * index
            if distance < min_distance:
                nearest, min_distance = anchor, distance
        for index in range(3):
            features[8 + index] = 3 * compute_log_feature(features[8 + index])
        field = delay_field + axis
        features[11], features[12] = compute_log_feature(min_distance >> 4), ONE * (nearest == first)
        features[13] = compute_log_feature(values[nearest, 0] ** 2 >> 8)
        offset = _compute_offset(values[nearest, field] - values[first, field], path_format.sizes[axis])
        features[14] = _compute_signed_log(offset)


@compile_kernel
def _weight_anchor(
    path_format: PathFormat, values: IntArray, anchor: int, row: int, axis: int, group: int
) -> int:
    norm: int = values[anchor, 0]
    if group == 1 and axis:
        return 1 + (1 << 28) // (256 + _compute_squared_distance(path_format, values, anchor, row, axis))
    return norm if group % 2 else 1


@compile_kernel
def _prepare_phase(
    path_format: PathFormat, distribution: Distribution, table: PathTable, first: int, row: int, gain: int
) -> None:
    """Six predictions, each with ten boxes around it or opposite to it."""
    values, directions, gain_count = table.values, table.directions, path_format.gain_count
    magnitudes, phases = values[row, 1 : 1 + gain_count], values[row, gain_count + 4 :]
    earlier_energy, level_count = _sum_squares(magnitudes[:gain]), count_phase_levels(magnitudes[gain])
    if level_count == 1 or (path_format.is_precoder and row == first and not earlier_energy):
        begin_symbol(distribution, _PHASE, 1, 0)
        return
    begin_symbol(distribution, _PHASE, level_count, -(CYCLE // (2 * level_count)))
    features = distribution.features[0, COMMON_FEATURES:]

    # Each anchor's gain, rotated by the phase between the two paths on the gains so far.
    near_re = near_im = near_weight = all_re = all_im = all_weight = nearest_phase = nearest_magnitude = 0
    min_distance = 1 << 62
    for anchor in range(first, min(row, first + _MAX_ANCHORS)):
        re = im = 0
        for other in range(gain):
            actual, reference = directions[row, other], directions[anchor, other]
            re += actual[0] * reference[0] + actual[1] * reference[1]
            im += actual[1] * reference[0] - actual[0] * reference[1]
        reference = directions[anchor, gain]
        re, im = (re * reference[0] - im * reference[1]) >> 18, (re * reference[1] + im * reference[0]) >> 18
        distance = _compute_squared_distance(path_format, values, anchor, row, 3)
        weight = 1 + (1 << 24) // (1024 + distance)
        near_re, near_im, near_weight = near_re + weight * re, near_im + weight * im, near_weight + weight
        weight = min(values[anchor, 0], 256)
        all_re, all_im, all_weight = all_re + weight * re, all_im + weight * im, all_weight + weight
        if distance < min_distance:
            min_distance, nearest_phase = distance, values[anchor, gain_count + 4 + gain]
            nearest_magnitude = values[anchor, 1 + gain]
    stride = path_format.polarisation_count
    for prediction in range(6):
        phase = strength = 0
        if prediction < 2:
            re, im, weight = (near_re, near_im, near_weight) if prediction else (all_re, all_im, all_weight)
            phase, strength = (
                _compute_angle(re, im),
                min(compute_isqrt(re * re + im * im) * 2 // max(weight, 1), 2 * ONE),
            )
        elif prediction == 2:
            phase, strength = nearest_phase, 2 * compute_log_feature(nearest_magnitude)
        elif prediction == 3 and gain:
            phase, strength = phases[gain - 1], 2 * compute_log_feature(magnitudes[gain - 1])
        elif prediction > 3:  # The gains of one ray are a Kronecker product of polarisations and antennas.
            near, far = (1, stride) if prediction == 4 else (stride, 2 * stride)
            if gain >= near + far:
                phase = phases[gain - near] + phases[gain - far] - phases[gain - near - far]
                weakest = min(magnitudes[gain - near], magnitudes[gain - far], magnitudes[gain - near - far])
                strength = 2 * compute_log_feature(weakest)
        features[prediction] = strength
        features[6 + prediction] = (
            _COSINES[(phase - _compute_angle(all_re, all_im) >> 16) & 255] * 4 if strength else 0
        )
        for box in range(10):
            centre, half_width = phase + _PHASE_BOXES[box, 0], _PHASE_BOXES[box, 1]
            add_box(distribution, 10 * prediction + box, centre - half_width, 2 * half_width, WHOLE)
    for component in range(60, COMPONENT_COUNT):
        add_box(distribution, component, 0, CYCLE, WHOLE)
    features[12], features[13] = (
        compute_log_feature(magnitudes[gain] ** 2),
        compute_log_feature(earlier_energy),
    )
    features[14] = compute_log_feature(values[row, 0] ** 2 >> 8)
    features[15] = compute_log_feature(min_distance >> 6) if row > first else 0
    features[16] = ONE * (earlier_energy == 0)
    features[17 + gain % 8] = ONE
    if gain:
        features[25] = 4 * (compute_log_feature(magnitudes[gain]) - compute_log_feature(magnitudes[gain - 1]))


@compile_kernel
def _compute_offset(difference: int, size: int) -> int:
    """Return a difference of positions as a signed distance in 64ths of a bin, the shorter way around."""
    return (((difference + CYCLE // 2) & (CYCLE - 1)) - CYCLE // 2) * size * _BIN >> 24


@compile_kernel
def _compute_squared_distance(
    path_format: PathFormat, values: IntArray, anchor: int, row: int, axis_count: int
) -> int:
    distance = 0
    for axis in range(axis_count):
        field = path_format.gain_count + 1 + axis
        distance += _compute_offset(values[row, field] - values[anchor, field], path_format.sizes[axis]) ** 2
    return distance


@compile_kernel
def _compute_signed_log(offset: int) -> int:
    logarithm = 2 * compute_log_feature(abs(offset) >> 4)
    return logarithm if offset >= 0 else -logarithm


@compile_kernel
def _compute_energy_fraction(values: IntArray, row: int, gain: int) -> int:
    fraction_q12: int = (16 * values[row, 1 + gain]) ** 2 * ONE // max(1, values[row, 0] ** 2)
    return fraction_q12


@compile_kernel
def _compute_angle(re: int, im: int) -> int:
    """Return atan2(`im`, `re`) in units of `CYCLE`, by bisection in the table of cosines."""
    index = 0 if im >= 0 else 128
    for bit in range(6, -1, -1):
        middle = index + (1 << bit)
        if im * _COSINES[middle] >= re * _COSINES[(middle - 64) & 255]:
            index = middle
    return (index << 16) + (1 << 15)


@compile_kernel
def _sum_squares(magnitudes: IntArray) -> int:
    energy = 0
    for index in range(len(magnitudes)):
        energy += magnitudes[index] * magnitudes[index]
    return energy
