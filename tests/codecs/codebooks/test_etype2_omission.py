"""Enhanced Type II under `max_bits`: the omission of TS 38.214 §5.2.3, and the search that anticipates it."""

from contextlib import suppress
from itertools import product
from math import ceil

import numpy as np
import pytest

from csilink.codecs import ReportConfig, load_codec
from csilink.codecs.codebooks.combining.tables import ABSENT
from csilink.codecs.codebooks.etype2.codebook import Codebook
from csilink.codecs.codebooks.etype2.omission import compute_payload_bit_range, search_within_bits
from csilink.codecs.codebooks.etype2.search import search
from csilink.codecs.codebooks.etype2.syntax import pack_pmi, unpack_pmi
from csilink.codecs.codebooks.panel import Panel
from csilink.csi.errors import CorruptPayloadError
from csilink.entropy.bits import BitReader, Bits
from tests.codecs.codebooks.etype2_reference import (
    REFERENCE,
    build_pmi,
    compute_sgcs,
    count_reference_bits,
    draw_multipath_precoders,
    draw_pmi,
    is_permitted,
    is_same_pmi,
    parse_bits,
)


def deliver_pmi(codebook, pmi, max_bits):
    reader = BitReader(pack_pmi(codebook, pmi, max_bits))
    assert reader.rest.size <= max_bits
    received = unpack_pmi(codebook, reader, max_bits)
    assert reader.rest.size == 0
    return received


def test_golden_payloads_at_each_level_of_omission():
    """Of five coefficients, the two of lowest priority are in Group 2, with the bitmap's last two bits."""
    codebook = Codebook(Panel(4, 1), 2, 22, 2)
    indices = 2, [0, 3], 4, [[0, 1, 21], [0, 3, 20]], [3, 0], [9, 15]
    pmi = build_pmi(codebook, *indices, {(0, 0, 1): (1, 2), (0, 1, 2): (3, 4), (1, 2, 2): (5, 6)})
    group_0, group_1 = "0100 10 011 11 00", "1001 1111 100 0110 0010 011 0100 01000010 0100 1000 0010 00"
    assert pack_pmi(codebook, pmi, 77) == pack_pmi(codebook, pmi)
    for max_bits in 61, 76:
        assert pack_pmi(codebook, pmi, max_bits) == parse_bits(group_0, group_1)
        assert is_same_pmi(
            deliver_pmi(codebook, pmi, max_bits), build_pmi(codebook, *indices, {(0, 1, 2): (3, 4)})
        )
    for max_bits in 13, 60:
        assert pack_pmi(codebook, pmi, max_bits) == parse_bits(group_0)
        expected = codebook.precoders(build_pmi(codebook, *indices, {}))
        np.testing.assert_allclose(codebook.precoders(deliver_pmi(codebook, pmi, max_bits)), expected)


@pytest.mark.parametrize("case", [(1, 13, 3), (2, 13, 6), (3, 26, 4), (4, 7, 5)], ids=str)
def test_omitting_group_2_zeroes_the_half_of_lowest_priority(case):
    codebook, rng = Codebook(REFERENCE, *case), np.random.default_rng(0)
    rank, subbands, _ = case
    for _ in range(10):
        pmi = draw_pmi(codebook, rng)
        count = int((pmi.amplitudes != ABSENT).sum())
        priorities = {
            (layer, f, row): (
                min(2 * pmi.taps[layer, f], 2 * (subbands - pmi.taps[layer, f]) - 1),
                row,
                layer,
            )
            for layer, f, row in np.argwhere(pmi.amplitudes != ABSENT).tolist()
            if (f, row) != (0, pmi.strongest[layer])
        }
        expected = pmi._replace(amplitudes=pmi.amplitudes.copy(), phases=pmi.phases.copy())
        for index in sorted(priorities, key=priorities.get)[ceil(count / 2) - rank :]:
            expected.amplitudes[index], expected.phases[index] = ABSENT, 0
        full_bits = count_reference_bits(8, 2, *case, count)
        assert pack_pmi(codebook, pmi, full_bits - 1).size == full_bits - 8 * (count // 2)
        assert is_same_pmi(deliver_pmi(codebook, pmi, full_bits - 1), expected)


@pytest.mark.parametrize("subbands", [1, 3, 13, 26])
def test_any_max_bits_gives_a_report_that_the_standard_allows(subbands):
    rng = np.random.default_rng(subbands)
    for panel, rank, combination in product((REFERENCE, Panel(2, 1)), (1, 2, 3, 4), (1, 2, 5)):
        if not is_permitted(panel.n1, panel.n2, rank, subbands, combination):
            continue
        codebook = Codebook(panel, rank, subbands, combination)
        min_bits, max_bits = compute_payload_bit_range(codebook)
        for bit_limit in min_bits, max_bits - 1, *rng.integers(min_bits, max_bits, 3).tolist():
            target = draw_multipath_precoders(rng, rank, subbands, panel.ports) * (bit_limit % 5 > 0)
            pmi = search_within_bits(codebook, target, bit_limit)
            assert is_same_pmi(unpack_pmi(codebook, BitReader(pack_pmi(codebook, pmi))), pmi)
            received = deliver_pmi(codebook, pmi, bit_limit)
            assert received.strongest.tolist() == pmi.strongest.tolist()
            np.testing.assert_allclose(np.linalg.norm(codebook.precoders(received), axis=2), 1)


@pytest.mark.parametrize("rank", [1, 2])
def test_more_bits_give_a_better_precoder_and_anticipating_the_omission_beats_truncation(rank):
    codebook, rng = Codebook(Panel(8, 1), rank, 13, 3), np.random.default_rng(0)
    targets = np.array([draw_multipath_precoders(rng, rank, 13, 16) for _ in range(12)])
    unbounded = [search(codebook, target) for target in targets]

    def compute_delivered_sgcs(pmis, max_bits):
        return compute_sgcs(
            targets, [codebook.precoders(deliver_pmi(codebook, pmi, max_bits)) for pmi in pmis]
        )

    bit_limits = [rank * bits for bits in (20, 65, 75, 85, 95, 120)]
    actual = [
        compute_delivered_sgcs([search_within_bits(codebook, x, bit_limit) for x in targets], bit_limit)
        for bit_limit in bit_limits
    ]
    truncated = [compute_delivered_sgcs(unbounded, bit_limit) for bit_limit in bit_limits]
    assert (np.diff(actual) > 0.01).all()
    assert (np.subtract(actual, truncated)[:-1] > 0.005).all() and actual[-1] == truncated[-1]


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_group_0_alone_gives_the_best_orthogonal_single_beams(rank):
    codebook, rng = Codebook(REFERENCE, rank, 13, 3), np.random.default_rng(rank)
    max_bits = compute_payload_bit_range(codebook)[0]
    for _ in range(8):
        rows = rng.choice(8, rank, replace=False)
        sent = codebook.precoders(
            build_pmi(codebook, 9, [1, 4, 6, 15], 0, [range(codebook.tap_count)] * rank, rows, [1] * rank, {})
        )
        received = deliver_pmi(codebook, search_within_bits(codebook, sent, max_bits), max_bits)
        assert compute_sgcs(sent, codebook.precoders(received)) == pytest.approx(1)
    same_beam = sent[:1].repeat(rank, axis=0)
    layers = codebook.precoders(
        deliver_pmi(codebook, search_within_bits(codebook, same_beam, max_bits), max_bits)
    )[:, 0]
    np.testing.assert_allclose(layers @ layers.conj().T, np.eye(rank), atol=1e-9)


@pytest.mark.parametrize("case", [(1, 13, 3), (1, 2, 2), (2, 26, 2), (4, 3, 4)], ids=str)
def test_random_bits_are_refused_or_give_a_precoder(case):
    codebook, rng, accepted_count = Codebook(REFERENCE, *case), np.random.default_rng(0), 0
    for max_bits in rng.integers(*compute_payload_bit_range(codebook), 500).tolist():
        with suppress(CorruptPayloadError):
            pmi = unpack_pmi(codebook, BitReader(Bits(int.from_bytes(rng.bytes(50)), 400)), max_bits)
            np.testing.assert_allclose(np.linalg.norm(codebook.precoders(pmi), axis=2), 1)
            accepted_count += 1
    assert 0 < accepted_count < 500


def test_one_coefficient_a_layer_is_no_worse_than_group_0_alone():
    codebook, rng = Codebook(REFERENCE, 4, 13, 1), np.random.default_rng(0)
    target = draw_multipath_precoders(rng, 4, 13, 32)
    scores = [
        compute_sgcs(
            target,
            codebook.precoders(deliver_pmi(codebook, search_within_bits(codebook, target, bits), bits)),
        )
        for bits in range(80, 95, 2)
    ]
    assert min(scores) >= scores[0] - 1e-9


@pytest.mark.parametrize(
    ("rank", "max_bits", "expected"),
    [(1, 15, 1), (1, 64, 1), (1, 78, 2), (1, 113, 3), (2, 115, 2)],
)
def test_the_default_combination_is_the_best_within_max_bits(rank, max_bits, expected):
    codec, rng = load_codec("etype2"), np.random.default_rng(0)
    targets = np.array([draw_multipath_precoders(rng, rank, 13, 32, decay=0.5) for _ in range(12 // rank)])
    options = {"shape": targets.shape[1:], "domain": "precoder", "layout": (8, 2, 2), "max_bits": max_bits}

    def measure_sgcs(combination):
        config = ReportConfig(**options, param_combination=combination)
        if max_bits < codec.get_payload_bit_range(config)[0]:
            return 0
        assert codec.resolve(config).param_combination == (combination or expected)
        payloads = codec.encode_batch(targets, config)
        assert max(payload.num_bits for payload in payloads) <= max_bits
        return compute_sgcs(targets, codec.decode_batch(payloads, codec.resolve(config)))

    assert measure_sgcs(None) > max(map(measure_sgcs, (1, 2, 3, 4))) - 0.02
