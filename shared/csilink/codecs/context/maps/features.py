"""The networks' inputs for one cell.

Predictors are complex values of which the cell is likely to be a real combination: its neighbours, and what a
single path through them would put here. Features are invariant to the map's phase.
Both are mirrored so that the peak lies the same way from every cell. All arithmetic is integer.
"""

import numpy as np

from csilink.codecs.context.maps.state import (
    BORDER,
    LAST_RING_COUNT,
    REMAINING_BITS,
    REMAINING_ENERGY,
    CoefficientState,
    MapGeometry,
)
from csilink.codecs.context.scales import compute_log_feature
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import IntArray
from csilink.integer_nn.fixed_point import ONE

PREDICTOR_BITS = 4
PREDICTOR_COUNT = 12
"""Four neighbours along each axis; the diagonal; two rank-one estimates; the next array row."""
_PAIRS = np.array(
    [
        (0, 1),
        (1, 2),
        (0, 3),
        (4, 5),
        (5, 6),
        (4, 7),
        (0, 4),
        (0, 8),
        (4, 8),
        (0, 9),
        (4, 9),
        (0, 10),
        (4, 10),
        (9, 10),
        (0, 11),
        (4, 11),
    ]
)
_SIDE_FEATURES = 4 + PREDICTOR_COUNT + len(_PAIRS)
CODING_FEATURES, REFINING_FEATURES = 64, 128
REFINING_PREDICTOR_COUNT = 2 * PREDICTOR_COUNT + 1
_MAX_PREDICTOR = 1 << (15 + PREDICTOR_BITS)


@compile_kernel
def extract_coding_features(
    geometry: MapGeometry,
    state: CoefficientState,
    row: int,
    column: int,
    features: IntArray,
    predictors: IntArray,
) -> None:
    """Fill `features` [CODING_FEATURES] and `predictors` [PREDICTOR_COUNT, re/im] from the earlier rings."""
    _extract_quadrant_features(geometry, state, row, column, 1, features, predictors)
    _extract_position_features(geometry, state, row, column, features[_SIDE_FEATURES:])


@compile_kernel
def extract_refining_features(
    geometry: MapGeometry,
    state: CoefficientState,
    row: int,
    column: int,
    features: IntArray,
    predictors: IntArray,
) -> None:
    """Fill the refining network's inputs from both sides of the cell and the cell itself."""
    extract_coding_features(geometry, state, row, column, features, predictors)
    outward, centre = features[CODING_FEATURES:], REFINING_PREDICTOR_COUNT - 1
    _extract_quadrant_features(geometry, state, row, column, -1, outward, predictors[PREDICTOR_COUNT:])
    _copy_predictor(state.values, row + BORDER, column + BORDER, predictors[centre], 1 << PREDICTOR_BITS)
    rest = outward[_SIDE_FEATURES:]
    rest[0] = compute_log_feature(_compute_energy(predictors[centre]) >> (2 * PREDICTOR_BITS - 2))
    for predictor in range(centre):
        rest[1 + predictor] = _compute_correlation(predictors[centre], predictors[predictor])
    for index in range(REFINING_FEATURES - CODING_FEATURES - _SIDE_FEATURES - REFINING_PREDICTOR_COUNT):
        predictor = (0, 1, 4, 5, 8, 9, 11)[index]
        rest[REFINING_PREDICTOR_COUNT + index] = _compute_correlation(
            predictors[predictor], predictors[PREDICTOR_COUNT + predictor]
        )


@compile_kernel
def _extract_quadrant_features(
    geometry: MapGeometry,
    state: CoefficientState,
    row: int,
    column: int,
    inward: int,
    features: IntArray,
    predictors: IntArray,
) -> None:
    """Describe the quadrant of the neighbourhood towards the peak, or with `inward` = -1 away from it."""
    values, unit = state.values, 1 << PREDICTOR_BITS
    up = inward * (-1 if row >= geometry.peak_row else 1)
    left = inward * (-1 if column >= geometry.peak_column else 1)
    next_row_column = column + left * geometry.row_stride
    i, j = row + BORDER, column + BORDER
    features[1] = _extract_line_predictors(values, i, j, up, 0, state.column_energy[j], predictors)
    features[2] = _extract_line_predictors(values, i, j, 0, left, state.row_energy[i], predictors[4:])
    _copy_predictor(values, i + up, j + left, predictors[8], unit)
    _complete_rank_one(values, i, j, i + up, j + left, left, 3, predictors[9])
    _complete_rank_one(
        values, i, j, geometry.peak_row + BORDER, geometry.peak_column + BORDER, 0, 1, predictors[10]
    )
    # Where there is no next array row, a zero of the border is used.
    next_row_column = (
        next_row_column + BORDER if geometry.row_stride and 0 <= next_row_column < geometry.columns else 0
    )
    _copy_predictor(values, i, next_row_column, predictors[11], unit)
    features[3] = compute_log_feature(state.column_energy[next_row_column])
    near = (
        2 * (_compute_energy(predictors[0]) + _compute_energy(predictors[4]))
        + _compute_energy(predictors[1])
        + _compute_energy(predictors[5])
        + _compute_energy(predictors[8])
    )
    features[0] = compute_log_feature(near >> (2 * PREDICTOR_BITS + 2))
    known = 0
    for predictor in range(PREDICTOR_COUNT):
        energy = _compute_energy(predictors[predictor])
        features[4 + predictor] = compute_log_feature(energy >> (2 * PREDICTOR_BITS - 2)) if energy else 0
        known += energy > 0
    for pair in range(len(_PAIRS)):
        features[4 + PREDICTOR_COUNT + pair] = 0
    for pair in range(len(_PAIRS) if known > 1 else 0):
        features[4 + PREDICTOR_COUNT + pair] = _compute_correlation(
            predictors[_PAIRS[pair, 0]], predictors[_PAIRS[pair, 1]]
        )


@compile_kernel
def _extract_position_features(
    geometry: MapGeometry, state: CoefficientState, row: int, column: int, features: IntArray
) -> None:
    down, across = row - geometry.peak_row, column - geometry.peak_column
    up, left = -1 if down >= 0 else 1, -1 if across >= 0 else 1
    i, j, values = row + BORDER, column + BORDER, state.values
    for index in range(4):
        features[index] = compute_log_feature(state.row_energy[i + up * (index - 1)])
        features[4 + index] = compute_log_feature(state.column_energy[j + left * (index - 1)])
    # The nearest cells of earlier rings that are not on the cell's row or column.
    features[8] = compute_log_feature(
        4 * (_compute_energy(values[i + 2 * up, j + left]) + _compute_energy(values[i + up, j + 2 * left]))
    )
    features[9] = compute_log_feature(
        4 * (_compute_energy(values[i + 2 * up, j - left]) + _compute_energy(values[i + 3 * up, j - left]))
    )
    features[10] = compute_log_feature(
        4 * (_compute_energy(values[i - up, j + 2 * left]) + _compute_energy(values[i - up, j + 3 * left]))
    )
    features[11] = compute_log_feature(
        _compute_energy(values[geometry.peak_row + BORDER, geometry.peak_column + BORDER])
    )
    features[12] = compute_log_feature(state.row_energy[geometry.peak_row + BORDER])
    features[13] = compute_log_feature(state.column_energy[geometry.peak_column + BORDER])
    features[14] = compute_log_feature(max(0, state.counters[REMAINING_ENERGY]))
    features[15] = 2 * compute_log_feature(state.counters[LAST_RING_COUNT])
    features[16] = 2 * compute_log_feature(geometry.scale >> 4)
    features[17], features[18] = 2 * compute_log_feature(abs(down)), 2 * compute_log_feature(abs(across))
    features[19], features[20] = ONE * up // 2, ONE * left // 2
    features[21], features[22] = ONE * (down == 0), ONE * (across == 0)
    features[23], features[24] = compute_log_feature(geometry.rows), compute_log_feature(geometry.columns)
    features[25], features[26] = compute_log_feature(geometry.rings), compute_log_feature(geometry.row_stride)
    delay = (geometry.peak_delay + down + geometry.rows // 4) % geometry.rows - geometry.rows // 4
    features[27], features[28] = (
        2 * compute_log_feature(max(0, delay)),
        2 * compute_log_feature(max(0, -delay)),
    )
    period = max(1, geometry.row_stride)
    features[29] = 2 * compute_log_feature(abs((across + period // 2) % period - period // 2))
    other_polarisation = (
        column + geometry.columns // 2
    ) % geometry.columns + BORDER  # The other polarisation, if there are two.
    features[30], features[31] = (
        compute_log_feature(4 * _compute_energy(values[i, other_polarisation])),
        compute_log_feature(state.column_energy[other_polarisation]),
    )
    if geometry.peak:  # A precoder has no ring count or delay, so those features carry its rate.
        remaining_bits = max(0, state.counters[REMAINING_BITS])
        features[25], features[27] = (
            2 * compute_log_feature(remaining_bits // (ONE // 2)),
            min(remaining_bits // 16, 2 * ONE),
        )
        features[28] = compute_log_feature(geometry.budget // ONE) - geometry.level * (ONE // 256)


@compile_kernel
def _extract_line_predictors(
    values: IntArray, i: int, j: int, di: int, dj: int, energy: int, predictors: IntArray
) -> int:
    """Set four predictors along a line of `energy`. Returns the far one's distance as a feature."""
    if not energy:
        for predictor in range(4):
            predictors[predictor, 0] = predictors[predictor, 1] = 0
        return 0
    for step in range(3):
        _copy_predictor(
            values, i + (step + 1) * di, j + (step + 1) * dj, predictors[step], 1 << PREDICTOR_BITS
        )
    for distance in range(4, BORDER + 1):
        _copy_predictor(
            values, i + distance * di, j + distance * dj, predictors[3], (4 << PREDICTOR_BITS) // distance
        )
        if predictors[3, 0] or predictors[3, 1]:
            return 4 * ONE // distance
    return 0


@compile_kernel
def _complete_rank_one(
    values: IntArray, i: int, j: int, row: int, column: int, step: int, count: int, predictor: IntArray
) -> None:
    """Scale cell (`row`, j) by the least-squares ratio of rows i and `row`, over `count` columns."""
    source = values[row, j]
    if not (source[0] or source[1]):
        predictor[0] = predictor[1] = 0
        return
    re = im = 0
    energy = 1
    for index in range(count):
        value, other = values[i, column + index * step], values[row, column + index * step]
        re += value[0] * other[0] + value[1] * other[1]
        im += value[1] * other[0] - value[0] * other[1]
        energy += 2 * _compute_energy(other)
    products = re * source[0] - im * source[1], re * source[1] + im * source[0]
    for part in range(2):
        estimate = ((products[part] << (PREDICTOR_BITS + 2)) // energy + 1) >> 1 if products[part] else 0
        predictor[part] = min(max(estimate, -_MAX_PREDICTOR), _MAX_PREDICTOR)


@compile_kernel
def _copy_predictor(values: IntArray, i: int, j: int, predictor: IntArray, factor: int) -> None:
    predictor[0], predictor[1] = values[i, j, 0] * factor, values[i, j, 1] * factor


@compile_kernel
def _compute_energy(value: IntArray) -> int:
    energy: int = value[0] * value[0] + value[1] * value[1]
    return energy


@compile_kernel
def _compute_correlation(a: IntArray, b: IntArray) -> int:
    """Return the signed square of the cosine between two predictors, in Q12."""
    dot = a[0] * b[0] + a[1] * b[1]
    if not dot:
        return 0
    cross = a[0] * b[1] - a[1] * b[0]
    while abs(dot) + abs(cross) >= 1 << 24:
        dot, cross = dot >> 4, cross >> 4
    cosine: int = dot * abs(dot) * ONE // (dot * dot + cross * cross)
    return cosine
