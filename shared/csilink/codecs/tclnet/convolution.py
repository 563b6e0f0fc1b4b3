"""A float convolution for a few channels, where torch's dispatch overhead dominates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from csilink.common.jit import CPU_FEATURES, compile_allocating_kernel, compile_kernel
from csilink.csi.arrays import FloatArray, IntArray

TILE_OUTPUTS, _TILE_PIXELS = 6, 32 if "+avx512f" in CPU_FEATURES else 16
"""The sums of one tile fill twelve vector registers."""


def _fill_tile(
    typing_context: Any, pixels: Any, offsets: Any, weights: Any, slope: Any, out: Any, stride: Any
) -> Any:
    """Sum `weights[1 + t, o]` · `pixels[offsets[t] + i]` over t, and the bias `weights[0, o]`, in registers.

    The sum goes through a leaky ReLU to `out[o · stride + i]`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        x, tap_offsets, w, negative_slope, target, step = (
            context.make_array(t)(context, builder, a) if isinstance(t, types.Array) else a
            for t, a in zip(signature.args, arguments, strict=True)
        )
        vector, lanes = (
            ir.VectorType(element_type, _TILE_PIXELS) for element_type in (ir.FloatType(), ir.IntType(32))
        )
        index = step.type

        def broadcast_scalar(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, index(0))
            return builder.shuffle_vector(first, first, lanes(None))

        def load_weight(row: Any, output: int) -> Any:
            offset = builder.add(builder.mul(row, index(TILE_OUTPUTS)), index(output))
            return broadcast_scalar(builder.load(builder.gep(w.data, [offset])))

        def get_vector_pointer(array: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())

        totals = [
            cgutils.alloca_once_value(builder, load_weight(index(0), each)) for each in range(TILE_OUTPUTS)
        ]
        with cgutils.for_range(builder, builder.extract_value(tap_offsets.shape, 0)) as loop:
            row = builder.load(
                get_vector_pointer(x, builder.load(builder.gep(tap_offsets.data, [loop.index]))), align=4
            )
            for output, total in enumerate(totals):
                product = builder.fmul(
                    row, load_weight(builder.add(loop.index, index(1)), output), flags=["contract"]
                )
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for output, value in enumerate(map(builder.load, totals)):
            positive = builder.fcmp_ordered(">", value, vector(None))
            rectified = builder.select(positive, value, builder.fmul(value, broadcast_scalar(negative_slope)))
            builder.store(rectified, get_vector_pointer(target, builder.mul(step, index(output))), align=4)

    return types.void(pixels, offsets, weights, types.float32, out, types.intp), generate_code


fill_tile = cast(
    Callable[[FloatArray, IntArray, FloatArray, float, FloatArray, int], None], intrinsic(_fill_tile)
)


@dataclass(frozen=True)
class Filter:
    """A convolution and a leaky ReLU, with the weights in the kernel's layout."""

    tiles: FloatArray
    """[tile, the bias and then each input, row and column, output]"""
    output_count: int
    height: int
    width: int
    negative_slope: float

    @classmethod
    def from_weights(cls, weight: FloatArray, bias: FloatArray, negative_slope: float) -> Self:
        """`weight` is [output, input, height, width], with odd sides."""
        rows = np.pad(np.c_[bias, weight.reshape(len(bias), -1)], [(0, -len(bias) % TILE_OUTPUTS), (0, 0)])
        tiles = np.ascontiguousarray(rows.reshape(-1, TILE_OUTPUTS, rows.shape[1]).mT)
        return cls(tiles, len(bias), weight.shape[2], weight.shape[3], negative_slope)

    def __call__(self, x: FloatArray) -> FloatArray:
        """Convolve contiguous maps [batch, channel, row, column] with zero padding, then apply the ReLU."""
        return _convolve_maps(x, self.tiles, self.output_count, self.height, self.width, self.negative_slope)


@compile_allocating_kernel
def _convolve_maps(
    x: FloatArray, tiles: FloatArray, output_count: int, height: int, width: int, negative_slope: float
) -> FloatArray:
    batch_size, input_count, row_count, column_count = x.shape
    padded_width = column_count + -column_count % _TILE_PIXELS
    padded = np.zeros((input_count, row_count + height - 1, padded_width + width - 1), np.float32)
    offsets = np.empty(input_count * height * width, np.int64)
    for tap, (channel, down, right) in enumerate(np.ndindex(input_count, height, width)):
        offsets[tap] = (channel * padded.shape[1] + down) * padded.shape[2] + right
    out = np.empty((batch_size, len(tiles) * TILE_OUTPUTS, row_count, padded_width), np.float32)
    for sample in range(batch_size):
        _copy_to_padded(x[sample], padded, height // 2, width // 2)
        _fill_tiles(padded.ravel(), padded.shape[2], offsets, tiles, negative_slope, out[sample])
    return out[:, :output_count, :, :column_count]


@compile_kernel
def _fill_tiles(
    pixels: FloatArray,
    row_stride: int,
    offsets: IntArray,
    tiles: FloatArray,
    negative_slope: float,
    out: FloatArray,
) -> None:
    _, row_count, padded_width = out.shape
    for row in range(row_count):
        for left in range(0, padded_width, _TILE_PIXELS):
            for tile in range(len(tiles)):
                target = out[tile * TILE_OUTPUTS, row, left:]
                fill_tile(
                    pixels[row * row_stride + left :],
                    offsets,
                    tiles[tile],
                    negative_slope,
                    target,
                    row_count * padded_width,
                )


@compile_kernel
def _copy_to_padded(x: FloatArray, padded: FloatArray, top: int, left: int) -> None:
    for channel in range(x.shape[0]):
        for row in range(x.shape[1]):
            source, target = x[channel, row], padded[channel, top + row, left:]
            for column in range(len(source)):
                target[column] = source[column]
