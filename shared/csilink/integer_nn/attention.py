"""Attention over an int8 cache. Keys and values are panels, so both products use `multiply_panel`."""

import math

import numpy as np
from numpy import int32, int64, uint8

from csilink.common.jit import compile_kernel
from csilink.csi.arrays import IntArray
from csilink.integer_nn.dense import allocate_aligned_bytes, compute_multiplier, rescale_sum
from csilink.integer_nn.dot import DEPTH_STEP, GROUP, PANEL_OUTPUTS, multiply_panel
from csilink.integer_nn.fixed_point import (
    FREQUENCY_BITS,
    INT8_PEAK,
    compute_softmax_numerators,
    quantise_int8,
    saturate_q12,
)
from csilink.integer_nn.multiply_add import WEIGHT_OFFSET, compute_sum_offset

HEAD_WIDTH = PANEL_OUTPUTS
_KEYS, _VALUES = 0, 1


def allocate_kv_cache(sequences: int, blocks: int, heads: int, steps: int) -> tuple[IntArray, IntArray]:
    """Panels [sequence, block, key/value, head, byte] and scales [sequence, block, key/value, step].

    Bytes of steps not yet stored do get multiplied, but the products are dropped or weighted by zero.
    """
    capacity = steps + -steps % PANEL_OUTPUTS
    shape = sequences, blocks, 2, heads, capacity * HEAD_WIDTH
    panels = allocate_aligned_bytes(math.prod(shape)).reshape(shape)
    return panels, np.zeros((sequences, blocks, 2, capacity), np.int32)


@compile_kernel
def append_kv_cache(
    key: IntArray, value: IntArray, step: int, panels: IntArray, scales: IntArray, levels: IntArray
) -> None:
    """Store one step in one block's cache. A key is a row of weights; a value is a column."""
    heads = panels.shape[1]
    scales[_KEYS, step] = compute_multiplier(quantise_int8(key, levels)[0])
    start = step // PANEL_OUTPUTS * PANEL_OUTPUTS * HEAD_WIDTH + step % PANEL_OUTPUTS * GROUP
    for head in range(heads):
        target, source = panels[_KEYS, head, start:], levels[head * HEAD_WIDTH :]
        for group in range(HEAD_WIDTH // GROUP):
            for i in range(GROUP):
                target[group * GROUP * PANEL_OUTPUTS + i] = uint8(source[group * GROUP + i] + WEIGHT_OFFSET)
    scales[_VALUES, step] = quantise_int8(value, levels)[0]
    start = step // GROUP * GROUP * HEAD_WIDTH + step % GROUP
    for head in range(heads):
        target, source = panels[_VALUES, head, start:], levels[head * HEAD_WIDTH :]
        for i in range(HEAD_WIDTH):
            target[i * GROUP] = uint8(source[i] + WEIGHT_OFFSET)


@compile_kernel
def apply_attention(
    query: IntArray,
    steps: int,
    panels: IntArray,
    scales: IntArray,
    out: IntArray,
    levels: IntArray,
    scores: IntArray,
) -> None:
    """Attend to the first `steps` steps. `query` is scaled so that its products are base-2 logits."""
    width, padded = len(query), steps + -steps % DEPTH_STEP
    query_peak, _ = quantise_int8(query, levels)
    weights = levels[width : width + padded]
    key_multipliers, value_peaks = scales[_KEYS], scales[_VALUES]
    for head in range(panels.shape[1]):
        head_levels = levels[head * HEAD_WIDTH : (head + 1) * HEAD_WIDTH]
        head_offset = int32(0)
        for i in range(HEAD_WIDTH):
            head_offset = int32(head_offset + compute_sum_offset(head_levels[i]))
        for step in range(0, steps, PANEL_OUTPUTS):
            multiply_panel(head_levels, panels[_KEYS, head, step * HEAD_WIDTH :], scores[step:])
        for step in range(padded):
            score = saturate_q12(rescale_sum(scores[step], head_offset, key_multipliers[step], query_peak))  # type: ignore[arg-type]
            scores[step] = score if step < steps else -(1 << 30)
        frequency_total = compute_softmax_numerators(scores[:padded])
        # Each value's scale moves into its attention weight, so that one integer product mixes all values.
        for step in range(padded):
            scores[step] = int32(int64(scores[step]) * int64(value_peaks[step]) >> FREQUENCY_BITS)
        weight_peak, weight_offset = quantise_int8(scores[:padded], weights)
        head_output = out[head * HEAD_WIDTH :]
        multiply_panel(weights, panels[_VALUES, head], head_output)
        multiplier = (1 << (32 + FREQUENCY_BITS)) // (INT8_PEAK**2 * frequency_total)
        for i in range(HEAD_WIDTH):
            head_output[i] = saturate_q12(rescale_sum(head_output[i], weight_offset, multiplier, weight_peak))
