"""The distribution of one symbol: a mixture of uniform boxes on a circle, in integers.

The context lays out the boxes of 64 components, and a network weights the components. A symbol's levels
divide the circle evenly, so the same density serves every quantiser resolution.
"""

from typing import NamedTuple

import numpy as np

from csilink.codecs.context.paths.arithmetic import ArithmeticCoder, code_interval, peek_frequency
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import FloatArray, IntArray
from csilink.integer_nn.dense import DenseLayers, QuantisedInputs, apply_dense
from csilink.integer_nn.fixed_point import apply_relu, compute_softmax_numerators

CYCLE = 1 << 24
"""The circumference of the circle."""
WHOLE = 1 << 16
"""The sum of the fractions of one component's boxes."""
FEATURE_COUNT, COMPONENT_COUNT = 64, 64
LAYER_WIDTHS = FEATURE_COUNT, 96, 96, COMPONENT_COUNT
FLOOR_BITS = 10
"""A uniform density has at least the weight 2**-`FLOOR_BITS`, which bounds the cost of an outlier."""
MAX_BOXES = 2304

_START, _WIDTH, _COMPONENT, _FRACTION, _DENSITY = range(5)
_BOX_COUNT, LEVEL_COUNT, ORIGIN, NETWORK, _TOTAL = range(5)


class Distribution(NamedTuple):
    """The workspace in which one symbol's distribution is built.

    Attributes:
        boxes: int64 [start/width/component/fraction/density, box].
        registers: int64: the box count, the level count, the start of level 0, the network's index, and
            the sum of all frequencies.
        features: int32 [1, feature], in Q12.
        activations: int32 [hidden or output layer, unit].
        inputs: Workspace of the dense layers.
    """

    boxes: IntArray
    registers: IntArray
    features: IntArray
    activations: IntArray
    inputs: QuantisedInputs


def allocate_distribution() -> Distribution:
    """Return a workspace for one thread."""
    width = max(LAYER_WIDTHS)
    return Distribution(
        np.empty((5, MAX_BOXES), np.int64),
        np.zeros(5, np.int64),
        np.empty((1, FEATURE_COUNT), np.int32),
        np.empty((2, width), np.int32),
        QuantisedInputs(np.empty((1, width), np.int8), np.empty(1, np.int64), np.empty(1, np.int64)),
    )


@compile_kernel
def begin_symbol(distribution: Distribution, network: int, level_count: int, origin: int) -> None:
    """Clear the boxes and features. Level 0 will start at `origin`."""
    registers = distribution.registers
    registers[_BOX_COUNT], registers[LEVEL_COUNT] = 0, level_count
    registers[ORIGIN], registers[NETWORK] = origin, network
    for index in range(FEATURE_COUNT):
        distribution.features[0, index] = 0


@compile_kernel
def add_box(distribution: Distribution, component: int, start: int, width: int, fraction: int) -> None:
    """Spread `fraction` / `WHOLE` of a component's probability over [`start`, `start` + `width`)."""
    boxes, registers = distribution.boxes, distribution.registers
    box = registers[_BOX_COUNT]
    boxes[_START, box] = (start - registers[ORIGIN]) & (CYCLE - 1)
    boxes[_WIDTH, box] = min(max(width, 1), CYCLE)
    boxes[_COMPONENT, box], boxes[_FRACTION, box] = component, fraction
    registers[_BOX_COUNT] = box + 1


@compile_kernel
def add_category_boxes(distribution: Distribution) -> None:
    """Give each component one level, for a symbol that has no order."""
    level_count = distribution.registers[LEVEL_COUNT]
    width = CYCLE // level_count
    for level in range(level_count):
        for component in range(level, COMPONENT_COUNT, level_count):
            add_box(distribution, component, level * width, width, WHOLE)


@compile_kernel
def weight_components(layers: DenseLayers, distribution: Distribution) -> None:
    """Run the symbol's network on the features, and set the density of each box."""
    boxes, inputs, first = distribution.boxes, distribution.inputs, 3 * distribution.registers[NETWORK]
    hidden, outputs = distribution.activations[:1], distribution.activations[1:, :COMPONENT_COUNT]
    apply_dense(layers, first, distribution.features, False, hidden, inputs, 0)
    apply_relu(hidden[0])
    apply_dense(layers, first + 1, hidden, False, hidden, inputs, 0)
    apply_relu(hidden[0])
    apply_dense(layers, first + 2, hidden, False, outputs, inputs, 0)
    weights, count = distribution.activations[1, :COMPONENT_COUNT], distribution.registers[_BOX_COUNT]
    # Weights sum to at most 2**26, so densities times widths sum to at most 2**58.
    floor_density = compute_softmax_numerators(weights) * (WHOLE << 16 >> FLOOR_BITS) // CYCLE
    total = floor_density * CYCLE
    for box in range(count):
        mass = weights[boxes[_COMPONENT, box]] * boxes[_FRACTION, box] << 16
        boxes[_DENSITY, box] = np.uint64(mass) // np.uint64(boxes[_WIDTH, box])
        total += boxes[_DENSITY, box] * boxes[_WIDTH, box]
    distribution.registers[_TOTAL] = (total >> 24) + distribution.registers[LEVEL_COUNT]
    add_box(distribution, 0, 0, CYCLE, 0)
    boxes[_DENSITY, count] = floor_density


@compile_kernel
def _compute_cumulative_frequency(distribution: Distribution, level: int) -> int:
    """Return the sum of the frequencies of the levels below `level`. Each level has at least 1."""
    boxes, mass = distribution.boxes, 0
    edge = level * CYCLE // distribution.registers[LEVEL_COUNT]
    for box in range(distribution.registers[_BOX_COUNT]):
        mass += boxes[_DENSITY, box] * _measure_overlap(boxes[_START, box], boxes[_WIDTH, box], edge)
    return (mass >> 24) + level


@compile_kernel
def integrate_level(distribution: Distribution, level: int) -> tuple[int, int]:
    """Return about the frequency of `level`, and the centroid of the density within it."""
    boxes, level_count = distribution.boxes, distribution.registers[LEVEL_COUNT]
    low, high = level * CYCLE // level_count, (level + 1) * CYCLE // level_count
    total, moment = 1, high - low
    for box in range(distribution.registers[_BOX_COUNT]):
        start, end = boxes[_START, box], boxes[_START, box] + boxes[_WIDTH, box]
        if start < high and end > low:
            left, right = max(start, low), min(end, high)
            mass = boxes[_DENSITY, box] * (right - left) >> 24
            total, moment = total + mass, moment + mass * (left + right - 2 * low)
        if end - CYCLE > low:  # The part that wraps around.
            length = min(end - CYCLE, high) - low
            mass = boxes[_DENSITY, box] * length >> 24
            total, moment = total + mass, moment + mass * length
    return total, (distribution.registers[ORIGIN] + low + moment // (2 * total)) & (CYCLE - 1)


@compile_kernel
def code_level(coder: ArithmeticCoder, distribution: Distribution, level: int) -> int:
    """Code `level`, which a decoder ignores. Returns the level in the stream."""
    end, total = distribution.registers[LEVEL_COUNT], distribution.registers[_TOTAL]
    if coder.is_decoder:
        level, frequency = 0, peek_frequency(coder, total)
        while end - level > 1:
            middle = (level + end) // 2
            if _compute_cumulative_frequency(distribution, middle) <= frequency:
                level = middle
            else:
                end = middle
    start = _compute_cumulative_frequency(distribution, level)
    code_interval(coder, start, _compute_cumulative_frequency(distribution, level + 1), total)
    return level


@compile_kernel
def compute_likelihoods(distribution: Distribution, level: int, likelihoods: FloatArray) -> None:
    """Fill `likelihoods` [component] with each component's probability of `level`, for training."""
    boxes, level_count = distribution.boxes, distribution.registers[LEVEL_COUNT]
    low, high = level * CYCLE // level_count, (level + 1) * CYCLE // level_count
    for component in range(COMPONENT_COUNT):
        likelihoods[component] = 1 / (level_count << FLOOR_BITS)
    for box in range(distribution.registers[_BOX_COUNT]):
        start, width = boxes[_START, box], boxes[_WIDTH, box]
        overlap = _measure_overlap(start, width, high) - _measure_overlap(start, width, low)
        likelihoods[boxes[_COMPONENT, box]] += overlap / width * boxes[_FRACTION, box] / WHOLE


@compile_kernel
def _measure_overlap(start: int, width: int, edge: int) -> int:
    """Return the length of a box within [0, `edge`), including the part that wraps around."""
    return min(max(edge - start, 0), width) + min(max(start + width - CYCLE, 0), edge)
