"""Enhanced Type II without omission: its sizes, bitstream and search."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest

from csilink.codecs import ReportConfig, load_codec
from csilink.codecs.codebooks.combining.tables import ABSENT
from csilink.codecs.codebooks.etype2.codebook import Codebook
from csilink.codecs.codebooks.etype2.search import Effort, search
from csilink.codecs.codebooks.etype2.syntax import pack_pmi, unpack_pmi
from csilink.codecs.codebooks.panel import SIZES, Panel
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.csi.precoders import normalise_vectors
from csilink.entropy.bits import BitReader, Bits
from tests.codecs.codebooks.etype2_reference import (
    REFERENCE,
    build_pmi,
    compute_m_and_k0,
    compute_sgcs,
    count_reference_bits,
    draw_multipath_precoders,
    draw_pmi,
    is_permitted,
    is_same_pmi,
    parse_bits,
)


@pytest.mark.parametrize(("n1", "n2"), SIZES)
def test_every_permitted_report_has_the_standards_size_and_comes_back(n1, n2):
    rng, panel = np.random.default_rng(0), Panel(n1, n2)
    for case in product(
        (1, 2, 3, 4), range(1, 39) if panel.layout == (2, 8, 2) else (3, 13, 26), range(1, 9)
    ):
        if not is_permitted(n1, n2, *case):
            with pytest.raises(InputError):
                Codebook(panel, *case)
            continue
        codebook = Codebook(panel, *case)
        assert (codebook.tap_count, codebook.layer_limit) == compute_m_and_k0(*case)
        for full in True, False:
            pmi = draw_pmi(codebook, rng, full)
            reader = BitReader(pack_pmi(codebook, pmi))
            assert reader.rest.size == count_reference_bits(n1, n2, *case, (pmi.amplitudes != ABSENT).sum())
            assert is_same_pmi(unpack_pmi(codebook, reader), pmi) and reader.rest.size == 0


def test_the_largest_reports_of_the_reference_set_up():
    rng, codebooks = np.random.default_rng(0), [Codebook(REFERENCE, 1, 13, k) for k in range(1, 9)]
    sizes = [pack_pmi(codebook, draw_pmi(codebook, rng)).size for codebook in codebooks]
    assert sizes == [64, 94, 114, 172, 230, 284, 248, 334]


# The next two are the worked examples in the README of github.com/mkrugly/nr_csi_pmi, at commit 24f5e7f.
# It rounds its phases to three decimals.
def test_indices_give_an_independent_tools_fields_and_precoder_at_rank_1():
    codebook = Codebook(Panel(4, 3), 1, 18, 5)
    others = {(0, 0, 1): (5, 11), (0, 2, 2): (1, 10), (0, 3, 3): (3, 15), (0, 4, 4): (4, 12)}
    pmi = build_pmi(codebook, 1, [6, 8, 9, 10], 0, [[0, 1, 2, 3, 5]], [1], [13], others)
    expected = [0.23281985 - 0.15816084j, 0.05206891 - 0.20519797j, -0.40106993 + 0.02912044j]
    assert np.allclose(codebook.precoders(pmi)[0, 0, :3], expected, atol=1e-4)
    i24, i25, i17 = "101001011100", "1011101011111100", "0100000010000000001000000001000000001000"
    # That tool gives i18 = 1, the row. At rank 1 the standard counts only the marked rows, which makes it 0.
    head = "00100", "0001 000001000 000", "1101 100101001010"
    assert pack_pmi(codebook, pmi) == parse_bits(
        *head, i24[:6], i25[:8], i17[:38], i24[6:], i25[8:], i17[38:]
    )


def test_an_independent_tools_fields_give_its_precoder_at_rank_4():
    codebook, i17 = Codebook(Panel(4, 2), 4, 18, 6), "1111100001000011".ljust(160, "0")
    head = "0000111", "0100 0001000 001010011011", "0001110001010111", "100101001010" * 4
    bits = parse_bits(*head, i17[:156], "011010010100", "1111111110111000", i17[156:])
    expected = [
        [0.21111 - 0.01642j, 0.20251 - 0.01179j, 0.16229 - 0.02843j, 0.10774],
        [-0.13188 - 0.01642j, -0.14564 - 0.01179j, -0.18586 - 0.02843j, -0.22559],
        [0.11557 + 0.06568j, -0.09746 + 0.16085j, -0.16085 - 0.03588j, -0.09955 - 0.04126j],
        [-0.20136 - 0.06568j, 0.03588 - 0.16085j, 0.16085 + 0.09746j, 0.20845 + 0.08640j],
    ]
    pmi = unpack_pmi(codebook, BitReader(bits))
    assert np.allclose(codebook.precoders(pmi)[:, 1, :4].T / 2, expected, atol=1e-4)
    assert pack_pmi(codebook, pmi) == bits


def test_golden_payload_with_a_window():
    """N3 = 22 and M = 3. M_initial = -2 allows the taps 0, 1, 2, 3, 20 and 21, which are n = 0 to 5."""
    codebook = Codebook(Panel(4, 1), 2, 22, 2)
    others = {(0, 0, 1): (1, 2), (0, 1, 2): (3, 4), (1, 2, 2): (5, 6)}
    pmi = build_pmi(codebook, 2, [0, 3], 4, [[0, 1, 21], [0, 3, 20]], [3, 0], [9, 15], others)
    # By priority: tap 0 of both layers in turn, then 21 and 1 of the first, then 20 and 3 of the second.
    i17 = "01000010" + "0100" + "1000" + "0010" + "0000"
    head = "0100", "10 011 11 00", "1001 1111 100 0110 0010"
    bits = parse_bits(*head, "011", "0100", i17[:22], "001 101", "0010 0110", i17[22:])
    assert pack_pmi(codebook, pmi) == bits and is_same_pmi(unpack_pmi(codebook, BitReader(bits)), pmi)
    # One coefficient on tap 21 of 22 rotates backwards by 1/22 of a circle in each subband.
    weights = codebook.panel.project_precoders(codebook.precoders(pmi))[0, :, :, 2][..., [0, 3]].reshape(
        22, 4
    )
    ratios = 2**-1.5 * 2**-2 * 1j * np.exp(-2j * np.pi * np.arange(22) / 22)
    assert np.allclose(weights[:, 1] / weights[:, 3], ratios)


def search_codewords(panel, rank, subbands, rng):
    """The SGCS of the search on a codeword of each combination, with every subband rotated at random."""
    scores = []
    for combination in range(1, 9):
        if is_permitted(panel.n1, panel.n2, rank, subbands, combination):
            codebook = Codebook(panel, rank, subbands, combination)
            sent = codebook.precoders(draw_pmi(codebook, rng))
            rotated = normalise_vectors(sent * np.exp(2j * np.pi * rng.random((rank, subbands, 1))))
            scores.append(compute_sgcs(sent, codebook.precoders(search(codebook, rotated))))
    return scores


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("panel", "subbands"), [(REFERENCE, 13), (REFERENCE, 26), (Panel(2, 2), 19), (Panel(2, 1), 7)], ids=str
)
def test_a_codeword_comes_back(panel, subbands, rank):
    rng = np.random.default_rng(rank)
    scores = np.concatenate([search_codewords(panel, rank, subbands, rng) for _ in range(4)])
    assert np.mean(scores > 1 - 1e-6) > 0.8 and scores.min() > 0.999


@pytest.mark.acceptance
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_nearly_all_codewords_of_the_reference_set_up_come_back_exactly(rank):
    rng = np.random.default_rng(0)
    scores = np.concatenate([search_codewords(REFERENCE, rank, 13, rng) for _ in range(50)])
    print(f"\nrank {rank}: {np.sum(scores > 1 - 1e-6)} of {len(scores)} exact, worst SGCS {scores.min():.4f}")
    assert np.mean(scores > 1 - 1e-6) > 0.97 and scores.min() > 0.99


@pytest.mark.parametrize("combination", range(1, 9))
def test_a_channel_built_from_a_codeword_gives_it_back(combination):
    codec, rng = load_codec("etype2"), np.random.default_rng(0)
    config = ReportConfig(shape=(4, 52, 32), layout=(8, 2, 2), param_combination=combination)
    codebook = codec.get_format(config).codebook
    sent = codebook.precoders(draw_pmi(codebook, rng))
    channel = 1e-7 * (rng.normal(size=(4, 52, 1, 2)) @ [1, 1j]) * sent.conj().repeat(4, axis=1)
    assert compute_sgcs(sent, codec.decode(codec.encode(channel, config), config)) > 1 - 1e-6


@pytest.mark.parametrize(
    ("rank", "subbands", "combination"), [(1, 13, 1), (1, 13, 6), (2, 26, 3), (4, 13, 4)]
)
def test_the_search_beats_the_textbooks_and_ignores_the_subbands_phases(rank, subbands, combination):
    codebook, rng, gains = Codebook(Panel(8, 1), rank, subbands, combination), np.random.default_rng(0), []
    for _ in range(10):
        target = draw_multipath_precoders(rng, rank, subbands, 16)
        rotated = target * 1j ** rng.integers(4, size=(rank, subbands, 1))
        pmis = search(codebook, target), search(codebook, rotated), search(codebook, target, Effort())
        full, full_rotated, textbook = (compute_sgcs(target, codebook.precoders(pmi)) for pmi in pmis)
        assert full_rotated == pytest.approx(full, abs=1e-3)
        gains.append(full - textbook)
    assert min(gains) > -1e-6 and np.mean(gains) > 0.002


@pytest.mark.parametrize("subbands", [1, 2, 5, 19, 20, 38])
def test_any_input_gives_a_report_that_the_standard_allows(subbands):
    rng = np.random.default_rng(subbands)
    for panel, rank, combination in product((REFERENCE, Panel(2, 1)), (1, 2, 3, 4), (1, 2, 5, 8)):
        if is_permitted(panel.n1, panel.n2, rank, subbands, combination):
            codebook, shape = Codebook(panel, rank, subbands, combination), (rank, subbands, panel.ports)
            noise, flat = rng.normal(size=(*shape, 2)) @ [1, 1j], np.ones(shape, complex)
            mask = rng.random((rank, subbands, 1)) < 0.5
            for target in noise, mask * noise, flat, mask * flat, 0 * flat:
                with np.errstate(divide="raise", invalid="raise", over="raise"):
                    pmi = search(codebook, normalise_vectors(target))
                assert is_same_pmi(unpack_pmi(codebook, BitReader(pack_pmi(codebook, pmi))), pmi)


def test_coefficients_that_add_nothing_are_not_sent():
    codebook = Codebook(REFERENCE, 1, 13, 6)
    one_beam = codebook.precoders(build_pmi(codebook, 5, [1, 2, 3, 4], 0, [range(7)], [2], [1], {}))
    assert pack_pmi(codebook, search(codebook, one_beam)).size == count_reference_bits(
        8, 2, 1, 13, 6, count=1
    )


@pytest.mark.parametrize("case", [(1, 13, 1), (1, 5, 8), (2, 26, 2), (3, 3, 2), (4, 13, 4)], ids=str)
def test_a_corrupted_payload_is_refused_or_gives_a_precoder(case):
    codebook, rng, accepted_count = Codebook(REFERENCE, *case), np.random.default_rng(0), 0
    bits = pack_pmi(codebook, draw_pmi(codebook, rng))
    corrupted = [bits.value ^ 1 << index for index in range(bits.size)]
    for value in corrupted + [int.from_bytes(rng.bytes(99)) % 2**bits.size for _ in range(300)]:
        with suppress(CorruptPayloadError):
            pmi = unpack_pmi(codebook, reader := BitReader(Bits(value, bits.size)))
            assert np.allclose(np.linalg.norm(codebook.precoders(pmi), axis=2), 1)
            assert pack_pmi(codebook, pmi).value == value >> reader.rest.size
            accepted_count += 1
    assert 0 < accepted_count < bits.size + 300


def test_a_subband_whose_coefficients_cancel_gets_the_strongest_beam():
    codebook = Codebook(Panel(2, 1), 1, 8, 2)
    precoders = codebook.precoders(build_pmi(codebook, 0, [0, 1], 0, [[0, 4]], [0], [1], {(0, 0, 1): (7, 0)}))
    assert np.allclose(precoders, np.array([1, 1, 0, 0]) / np.sqrt(2))
