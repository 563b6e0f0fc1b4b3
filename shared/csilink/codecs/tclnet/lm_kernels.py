"""The forward pass of the integer LM. It mirrors `lm.LanguageModel`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from csilink.common.jit import compile_allocating_kernel, compile_kernel
from csilink.csi.arrays import FloatArray, IntArray
from csilink.integer_nn.attention import append_kv_cache, apply_attention
from csilink.integer_nn.dense import DenseLayers, QuantisedInputs, apply_dense, apply_sparse_dense
from csilink.integer_nn.dot import GROUP, PANEL_OUTPUTS
from csilink.integer_nn.fixed_point import (
    add_in_place,
    apply_relu,
    compute_log2_q12,
    compute_softmax_numerators,
)

LAYERS_PER_BLOCK = 4


class LmWeights(NamedTuple):
    """The integer weights. The embeddings and the prior are in Q12."""

    layers: DenseLayers
    """Each block's `qkv`, `project`, `widen` and `narrow`, then the head."""
    last_token: IntArray
    last_position: IntArray
    next_position: IntArray
    prior: IntArray


@compile_allocating_kernel
def predict_frequencies(
    weights: LmWeights,
    cache: tuple[IntArray, IntArray],
    symbols: IntArray,
    positions: IntArray,
    bits: int,
    first_step: int,
    end_step: int,
    frequencies: FloatArray,
) -> None:
    """Fill `frequencies` [report, step, symbol] for steps `first_step` to `end_step` - 1, causally.

    The BS takes one step of many reports and the UE many steps of one. Each is a row of the same products,
    and no row's arithmetic depends on another's, so both get the same frequencies.
    """
    row_count, width = len(symbols) * (end_step - first_step), weights.last_token.shape[1]
    hidden = weights.layers.starts[3, 1] - weights.layers.starts[2, 1]
    cache_capacity = cache[1].shape[3]
    inputs = QuantisedInputs(
        np.empty((row_count, max(hidden, width + cache_capacity)), np.int8),
        np.empty(row_count, np.int64),
        np.empty(row_count, np.int64),
    )
    x, residual = np.empty((row_count, width), np.int32), np.empty((row_count, width), np.int32)
    qkv, wide = np.empty((row_count, 3 * width), np.int32), np.empty((row_count, hidden), np.int32)
    scores, groups = np.empty(cache_capacity, np.int32), np.empty((row_count, hidden // GROUP + 1), np.int32)
    # The head runs on whole panels, so for the smallest quantisers it covers the start of the vocabulary.
    first_token = (1 << bits) // PANEL_OUTPUTS * PANEL_OUTPUTS
    logits = np.empty((row_count, max(1 << bits, PANEL_OUTPUTS)), np.int32)

    _embed_tokens(weights, symbols, positions, bits, first_step, end_step, x)
    block_count = cache[0].shape[1]
    for block in range(block_count):
        layer = LAYERS_PER_BLOCK * block
        apply_dense(weights.layers, layer, x, True, qkv, inputs, 0)
        _apply_self_attention(qkv, cache, block, first_step, end_step, residual, inputs.levels[0], scores)
        apply_dense(weights.layers, layer + 1, residual, False, residual, inputs, 0)
        add_in_place(x.ravel(), residual.ravel())
        apply_dense(weights.layers, layer + 2, x, True, wide, inputs, 0)
        apply_relu(wide.ravel())
        apply_sparse_dense(weights.layers, layer + 3, wide, residual, inputs, groups)
        add_in_place(x.ravel(), residual.ravel())
    apply_dense(weights.layers, LAYERS_PER_BLOCK * block_count, x, True, logits, inputs, first_token)
    _compute_frequencies(
        logits, (1 << bits) - first_token, weights.prior, positions, first_step, end_step, frequencies
    )


@compile_allocating_kernel
def iterate_predictions(
    weights: LmWeights,
    cache: tuple[IntArray, IntArray],
    symbols: IntArray,
    positions: IntArray,
    bits: int,
    frequencies: FloatArray,
) -> Iterator[int]:
    """Yield each step once its frequencies are ready. As a generator it unpacks its arguments only once."""
    for step in range(positions.shape[1]):
        predict_frequencies(weights, cache, symbols, positions, bits, step, step + 1, frequencies)
        yield step


@compile_kernel
def _embed_tokens(
    weights: LmWeights,
    symbols: IntArray,
    positions: IntArray,
    bits: int,
    first_step: int,
    end_step: int,
    x: IntArray,
) -> None:
    for row in range(len(x)):
        report, step = row // (end_step - first_step), first_step + row % (end_step - first_step)
        token = weights.last_token[(1 << bits) + symbols[report, step - 1] if step else bits]
        last_position = weights.last_position[positions[report, step - 1] if step else len(weights.prior)]
        next_position, out = weights.next_position[positions[report, step]], x[row]
        for i in range(len(out)):
            out[i] = token[i] + last_position[i]
        add_in_place(out, next_position)


@compile_kernel
def _apply_self_attention(
    qkv: IntArray,
    cache: tuple[IntArray, IntArray],
    block: int,
    first_step: int,
    end_step: int,
    out: IntArray,
    levels: IntArray,
    scores: IntArray,
) -> None:
    width = out.shape[1]
    for row in range(len(qkv)):
        report, step = row // (end_step - first_step), first_step + row % (end_step - first_step)
        panels, scales = cache[0][report, block], cache[1][report, block]
        append_kv_cache(qkv[row, width : 2 * width], qkv[row, 2 * width :], step, panels, scales, levels)
        apply_attention(qkv[row, :width], step + 1, panels, scales, out[row], levels, scores)


@compile_kernel
def _compute_frequencies(
    logits: IntArray,
    start: int,
    prior: IntArray,
    positions: IntArray,
    first_step: int,
    end_step: int,
    frequencies: FloatArray,
) -> None:
    alphabet_size = frequencies.shape[2]
    for row in range(len(logits)):
        report, step = row // (end_step - first_step), first_step + row % (end_step - first_step)
        symbol_logits, out = logits[row, start : start + alphabet_size], frequencies[report, step]
        add_in_place(symbol_logits, prior[positions[report, step], alphabet_size:])
        compute_softmax_numerators(symbol_logits)
        for symbol in range(alphabet_size):
            out[symbol] = symbol_logits[symbol]


@compile_allocating_kernel
def compute_entropies_q12(frequencies: FloatArray) -> IntArray:
    """The entropy in bits of each row of integer-valued `frequencies` (Eq. 16 and 17), on any CPU."""
    entropies = np.empty(len(frequencies), np.int64)
    for row in range(len(frequencies)):
        total = weighted = 0
        for value in frequencies[row]:
            if value:
                total += int(value)
                weighted += int(value) * compute_log2_q12(int(value))
        entropies[row] = compute_log2_q12(total) - weighted // total
    return entropies
