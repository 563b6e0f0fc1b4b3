"""A path list in the arithmetic coder's stream, written once for both directions.

    mode | array layout | delay window | level | gain | the rows of each layer

A field that the config fixes is absent, as are a precoder's window, level and gain. The modes `MAP` and
`ZERO` end the stream at once.
"""

from csilink.codecs.context.paths.arithmetic import ArithmeticCoder
from csilink.codecs.context.paths.distribution import (
    COMPONENT_COUNT,
    CYCLE,
    WHOLE,
    Distribution,
    add_box,
    add_category_boxes,
    begin_symbol,
    code_level,
    weight_components,
)
from csilink.codecs.context.paths.model import (
    COMMON_FEATURES,
    HEADER_NETWORK,
    PathFormat,
    PathTable,
    extract_format_features,
    predict_symbol,
    start_layer,
    store_symbol,
)
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import IntArray
from csilink.integer_nn.dense import DenseLayers
from csilink.integer_nn.fixed_point import ONE

MODE, LAYOUT, WINDOW, LEVEL, GAIN = range(5)
HEADER_FIELDS = 5
PATHS, MAP, PATHS_AND_MAP, ZERO = range(4)
"""The modes. A map's payload follows the stream, and codes the channel or what the paths leave of it."""
LEVEL_STRIDE, LEVEL_CHOICES = 8, 48
MIN_GAIN_OCTAVE, GAIN_OCTAVES = -192, 384


@compile_kernel
def decode_level(nominal_level: int, symbol: int) -> int:
    """Return the level that a header's symbol names. The symbol 0 stands for `nominal_level`."""
    return (nominal_level + LEVEL_STRIDE * symbol) % (LEVEL_STRIDE * LEVEL_CHOICES)


@compile_kernel
def count_gain_steps(level: int) -> int:
    """Return the gain's steps in an octave: about half the quantiser steps in a report's norm."""
    return max(2, (4 + level // 8 % 4) << level // 32 >> 3)


@compile_kernel
def predict_header_symbol(
    layers: DenseLayers,
    path_format: PathFormat,
    distribution: Distribution,
    header: IntArray,
    choice_counts: IntArray,
    field: int,
) -> int:
    """Build the distribution of `header[field]`, and return its level count. A count of 1 means an implied 0.

    `path_format` is the config's, for a linear array. `choice_counts` [field] counts octaves for the gain.
    """
    level, level_count = decode_level(path_format.level, header[LEVEL]), int(choice_counts[field])
    if level_count == 1 or (field and header[MODE] % 2):
        return 1
    level_count *= count_gain_steps(level) if field == GAIN else 1
    begin_symbol(distribution, HEADER_NETWORK, level_count, 0)
    features = distribution.features[0]
    extract_format_features(path_format, features)
    features[COMMON_FEATURES + field] = ONE
    for earlier in range(min(field, LEVEL)):
        features[COMMON_FEATURES + HEADER_FIELDS + 8 * earlier + min(header[earlier], 7)] = ONE
    if field == GAIN:
        octave = CYCLE // GAIN_OCTAVES
        for component in range(COMPONENT_COUNT - 1):  # Norms from 2**-42 to 2**21.
            add_box(distribution, component, (component - 42 - MIN_GAIN_OCTAVE) * octave, octave, WHOLE)
        add_box(distribution, COMPONENT_COUNT - 1, 0, CYCLE, WHOLE)
        features[-1] = level * (ONE // 256)
    else:
        add_category_boxes(distribution)
    weight_components(layers, distribution)
    return level_count


@compile_kernel
def code_header(
    layers: DenseLayers,
    path_format: PathFormat,
    coder: ArithmeticCoder,
    distribution: Distribution,
    header: IntArray,
    choice_counts: IntArray,
) -> None:
    """Code `header` [field], which a decoder fills in."""
    for field in range(HEADER_FIELDS):
        level_count = predict_header_symbol(layers, path_format, distribution, header, choice_counts, field)
        header[field] = code_level(coder, distribution, header[field]) if level_count > 1 else 0


@compile_kernel
def code_layers(
    layers: DenseLayers,
    path_format: PathFormat,
    coder: ArithmeticCoder,
    distribution: Distribution,
    table: PathTable,
) -> int:
    """Code `table.symbols`, which a decoder fills in, and derive the rest. Returns the row count."""
    row = 0
    for layer in range(path_format.layer_count):
        start, field = start_layer(path_format, coder, layer, row), 0
        while True:
            level_count = predict_symbol(layers, path_format, coder, distribution, table, start, row, field)
            symbol = code_level(coder, distribution, table.symbols[row, field]) if level_count > 1 else 0
            store_symbol(distribution, table, row, field, symbol)
            if field == 0 and symbol == 0:
                break
            row, field = (row + 1, 0) if field + 1 == table.symbols.shape[1] else (row, field + 1)
        row += 1
    return row
