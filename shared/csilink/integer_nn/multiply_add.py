"""Adding four products of bytes to each 32-bit lane, in the fastest way that Numba's target CPU has.

Inputs lie within ±127. Less `compute_sum_offset` of each input, every variant gives the same exact sums.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils
from numpy import int32

from csilink.common.jit import CPU_FEATURES, compile_kernel

_I16, _I32 = ir.IntType(16), ir.IntType(32)


class Variant(NamedTuple):
    multiply_add: Callable[[Any, Any, Any, Any], Any]
    """Emits the new sums, given a builder, the sums so far, the weights and the inputs."""
    lanes: int
    weight_offset: int = 0
    adds_negative_inputs: bool = False


def shuffle_lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """Emit the vector of the given `lanes` of `vector`."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, len(lanes))(lanes))


def _emit_vnni(builder: Any, sums: Any, weights: Any, inputs: Any) -> Any:
    """One instruction, whose weights are unsigned."""
    return _emit_intrinsic_call(
        builder, f"avx512.vpdpbusd.{32 * sums.type.count}", sums.type, sums, weights, inputs
    )


def _emit_avx2(builder: Any, sums: Any, weights: Any, inputs: Any) -> Any:
    """Each input's sign moves to its weight, which keeps a pair of products from saturating 16 bits.

    Flipping the weight's bits leaves it 1 too low, but unlike negating, it does not wait for a multiplier.
    """
    halves = ir.VectorType(_I16, 2 * sums.type.count)
    negative = builder.icmp_signed("<", inputs, inputs.type(None))
    sizes = builder.select(negative, builder.neg(inputs), inputs)
    flipped = builder.xor(weights, builder.sext(negative, weights.type))
    pairs = _emit_intrinsic_call(builder, "avx2.pmadd.ub.sw", halves, sizes, flipped)
    return builder.add(
        sums, _emit_intrinsic_call(builder, "avx2.pmadd.wd", sums.type, pairs, halves([1] * halves.count))
    )


def _emit_widening(builder: Any, sums: Any, weights: Any, inputs: Any) -> Any:
    wide = ir.VectorType(_I32, weights.type.count)
    terms = builder.mul(builder.sext(weights, wide), builder.sext(inputs, wide))
    while terms.type != sums.type:
        terms = builder.add(
            *(shuffle_lanes(builder, terms, list(range(odd, terms.type.count, 2))) for odd in (0, 1))
        )
    return builder.add(sums, terms)


def _emit_intrinsic_call(builder: Any, instruction: str, result: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{instruction}")
    return builder.call(function, operands)


_FASTEST_FIRST = {
    "+avx512vnni": Variant(_emit_vnni, 16, weight_offset=128),
    "+avxvnni": Variant(_emit_vnni, 8, weight_offset=128),
    "+avx2": Variant(_emit_avx2, 8, adds_negative_inputs=True),
}
VARIANT = next(
    (variant for name, variant in _FASTEST_FIRST.items() if name in CPU_FEATURES), Variant(_emit_widening, 4)
)
WEIGHT_OFFSET, _NEGATIVE_INPUT_FACTOR = VARIANT.weight_offset, int(VARIANT.adds_negative_inputs)


@compile_kernel
def compute_sum_offset(level: Any) -> int32:
    """What one input adds to every sum, beyond its product with the weight."""
    return int32(WEIGHT_OFFSET * level + _NEGATIVE_INPUT_FACTOR * min(level, 0))
