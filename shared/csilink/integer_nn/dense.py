"""Linear layers with int8 weights and int8 activations, each row of either with its own scale."""

from typing import NamedTuple

import numpy as np
from numpy import int32, int64

from csilink.common.jit import compile_kernel
from csilink.csi.arrays import FloatArray, IntArray
from csilink.csi.errors import CsilinkError
from csilink.integer_nn.dot import (
    GROUP,
    PANEL_OUTPUTS,
    TILE_ROWS,
    multiply_groups,
    multiply_panel,
    multiply_tile,
)
from csilink.integer_nn.fixed_point import (
    FRACTION_BITS,
    INT8_PEAK,
    MAX_Q12,
    ONE,
    compute_normalised_peak,
    quantise_int8,
    saturate_q12,
)
from csilink.integer_nn.multiply_add import WEIGHT_OFFSET
from csilink.models.store import check_shapes, select_section

# A multiplier is a weight row's step over 127, in Q32. Below this bound `rescale_sum` stays within 63 bits.
MAX_MULTIPLIER = 1 << 26
_HUGE_PAGE, _CACHE_LINE = 1 << 21, 64


class DenseLayers(NamedTuple):
    """All linear layers of a model, end to end, so that they stream through the cache in order."""

    panels: IntArray
    multipliers: IntArray
    biases: IntArray
    starts: IntArray
    """[layer, 2]: the first byte of its panels, and its first output."""


class QuantisedInputs(NamedTuple):
    """Workspace for a layer's quantised inputs."""

    levels: IntArray
    peaks: IntArray
    sum_offsets: IntArray


def to_q12(values: FloatArray) -> IntArray:
    """Round `values` to int32 with 12 fraction bits, with saturation."""
    return np.rint(values.astype(np.float64) * ONE).clip(-MAX_Q12, MAX_Q12).astype(np.int32)


def quantise_layer(weight: FloatArray, bias: FloatArray) -> dict[str, IntArray]:
    """The stored form of a layer with `weight` [output, input]."""
    step = np.abs(weight).max(1).astype(np.float64).clip(min=1e-12) / INT8_PEAK
    multiplier = np.rint(step / INT8_PEAK * 2**32)
    if multiplier.max() > MAX_MULTIPLIER:
        raise CsilinkError("a weight is too large for the integer model; training has probably diverged")
    return {
        "weight": np.rint(weight / step[:, None]).astype(np.int8),
        "multiplier": multiplier.astype(np.int32),
        "bias": to_q12(bias),
    }


def allocate_aligned_bytes(size: int, boundary: int = _CACHE_LINE) -> IntArray:
    """Return `size` uninitialised bytes at a multiple of `boundary`, readable up to the next one."""
    buffer = np.empty(size + 2 * boundary, np.uint8)
    return buffer[-buffer.ctypes.data % boundary :][:size]


def pack_layers(stored: list[dict[str, IntArray]]) -> DenseLayers:
    """Lay out stored layers, whose sizes are multiples of 32, for `apply_dense`."""
    weights = [layer["weight"] for layer in stored]
    panels = np.concatenate(
        [w.reshape(-1, PANEL_OUTPUTS, w.shape[1] // GROUP, GROUP).swapaxes(1, 2).ravel() for w in weights]
    )
    # NumPy asks for huge pages from 4 MiB on. Within them large weights fill the caches' sets evenly.
    aligned = allocate_aligned_bytes(
        len(panels), _HUGE_PAGE if len(panels) > _HUGE_PAGE // 4 else _CACHE_LINE
    )
    aligned[:] = panels.view(np.uint8) ^ WEIGHT_OFFSET
    return DenseLayers(
        aligned,
        np.concatenate([layer["multiplier"] for layer in stored]),
        np.concatenate([layer["bias"] for layer in stored]),
        np.cumsum([(0, 0), *((w.size, len(w)) for w in weights)], axis=0),
    )


def read_layers(tensors: dict[str, IntArray], sizes: dict[str, tuple[int, int]]) -> DenseLayers:
    """Check and pack the layers of a model, given the outputs and inputs of each by its name."""
    stored = [select_section(tensors, name) for name in sizes]
    for layer, size in zip(stored, sizes.values(), strict=True):
        check_shapes(layer, {"weight": size, "multiplier": size[:1], "bias": size[:1]})
    return pack_layers(stored)


@compile_kernel
def compute_multiplier(peak: int) -> int:
    """The multiplier that makes a vector from `quantise_int8` a row of weights."""
    return min((peak << (32 - FRACTION_BITS)) // INT8_PEAK**2, MAX_MULTIPLIER)


@compile_kernel
def rescale_sum(total: int, input_offset: int, multiplier: int, peak: int) -> int:
    """A sum from `multiply_panel` in Q12, given the offset and the peak of its inputs."""
    exact = int64(int32(total - input_offset))
    return ((exact * int64(multiplier) >> 16) * peak + (1 << 15)) >> 16  # type: ignore[return-value]


@compile_kernel
def apply_dense(
    layers: DenseLayers,
    layer: int,
    x: IntArray,
    normalise: bool,
    out: IntArray,
    inputs: QuantisedInputs,
    first: int,
) -> None:
    """`out` [row, output] = a layer's outputs from `first` on, for `x` [row, input] or for its RMSNorm."""
    rows, depth = x.shape
    levels, tiled = inputs.levels, rows - rows % TILE_ROWS
    _quantise_rows(x, normalise, inputs)
    # Panels outermost: each is fetched from memory once, and serves every row from the first-level cache.
    for output in range(0, out.shape[1], PANEL_OUTPUTS):
        panel = layers.panels[layers.starts[layer, 0] + (first + output) * depth :]
        for row in range(0, tiled, TILE_ROWS):
            multiply_tile(levels[row:, :depth], panel, out[row:, output:])
        for row in range(tiled, rows):
            multiply_panel(levels[row, :depth], panel, out[row, output:])
    _rescale_rows(layers, layers.starts[layer, 1] + first, inputs, out[:rows])


@compile_kernel
def apply_sparse_dense(
    layers: DenseLayers, layer: int, x: IntArray, out: IntArray, inputs: QuantisedInputs, groups: IntArray
) -> None:
    """`apply_dense` for an `x` that is mostly zeros, as after a wide ReLU, with the same result.

    Reading weights is what a lone row waits for, and those of a group of four zeros are not read.
    `groups` [row, input // 4 + 1] is the workspace for each row's list of groups, and its length.
    """
    rows, depth = x.shape
    _quantise_rows(x, False, inputs)
    for row in range(rows):
        groups[row, -1] = _list_groups(inputs.levels[row, :depth], groups[row])
    for output in range(0, out.shape[1], PANEL_OUTPUTS):
        panel = layers.panels[layers.starts[layer, 0] + output * depth :]
        for row in range(rows):
            multiply_groups(
                inputs.levels[row, :depth], panel, out[row, output:], groups[row, : groups[row, -1]]
            )
    _rescale_rows(layers, layers.starts[layer, 1], inputs, out[:rows])


@compile_kernel
def _list_groups(levels: IntArray, groups: IntArray) -> int:
    """List the nonzero groups, padded to a multiple of 4 with a zero group. Returns the count."""
    words, count = levels.view(int32), 0
    for group in range(len(words)):
        groups[count] = group
        count += words[group] != 0
    if count % 4:
        empty = 0
        while words[empty]:
            empty += 1
        while count % 4:
            groups[count] = empty
            count += 1
    return count


@compile_kernel
def _quantise_rows(x: IntArray, normalise: bool, inputs: QuantisedInputs) -> None:
    for row in range(len(x)):
        peak, inputs.sum_offsets[row] = quantise_int8(x[row], inputs.levels[row, : x.shape[1]])
        inputs.peaks[row] = compute_normalised_peak(x[row], peak) if normalise else peak


@compile_kernel
def _rescale_rows(layers: DenseLayers, first: int, inputs: QuantisedInputs, out: IntArray) -> None:
    multipliers, biases = layers.multipliers[first:], layers.biases[first:]
    for row in range(len(out)):
        sums, offset, peak = out[row], inputs.sum_offsets[row], inputs.peaks[row]
        for i in range(len(sums)):
            sums[i] = saturate_q12(rescale_sum(sums[i], offset, multipliers[i], peak) + biases[i])
