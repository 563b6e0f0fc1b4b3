"""The inner loop of every matrix product: int8 inputs times a panel of 8-bit weights.

A panel holds the weights of 32 outputs as [input // 4, output, input % 4], each plus `WEIGHT_OFFSET`. That is
the operand order of x86's four-way dot products, which LLVM does not find by itself in a plain loop.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, NamedTuple, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from csilink.csi.arrays import IntArray
from csilink.integer_nn.multiply_add import VARIANT, shuffle_lanes

PANEL_OUTPUTS = 32
GROUP = 4
DEPTH_STEP = 16
"""Inputs come in multiples of this."""
TILE_ROWS = 4

_I8, _I32 = ir.IntType(8), ir.IntType(32)
_GROUP_BYTES = PANEL_OUTPUTS * GROUP
_PREFETCH_BYTES = 2048


def _type_panel_product(typing_context: Any, inputs: Any, panel: Any, sums: Any) -> Any:
    """Set int32 `sums[:32]` to the products of int8 `inputs` with `panel`; all are contiguous."""
    return types.void(inputs, panel, sums), _emit_product


def _type_tile_product(typing_context: Any, inputs: Any, panel: Any, sums: Any) -> Any:
    """`multiply_panel` for the first `TILE_ROWS` rows of `inputs` and `sums`, with shared loads."""
    return types.void(inputs, panel, sums), _emit_product


def _type_group_product(typing_context: Any, inputs: Any, panel: Any, sums: Any, groups: Any) -> Any:
    """`multiply_panel` over the int32 `groups` alone, of which there is a multiple of 4."""
    return types.void(inputs, panel, sums, groups), _emit_product


multiply_panel = cast(Callable[[IntArray, IntArray, IntArray], None], intrinsic(_type_panel_product))
multiply_tile = cast(Callable[[IntArray, IntArray, IntArray], None], intrinsic(_type_tile_product))
multiply_groups = cast(
    Callable[[IntArray, IntArray, IntArray, IntArray], None], intrinsic(_type_group_product)
)


class _GroupTraversal(NamedTuple):
    """The groups of a panel that a product reads."""

    count: Any
    get_group: Callable[[Any], Any]
    prefetch_bytes: Any
    """How many bytes ahead of the weights in use to prefetch."""


def _emit_product(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    x, w, out, *group_list = (
        context.make_array(t)(context, builder, a) for t, a in zip(signature.args, arguments, strict=True)
    )
    tiled = signature.args[0].ndim == 2
    depth = builder.extract_value(x.shape, int(tiled))
    if group_list:
        # The next panel will be read at the same groups.
        traversal = _GroupTraversal(
            builder.extract_value(group_list[0].shape, 0),
            lambda index: builder.sext(builder.load(builder.gep(group_list[0].data, [index])), depth.type),
            builder.mul(depth, depth.type(PANEL_OUTPUTS)),
        )
    else:
        traversal = _GroupTraversal(
            builder.sdiv(depth, depth.type(GROUP)), lambda index: index, depth.type(_PREFETCH_BYTES)
        )
    inputs, sums = (_emit_row_pointers(builder, array, TILE_ROWS if tiled else 1) for array in (x, out))

    rows_per_pass = VARIANT.lanes // 4  # As many rows as fit their sums in eight registers.
    for first in range(0, len(inputs), rows_per_pass):
        results = _emit_sums(builder, inputs[first : first + rows_per_pass], w.data, traversal)
        for target, parts in zip(sums[first:], results, strict=False):
            for index, part in enumerate(parts):
                builder.store(part, _emit_pointer(builder, target, index * VARIANT.lanes, part.type), align=4)


def _emit_sums(builder: Any, rows: list[Any], panel: Any, traversal: _GroupTraversal) -> list[list[Any]]:
    lanes = VARIANT.lanes
    words, octets = ir.VectorType(_I32, lanes), ir.VectorType(_I8, GROUP * lanes)
    parts, index_type = PANEL_OUTPUTS // lanes, traversal.count.type
    unrolled = 8 // (parts * len(rows))  # Eight independent sums hide the instruction's latency.
    totals = {
        key: cgutils.alloca_once_value(builder, words(None))
        for key in product(range(unrolled), range(len(rows)), range(parts))
    }
    with cgutils.for_range_slice(builder, index_type(0), traversal.count, index_type(unrolled)) as (first, _):
        for unroll_index in range(unrolled):
            group = traversal.get_group(builder.add(first, index_type(unroll_index)))
            w = builder.gep(panel, [builder.mul(group, index_type(_GROUP_BYTES))])
            for line in range(0, _GROUP_BYTES, 64):
                _emit_prefetch(
                    builder, builder.gep(w, [builder.add(traversal.prefetch_bytes, index_type(line))])
                )
            weights = [
                builder.load(_emit_pointer(builder, w, part * octets.count, octets), align=1)
                for part in range(parts)
            ]
            for row, inputs in enumerate(rows):
                repeated = _emit_group_broadcast(builder, inputs, group, lanes)
                for part in range(parts):
                    total = totals[unroll_index, row, part]
                    updated = VARIANT.multiply_add(builder, builder.load(total), weights[part], repeated)
                    builder.store(updated, total)
    return [
        [
            reduce(
                builder.add,
                (builder.load(totals[unroll_index, row, part]) for unroll_index in range(unrolled)),
            )
            for part in range(parts)
        ]
        for row in range(len(rows))
    ]


def _emit_row_pointers(builder: Any, array: Any, rows: int) -> list[Any]:
    stride = builder.extract_value(array.strides, 0)
    return [
        cgutils.pointer_add(builder, array.data, builder.mul(stride, stride.type(row))) for row in range(rows)
    ]


def _emit_pointer(builder: Any, base: Any, offset: int, target: Any) -> Any:
    return builder.bitcast(builder.gep(base, [_I32(offset)]), target.as_pointer())


def _emit_group_broadcast(builder: Any, inputs: Any, group: Any, count: int) -> Any:
    start = builder.gep(inputs, [builder.mul(group, group.type(GROUP))])
    word = builder.load(_emit_pointer(builder, start, 0, ir.VectorType(_I32, 1)), align=1)
    return builder.bitcast(shuffle_lanes(builder, word, [0] * count), ir.VectorType(_I8, GROUP * count))


def _emit_prefetch(builder: Any, address: Any) -> None:
    """A hint that cannot fault. The hardware's own prefetcher stops at every page."""
    signature = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
    prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(prefetch, [address, _I32(0), _I32(3), _I32(1)])
