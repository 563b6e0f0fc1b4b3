"""Type I against the tables of TS 38.214 and TS 38.212, written out entry by entry."""

from itertools import product
from math import ceil, log2

import numpy as np
import pytest

from csilink.codecs import BitPayload, ReportConfig, load_codec
from csilink.codecs.codebooks.panel import SIZES, Panel
from csilink.codecs.codebooks.type1 import Codebook, Pmi, Type1Format
from csilink.csi.errors import CorruptPayloadError
from csilink.csi.precoders import normalise_vectors
from csilink.entropy.bits import BitReader, Bits, to_payload

CASES = [
    (n1, n2, rank, mode)
    for (n1, n2), rank, mode in product(SIZES, (1, 2, 3, 4), (1, 2))
    if n1 > 1 or rank < 3
]
parametrise_cases = pytest.mark.parametrize(("n1", "n2", "rank", "mode"), CASES)


def build_reference_matrix(n1, n2, rank, mode, i11, i12, i13, i2):
    """W [port, layer]"""
    ports, o2 = 2 * n1 * n2, 4 if n2 > 1 else 1
    if ports == 2:
        one = [[[1], [1]], [[1], [1j]], [[1], [-1]], [[1], [-1j]]]
        two = [[[1, 1], [1, -1]], [[1, 1], [1j, -1j]]]
        return np.array(one[i2]) / np.sqrt(2) if rank == 1 else np.array(two[i2]) / 2

    def build_beam(first, second, length=n1, step=1):
        u = np.exp(2j * np.pi * second * np.arange(n2) / (o2 * n2))
        return np.concatenate([np.exp(2j * np.pi * step * first * a / (4 * n1)) * u for a in range(length)])

    n = i2
    if mode == 2 and rank <= 2:
        beam, n = divmod(i2, 4 if rank == 1 else 2)
        i11, i12 = (2 * i11 + beam % 2, 2 * i12 + beam // 2) if n2 > 1 else (2 * i11 + beam, 0)
    phi, a = np.exp(0.5j * np.pi * n), build_beam(i11, i12)
    if rank == 1:
        blocks = [[a], [phi * a]]
    elif rank == 2:
        k1 = [0, 4, 8, 12] if n2 == 1 else [0, 4, 0, 4] if n1 == n2 else [0, 4, 0, 8]
        k2 = [0, 0, 0, 0] if n2 == 1 else [0, 0, 4, 4] if n1 == n2 else [0, 0, 4, 0]
        b = build_beam(i11 + k1[i13], i12 + k2[i13])
        blocks = [[a, b], [phi * a, -phi * b]]
    elif ports < 16:
        k1 = [4, 8, 12, 16] if n2 == 1 else [4, 0, 4, 8]
        k2 = [0, 0, 0, 0] if n2 == 1 else [0, 4, 4, 0]
        b = build_beam(i11 + k1[i13], i12 + k2[i13])
        blocks = [[a, b, a, b], [phi * a, phi * b, -phi * a, -phi * b]]
    else:
        a = build_beam(i11, i12, n1 // 2, 2)
        b = np.exp(0.25j * np.pi * i13) * a
        blocks = [[a, a, a, a], [b, -b, b, -b], [phi * a, phi * a, -phi * a, -phi * a]]
        blocks.append([phi * b, -phi * b, -phi * b, phi * b])
    return np.vstack([np.column_stack(row[:rank]) for row in blocks]) / np.sqrt(rank * ports)


def count_reference_bits(n1, n2, rank, mode, subbands):
    ports, first, second = 2 * n1 * n2, 4 * n1, 4 * n2 if n2 > 1 else 1
    if ports == 2:
        return subbands * (2 if rank == 1 else 1)
    if rank <= 2 and mode == 2:
        first, second = first / 2, max(second / 2, 1)
    if rank > 2 and ports >= 16:
        first /= 2
    i13 = [0, 1 if ports == 4 else 2, 0 if ports == 4 else 2][min(rank, 3) - 1]
    i2 = [(2, 4), (1, 3), (1, 1)][min(rank, 3) - 1][mode - 1]
    return ceil(log2(first)) + ceil(log2(second)) + i13 + subbands * i2


def draw_pmi(report_format, rng):
    *wideband, choices = report_format.codebook.codewords.shape[:4]
    return Pmi(
        tuple(rng.integers(wideband).tolist()), tuple(rng.integers(choices, size=report_format.subbands))
    )


@parametrise_cases
def test_indices_give_the_standards_matrices_and_sizes(n1, n2, rank, mode):
    report_format, rng = Type1Format(Codebook(Panel(n1, n2), rank, mode), 5), np.random.default_rng(0)
    for _ in range(20):
        pmi = draw_pmi(report_format, rng)
        expected = np.array([build_reference_matrix(n1, n2, rank, mode, *pmi.i1, i2) for i2 in pmi.i2])
        assert np.allclose(
            report_format.compute_precoders(pmi).transpose(1, 2, 0) / np.sqrt(rank), expected, atol=1e-6
        )
        bits = report_format.pack_pmi(pmi)
        assert bits.size == count_reference_bits(n1, n2, rank, mode, 5)
        assert report_format.unpack_pmi(BitReader(bits)) == pmi
    assert np.allclose(expected.conj().mT @ expected, np.eye(rank) / rank)


@parametrise_cases
def test_a_channel_built_from_a_codeword_gives_it_back(n1, n2, rank, mode):
    codec, rng = load_codec("type1"), np.random.default_rng(1)
    config = ReportConfig(shape=(rank, 13, 2 * n1 * n2), layout=(n1, n2, 2), rank=rank, codebook_mode=mode)
    report_format = codec.get_format(config)
    sent = np.array([report_format.compute_precoders(draw_pmi(report_format, rng)) for _ in range(3)])
    # Layer l reaches antenna l alone, and weaker than the last, so that the eigenvectors are the layers.
    gains = np.exp(2j * np.pi * rng.random((3, rank, 13, 1))) / np.arange(1, rank + 1)[:, None, None]
    reconstructed = codec.decode_batch(codec.encode_batch(gains * sent.conj(), config), config)
    assert np.allclose(np.abs(np.vecdot(reconstructed, sent)), 1, atol=1e-5)


def test_the_search_finds_the_best_of_all_reports():
    report_format, rng = Type1Format(Codebook(Panel(2, 1), 2, 1), 3), np.random.default_rng(2)
    target = rng.normal(size=(2, 3, 4, 2)) @ [1, 1j]

    def compute_similarity(pmi):
        return (np.abs(np.vecdot(report_format.compute_precoders(pmi), target)) ** 2).sum()

    best = max(
        compute_similarity(report_format.unpack_pmi(BitReader(Bits(value, 7)))) for value in range(2**7)
    )
    assert compute_similarity(report_format.search_pmi(target)) == pytest.approx(best)


@pytest.mark.parametrize(
    ("report_format", "pmi", "bits"),
    [
        (
            Type1Format(Codebook(Panel(8, 2), 1, 1), 5),
            Pmi((19, 5, 0), (0, 1, 2, 3, 1)),
            "10011 101 00 10 01 01 11",
        ),
        (Type1Format(Codebook(Panel(4, 1), 2, 2), 3), Pmi((6, 0, 2), (7, 1, 4)), "110 10 111 100 001"),
        (Type1Format(Codebook(Panel(4, 3), 4, 1), 4), Pmi((3, 11, 1), (1, 1, 0, 0)), "011 1011 01 1 0 1 0"),
    ],
)
def test_golden_payloads(report_format, pmi, bits):
    digits = bits.replace(" ", "")
    assert report_format.pack_pmi(pmi) == Bits(int(digits, 2), len(digits))


def test_an_index_past_its_range_is_corrupt():
    config = ReportConfig(shape=(1, 12), domain="precoder", layout=(6, 1, 2))
    with pytest.raises(CorruptPayloadError, match="i1 is out of range"):
        load_codec("type1").decode(BitPayload(bytes([24 << 3]), 7), config)


@pytest.mark.parametrize(("max_bits", "expected_bits"), [(11, 11), (10, 8), (8, 8), (7, 4), (4, 4)])
def test_the_search_finds_the_best_report_under_each_level_of_omission(max_bits, expected_bits):
    """Four ports at rank 2 have an i1 of 4 bits, and an i2 of 1 bit for each of the 7 subbands."""
    codec, rng = load_codec("type1"), np.random.default_rng(max_bits)
    config = ReportConfig(shape=(2, 7, 4), domain="precoder", max_bits=max_bits)
    targets = normalise_vectors(rng.normal(size=(20, 2, 7, 4, 2)) @ [1, 1j])
    payloads = codec.encode_batch(targets, config)
    assert {payload.num_bits for payload in payloads} == {expected_bits}
    every_payload = [to_payload(Bits(value, expected_bits)) for value in range(2**expected_bits)]
    scores = (np.abs(np.vecdot(codec.decode_batch(every_payload, config)[:, None], targets)) ** 2).sum((2, 3))
    actual = (np.abs(np.vecdot(codec.decode_batch(payloads, config), targets)) ** 2).sum((1, 2))
    np.testing.assert_allclose(actual, scores.max(0), rtol=1e-5)


@pytest.mark.parametrize(
    ("max_bits", "bits", "i2"), [(17, "10011 101 00 10 01", (0, 0, 2, 2, 1)), (13, "10011 101", (0,) * 5)]
)
def test_odd_subbands_are_omitted_before_even_ones(max_bits, bits, i2):
    report_format, digits = Type1Format(Codebook(Panel(8, 2), 1, 1), 5, max_bits), bits.replace(" ", "")
    packed = report_format.pack_pmi(Pmi((19, 5, 0), (0, 1, 2, 3, 1)))
    assert packed == Bits(int(digits, 2), len(digits))
    assert report_format.unpack_pmi(BitReader(packed)) == Pmi((19, 5, 0), i2)
