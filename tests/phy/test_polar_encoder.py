"""The encoder against Sionna's, and against a slow, literal reading of TS 38.212."""

import math
from functools import reduce

import numpy as np
import pytest
import torch
from sionna.phy.fec.polar import Polar5GEncoder
from sionna.phy.fec.polar.utils import generate_5g_ranking

from csilink.phy.arrays import BitArray
from csilink.phy.polar.construction import FROZEN, build_polar_code
from csilink.phy.polar.segmentation import can_encode, compute_segmentation, encode_message

GENERATORS = {6: (6, 5, 0), 11: (11, 10, 9, 5, 0)}
SUB_BLOCKS = [0, 1, 2, 4, 3, 5, 6, 7, 8, 16, 9, 17, 10, 18, 11, 19]
SUB_BLOCKS += [12, 20, 13, 21, 14, 22, 15, 23, 24, 25, 26, 28, 27, 29, 30, 31]
POLAR_SEQUENCE = [int(i) for i in generate_5g_ranking(0, 1024, sort=False)[0]]


def attach_reference_crc(a: list[int], length: int) -> list[int]:
    """§5.1."""
    remainder = a + [0] * length
    for i in range(len(a)):
        if remainder[i]:
            for power in GENERATORS[length]:
                remainder[i + length - power] ^= 1
    return a + remainder[len(a) :]


def compute_reference_mother_length(k: int, e: int) -> int:
    """§5.3.1."""
    n1 = math.ceil(math.log2(e))
    if e <= 9 / 8 * 2 ** (n1 - 1) and k / e < 9 / 16:
        n1 -= 1
    return int(2 ** max(min(n1, math.ceil(math.log2(8 * k)), 10), 5))


def build_interleaver_pattern(n: int) -> list[int]:
    return [SUB_BLOCKS[32 * i // n] * (n // 32) + i % (n // 32) for i in range(n)]


def select_reference_inputs(k: int, e: int, n: int, n_pc: int) -> list[int]:
    """Q_I of §5.4.1.1, in ascending order of reliability."""
    j, frozen = build_interleaver_pattern(n), set()
    if e < n and k / e <= 7 / 16:
        last = math.ceil(3 * n / 4 - e / 2) if e >= 3 * n / 4 else math.ceil(9 * n / 16 - e / 4)
        frozen = {*j[: n - e], *range(last)}
    elif e < n:
        frozen = set(j[e:])
    return [i for i in POLAR_SEQUENCE if i < n and i not in frozen][-(k + n_pc) :]


def encode_reference_block(c: list[int], e: int) -> list[int]:
    """§5.3.1.2."""
    k = len(c)
    n, n_pc = compute_reference_mother_length(k, e), 3 if 18 <= k <= 25 else 0
    g = reduce(np.kron, [np.array([[1, 0], [1, 1]], np.float32)] * round(math.log2(n)))
    q_i = select_reference_inputs(k, e, n, n_pc)
    n_wm = 1 if n_pc and e - k + 3 > 192 else 0
    q_pc = q_i[: n_pc - n_wm] + sorted(q_i[n_pc:], key=lambda i: (g[i].sum(), -q_i.index(i)))[:n_wm]
    u, y, bits = [0] * n, [0] * 5, iter(c)
    for i in range(n):
        y = y[1:] + y[:1]
        if i in q_pc:
            u[i] = y[0]
        elif i in q_i:
            u[i] = next(bits)
            y[0] ^= u[i]
    return [int(bit) for bit in np.array(u, np.float32) @ g % 2]


def select_reference_bits(d: list[int], k: int, e: int) -> list[int]:
    """§5.4.1.2."""
    n = len(d)
    y = [d[j] for j in build_interleaver_pattern(n)]
    if e >= n:
        return [y[i % n] for i in range(e)]
    return y[n - e :] if k / e <= 7 / 16 else y[:e]


def interleave_reference_bits(e: list[int]) -> list[int]:
    """§5.4.1.3."""
    t = next(t for t in range(len(e) + 1) if t * (t + 1) / 2 >= len(e))
    bits = iter(e)
    v = [[next(bits, None) for _ in range(t - i)] for i in range(t)]
    return [bit for j in range(t) for i in range(t - j) if (bit := v[i][j]) is not None]


def encode_reference_message(a: list[int], g: int) -> list[int]:
    """§6.3.1."""
    c = 2 if (len(a) >= 360 and g >= 1088) or len(a) >= 1013 else 1
    size = math.ceil(len(a) / c)
    filled, coded = [0] * (c * size - len(a)) + a, []
    for r in range(c):
        block = attach_reference_crc(filled[r * size : (r + 1) * size], 11 if len(a) >= 20 else 6)
        coded += interleave_reference_bits(
            select_reference_bits(encode_reference_block(block, g // c), len(block), g // c)
        )
    return coded + [0] * (g - len(coded))


def draw_bits(count: int) -> BitArray:
    return np.random.default_rng(count).integers(0, 2, count, np.uint8)


def draw_sizes(count: int, sizes: range, max_coded_bits: int) -> list[tuple[int, int]]:
    rng = np.random.default_rng(0)
    message_bits = np.geomspace(sizes[0], sizes[-1], count).astype(int).tolist()
    return [(a, int(np.exp(rng.uniform(np.log(a + 23), np.log(max_coded_bits))))) for a in message_bits]


SIONNA_DEVIATIONS = [(23, 96), (130, 384), (112, 289), (266, 636)]
"""Punctured codes in which Sionna 2.2 freezes other inputs than §5.4.1.1 does."""


@pytest.mark.parametrize(
    ("a", "e"), [(20, 31), (200, 400), (450, 900), (1012, 1087), *draw_sizes(40, range(20, 1001), 1087)]
)
def test_codewords_equal_sionnas(a: int, e: int) -> None:
    messages = draw_bits(4 * a).reshape(4, a)
    expected = Polar5GEncoder(a, e)(torch.from_numpy(messages).float())
    np.testing.assert_array_equal([encode_message(message, e) for message in messages], expected)


@pytest.mark.parametrize(
    ("a", "e"),
    [
        *[(12, 21), (19, 28), (16, 211), (16, 212), *draw_sizes(24, range(12, 20), 600)],  # parity checks
        *[(359, 1088), (360, 1087), (360, 1088), (361, 1089), (1013, 1050), (1706, 4001)],  # segmentation
        *[(25, 64), (25, 72), (25, 73), (24, 80), (25, 80), (20, 9001)],  # edges of rate matching
        *SIONNA_DEVIATIONS,
        *draw_sizes(24, range(20, 1707), 5000),
    ],
)
def test_codewords_follow_the_clauses(a: int, e: int) -> None:
    for message in draw_bits(2 * a).reshape(2, a):
        assert encode_message(message, e).tolist() == encode_reference_message(message.tolist(), e)


def test_a_tiny_message_is_filled_to_twelve_bits() -> None:
    assert encode_message(np.array([1, 0, 1], np.uint8), 64).tolist() == encode_reference_message(
        [0] * 9 + [1, 0, 1], 64
    )


@pytest.mark.parametrize(("a", "e", "blocks"), [(1707, 1800, 3), (3584, 4000, 5), (3584, 99_999, 9)])
def test_a_message_past_the_standard_goes_as_standard_blocks(a: int, e: int, blocks: int) -> None:
    size = math.ceil(a / blocks)
    assert compute_segmentation(a, e) == (blocks, size)
    message = draw_bits(a)
    last = attach_reference_crc(message[-size:].tolist(), 11)
    block_coded_bits = e // blocks
    expected = interleave_reference_bits(
        select_reference_bits(encode_reference_block(last, block_coded_bits), len(last), block_coded_bits)
    )
    assert encode_message(message, e)[(blocks - 1) * block_coded_bits :].tolist() == expected + [0] * (
        e % blocks
    )


@pytest.mark.parametrize(("a", "min_coded_bits"), [(0, 21), (12, 21), (19, 28), (20, 31), (1013, 1036)])
def test_the_minimum_number_of_coded_bits(a: int, min_coded_bits: int) -> None:
    assert can_encode(a, min_coded_bits)
    assert not can_encode(a, min_coded_bits - 1)
    with pytest.raises(ValueError, match="no polar code"):
        encode_message(draw_bits(a), min_coded_bits - 1)


@pytest.mark.acceptance
def test_sionnas_code_differs_only_where_it_leaves_the_standard() -> None:
    sizes = np.random.default_rng(1).integers((20, 31), (1013, 1088), (4000, 2)).tolist()
    sizes = [(a, e) for a, e in sizes if a + 11 <= e]
    differing = []
    for a, e in [*SIONNA_DEVIATIONS, *sizes]:
        message, sionna = draw_bits(a), Polar5GEncoder(a, e)
        code = build_polar_code(a, e)
        n = len(code.roles)
        standard = sorted(select_reference_inputs(a + 11, e, compute_reference_mother_length(a + 11, e), 0))
        assert np.flatnonzero(code.roles != FROZEN).tolist() == standard
        if sionna.info_pos.tolist() == standard:
            np.testing.assert_array_equal(
                encode_message(message, e), sionna(torch.from_numpy(message).float())
            )
        else:
            assert e < n and not code.shortened
            differing.append((a, e))
    assert differing[: len(SIONNA_DEVIATIONS)] == SIONNA_DEVIATIONS
    print(
        f"\nSionna leaves §5.4.1.1 at {len(differing) - len(SIONNA_DEVIATIONS)} of {len(sizes)} random sizes"
    )
