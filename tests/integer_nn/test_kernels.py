import math
import os
import subprocess
import sys

import llvmlite.binding
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.integer_nn.attention import allocate_kv_cache, append_kv_cache, apply_attention
from csilink.integer_nn.dense import (
    QuantisedInputs,
    apply_dense,
    apply_sparse_dense,
    pack_layers,
    quantise_layer,
    to_q12,
)
from csilink.integer_nn.fixed_point import (
    MAX_Q12,
    ONE,
    compute_isqrt,
    compute_log2_q12,
    compute_softmax_numerators,
    quantise_int8,
)
from csilink.integer_nn.multiply_add import compute_sum_offset

DOT_AGAINST_NUMPY = """
import numba, numpy as np
from csilink.integer_nn.dot import multiply_groups, multiply_panel, multiply_tile
from csilink.integer_nn.multiply_add import WEIGHT_OFFSET, compute_sum_offset
@numba.njit
def multiply_all(x, panel, sums, groups):
    multiply_tile(x, panel, sums)
    multiply_panel(x[4], panel, sums[4])
    multiply_groups(x[5], panel, sums[5], groups)
rng = np.random.default_rng(0)
for depth, extreme in (16, False), (48, False), (4096, False), (4096, True):
    x, w = rng.integers(-127, 128, (6, depth)), rng.integers(-128, 128, (32, depth))
    if extreme:
        x[:], w[:16], w[16:] = -127, 127, -128
    sums, groups = np.empty((6, 32), np.int32), rng.permutation(depth // 4)[:-4].astype(np.int32)
    panel = (w + WEIGHT_OFFSET).reshape(32, -1, 4).swapaxes(0, 1).astype(np.uint8).ravel()
    multiply_all(x.astype(np.int8), panel, sums, groups)
    x[5] *= np.isin(np.arange(depth) // 4, groups)
    assert (sums - np.vectorize(compute_sum_offset)(x).sum(1, keepdims=True) == x @ w.T).all()
code = multiply_all.inspect_asm(multiply_all.signatures[0])
print("exact", "vpdpbusd" in code, "vpmaddubsw" in code)
"""


@pytest.mark.parametrize("features", ["", "+avx2", "+avx2,+avxvnni", "+avx512f,+avx512bw,+avx512vnni"])
def test_each_variant_of_the_dot_product_is_exact(features):
    host = llvmlite.binding.get_host_cpu_features()
    if not all(host.get(name[1:]) for name in features.split(",") if name):
        pytest.skip("this CPU lacks the instructions")
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    printed = subprocess.check_output([sys.executable, "-c", DOT_AGAINST_NUMPY], env=environment, text=True)
    assert printed.split() == ["exact", str("vnni" in features), str(features == "+avx2")]


@given(st.integers(0, 2**62 - 1))
def test_isqrt_matches_the_standard_library(value):
    assert compute_isqrt(value) == math.isqrt(value)


@given(st.integers(1, 2**32 - 1))
def test_log2_is_within_one_step(value):
    assert compute_log2_q12(value) / ONE == pytest.approx(math.log2(value), abs=1.01 / ONE)


def test_exp2_over_its_whole_range():
    drops = np.r_[np.arange(25 * ONE), 2 * MAX_Q12]
    frequencies = (MAX_Q12 - drops).astype(np.int32)
    total = compute_softmax_numerators(frequencies[:1000])
    assert total == frequencies[:1000].sum()
    frequencies = (MAX_Q12 - drops).astype(np.int32)
    compute_softmax_numerators(frequencies)
    np.testing.assert_allclose(frequencies, 2.0 ** (20 - drops / ONE), rtol=1.5e-4, atol=1)


@given(st.integers(1, MAX_Q12), st.integers(0, 2**32))
def test_quantising_rounds_to_within_a_level(peak, seed):
    x = np.r_[peak, -peak, np.random.default_rng(seed).integers(-peak, peak + 1, 62)].astype(np.int32)
    levels = np.empty(64, np.int8)
    assert quantise_int8(x, levels) == (peak, sum(map(compute_sum_offset, levels)))
    assert np.abs(levels - x / peak * 127).max() < 0.65


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("scale", [0.1, 100])
def test_dense_matches_floats(normalise, scale):
    rng = np.random.default_rng(0)
    weight, bias, x = rng.normal(0, 0.1, (96, 64)), rng.normal(0, 0.1, 96), rng.normal(0, scale, (3, 64))
    layers = pack_layers([quantise_layer(weight[::-1], bias), quantise_layer(weight, bias)])
    out = np.empty((3, 64), np.int32)
    workspace = QuantisedInputs(np.empty((3, 64), np.int8), np.empty(3, np.int64), np.empty(3, np.int64))
    apply_dense(layers, 1, to_q12(x), normalise, out, workspace, 32)
    expected = ((x / np.sqrt((x**2).mean(1, keepdims=True)) if normalise else x) @ weight.T + bias)[:, 32:]
    assert np.linalg.norm(out / ONE - expected) < 0.015 * np.linalg.norm(expected)


def test_skipping_zeros_changes_no_output():
    rng = np.random.default_rng(0)
    layers = pack_layers([quantise_layer(rng.normal(0, 0.1, (64, 96)), rng.normal(0, 0.1, 64))])
    x = to_q12(rng.normal(size=(41, 96)) * (rng.random((41, 96)) < np.linspace(0, 1, 41)[:, None] ** 2))
    expected, actual = np.empty((2, 41, 64), np.int32)
    workspace = QuantisedInputs(np.empty((41, 96), np.int8), np.empty(41, np.int64), np.empty(41, np.int64))
    apply_dense(layers, 0, x, False, expected, workspace, 0)
    apply_sparse_dense(layers, 0, x, actual, workspace, np.empty((41, 25), np.int32))
    assert np.array_equal(expected, actual)


@pytest.mark.parametrize("steps", [1, 15, 16, 33, 70])
def test_attention_matches_floats_whatever_the_cache_held(steps):
    rng = np.random.default_rng(steps)
    query, (keys, values) = rng.normal(0, 0.3, 64), rng.normal(size=(2, steps, 64))
    outputs = []
    for _ in range(2):
        panels, scales = (array[0, 0] for array in allocate_kv_cache(1, 1, 2, 96))
        panels[:] = rng.integers(256, size=panels.shape)
        levels, scores, out = np.empty(160, np.int8), np.empty(96, np.int32), np.empty(64, np.int32)
        for step in range(steps):
            append_kv_cache(to_q12(keys[step]), to_q12(values[step]), step, panels, scales, levels)
        apply_attention(to_q12(query), steps, panels, scales, out, levels, scores)
        outputs.append(out)
    weights = 2 ** np.einsum("hd,thd->ht", query.reshape(2, 32), keys.reshape(-1, 2, 32))
    expected = np.einsum(
        "ht,thd->hd", weights / weights.sum(1, keepdims=True), values.reshape(-1, 2, 32)
    ).ravel()
    assert np.array_equal(*outputs)
    assert np.linalg.norm(outputs[0] / ONE - expected) < 0.03 * np.linalg.norm(expected)
