"""QAM and AWGN against TS 38.211's formulas and the closed forms."""

import itertools
import math

import numpy as np
import pytest
import torch
from sionna.phy.mapping import Demapper

from csilink.phy.awgn import add_awgn, compute_noise_variance, create_report_rng
from csilink.phy.config import Modulation
from csilink.phy.information import compute_equivalent_snr
from csilink.phy.modulation import BITS_PER_SYMBOL, demodulate_symbols, modulate_bits


def map_reference_symbol(bits: tuple[int, ...]) -> complex:
    s = [1 - 2 * bit for bit in bits]
    if len(s) == 2:
        return complex(s[0], s[1]) / math.sqrt(2)
    if len(s) == 4:
        return complex(s[0] * (2 - s[2]), s[1] * (2 - s[3])) / math.sqrt(10)
    return complex(s[0] * (4 - s[2] * (2 - s[4])), s[1] * (4 - s[3] * (2 - s[5]))) / math.sqrt(42)


def compute_gray_qam_ber(modulation: Modulation, snr_db: float) -> float:
    """The exact sum of Q((2i + 1)·d), where d is half the levels' spacing over the noise's deviation."""
    weights = {"qpsk": [1], "16qam": [3 / 4, 2 / 4, -1 / 4], "64qam": np.array([7, 6, -1, 0, 1, 0, -1]) / 12}
    d = math.sqrt(3 * 10 ** (snr_db / 10) / (2 ** BITS_PER_SYMBOL[modulation] - 1))
    return sum(w * math.erfc((2 * i + 1) * d / math.sqrt(2)) / 2 for i, w in enumerate(weights[modulation]))


@pytest.mark.parametrize("modulation", BITS_PER_SYMBOL)
def test_constellations_are_the_standards(modulation: Modulation) -> None:
    labels = list(itertools.product((0, 1), repeat=BITS_PER_SYMBOL[modulation]))
    symbols = modulate_bits(np.array(labels, np.uint8).ravel(), modulation)
    np.testing.assert_allclose(symbols, [map_reference_symbol(label) for label in labels], rtol=1e-6)


@pytest.mark.parametrize("snr_db", [-30, -10, 0, 25, 60])
def test_noise_has_the_requested_power_and_is_circular(snr_db: int) -> None:
    sent = np.ones(1_000_000, np.complex64)
    noise = (add_awgn(sent, snr_db, create_report_rng(0, snr_db + 30)) - sent).astype(np.complex128)
    error_db = 10 * np.log10(np.mean(abs(noise) ** 2)) + snr_db
    print(f"\n{snr_db} dB: noise power off by {error_db:+.4f} dB", end="")
    assert abs(error_db) < 0.05
    assert abs(np.mean(noise**2)) < 0.01 * compute_noise_variance(snr_db)


@pytest.mark.parametrize(
    ("modulation", "snr_db"),
    [("qpsk", -10), ("qpsk", 0), ("qpsk", 7), ("16qam", 8), ("16qam", 14), ("64qam", 14), ("64qam", 20)],
)
def test_uncoded_ber_matches_the_closed_form(modulation: Modulation, snr_db: float) -> None:
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, 1_200_000, np.uint8)
    llrs = demodulate_symbols(
        add_awgn(modulate_bits(bits, modulation), snr_db, rng), modulation, compute_noise_variance(snr_db)
    )
    ber, expected = np.mean((llrs < 0) != bits), compute_gray_qam_ber(modulation, snr_db)
    print(f"\n{modulation}, {snr_db} dB: BER {ber:.5f}, closed form {expected:.5f}", end="")
    assert ber == pytest.approx(expected, abs=4 * math.sqrt(expected / len(bits)))


@pytest.mark.parametrize("modulation", BITS_PER_SYMBOL)
@pytest.mark.parametrize("variance", [0.05, 10.0])
def test_llrs_equal_sionnas(modulation: Modulation, variance: float) -> None:
    symbols = add_awgn(np.zeros(500, np.complex64), 0, np.random.default_rng(0))
    sionna = Demapper("app", "qam", BITS_PER_SYMBOL[modulation])
    logits = sionna(torch.from_numpy(symbols), torch.tensor(variance)).numpy()
    np.testing.assert_allclose(
        demodulate_symbols(symbols, modulation, variance), -logits, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("snr_db", [-30, -10, 0, 10])
def test_qpsk_is_its_own_equivalent_binary_channel(snr_db: float) -> None:
    assert 10 * math.log10(compute_equivalent_snr("qpsk", snr_db)) == pytest.approx(snr_db, abs=0.01)


@pytest.mark.parametrize("seed", [0, 7, 2**32, 2**64 - 1])
@pytest.mark.parametrize("report_index", [0, np.int64(5), 2**32 - 1, 2**32, 2**64 - 1])
def test_a_reports_generator_is_numpys_child_of_the_seed(seed, report_index):
    actual = create_report_rng(seed, report_index)
    expected = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(report_index,)))
    assert actual.bytes(32) == expected.bytes(32)
    assert actual.spawn(1)[0].bytes(32) == expected.spawn(1)[0].bytes(32)
