"""The fading uplink against closed forms and Sionna's TDL channels."""

import math

import numpy as np
import pytest
from scipy.stats import gamma, kstest

from csilink.csi.payload import SymbolPayload
from csilink.phy.channel import Channel
from csilink.phy.fading import SUBCARRIER_SPACING_HZ, SUBCARRIERS, draw_combined_gains
from csilink.phy.modulation import modulate_bits
from csilink.phy.uplink import UplinkConfig, carry, on_air, uses_needed
from tests.phy.payloads import count_errors, draw_payload, draw_symbols


def compute_mrc_ber(snr_db, antenna_count):
    """Gray-coded QPSK over independent Rayleigh branches, each at a mean Es/N0 of `snr_db`."""
    bit_snr = 10 ** (snr_db / 10) / 2
    single = (1 - math.sqrt(bit_snr / (1 + bit_snr))) / 2
    terms = (math.comb(antenna_count - 1 + k, k) * (1 - single) ** k for k in range(antenna_count))
    return single**antenna_count * sum(terms)


@pytest.mark.parametrize("report_count", [1500, pytest.param(40_000, marks=pytest.mark.acceptance)])
@pytest.mark.parametrize("model", ["rayleigh", "tdl-c"])
@pytest.mark.parametrize(("antenna_count", "snr_db"), [(1, 10), (2, 5), (8, -2)])
def test_uncoded_ber_matches_the_closed_form(model, antenna_count, snr_db, report_count):
    bits = np.random.default_rng(0).integers(0, 2, 384, np.uint8)
    payload = SymbolPayload(modulate_bits(bits, "qpsk"))
    uplink = UplinkConfig(snr_db=snr_db, uplink=model, bs_antennas=antenna_count)
    received = np.array([carry(payload, uplink, index).payload.symbols for index in range(report_count)])
    rates = ((received.view(np.float32) < 0) != bits).mean(1)
    expected = compute_mrc_ber(snr_db, antenna_count)
    print(
        f"\n{model}, {antenna_count} antennas, {snr_db} dB: BER {rates.mean():.5f}, {expected = :.5f}", end=""
    )
    assert rates.mean() == pytest.approx(expected, abs=3.5 * rates.std() / report_count**0.5)


@pytest.mark.parametrize("model", ["rayleigh", "tdl-a", "tdl-c"])
@pytest.mark.parametrize("antenna_count", [1, 8])
def test_a_subcarriers_combined_gain_is_gamma_distributed(model, antenna_count):
    uplink = UplinkConfig(snr_db=0, uplink=model, bs_antennas=antenna_count)
    gains = draw_combined_gains(uplink, np.random.default_rng(0), 4000)
    assert kstest(gains[:, 77], gamma(antenna_count).cdf).pvalue > 1e-3
    assert (np.ptp(gains, axis=1) == 0).all() == (model == "rayleigh")


@pytest.mark.parametrize(
    ("model", "option", "delay_spread_ns"), [("A", None, 30), ("C", None, 300), ("A", 500, 500)]
)
def test_the_frequency_correlation_is_that_of_sionnas_tdl(model, option, delay_spread_ns):
    """For Rayleigh fading, the correlation coefficient of two powers is that of the gains, squared."""
    from sionna.phy.channel.tr38901 import TDL

    profile = TDL(model, delay_spread_ns * 1e-9, 3.5e9)
    offsets_hz = (SUBCARRIERS - SUBCARRIERS[0]) * SUBCARRIER_SPACING_HZ
    responses = np.exp(2j * np.pi * np.outer(offsets_hz, profile.delays.numpy()))
    expected = np.abs(responses @ profile.mean_powers.numpy()) ** 2
    uplink = UplinkConfig(snr_db=0, uplink=f"tdl-{model.lower()}", uplink_delay_spread_ns=option)
    gains = draw_combined_gains(uplink, np.random.default_rng(0), 40_000)
    np.testing.assert_allclose(np.corrcoef(gains.T)[0], expected, atol=0.02)
    assert expected.min() < 0.7


def test_the_reported_noise_variance_is_that_of_each_symbol():
    uplink, symbols = (
        UplinkConfig(snr_db=3, uplink="tdl-c", bs_antennas=2),
        np.zeros(192 * 2000, np.complex64),
    )
    reception = Channel(uplink, 3, 0).transmit_symbols(symbols, first_use=5)
    powers = (np.abs(reception.symbols) ** 2).reshape(-1, 192).mean(0)
    np.testing.assert_allclose(powers, reception.noise_variance[:192], rtol=0.1)
    from_start = Channel(uplink, 3, 0).transmit_symbols(symbols[:200]).noise_variance
    np.testing.assert_array_equal(reception.noise_variance[:195], from_start[5:])


def test_repeated_symbols_add_the_gains_of_their_copies():
    uplink, symbols = UplinkConfig(snr_db=0, uplink="tdl-c"), np.zeros(250, np.complex64)
    gains = 1 / Channel(uplink, 0, 3).transmit_symbols(symbols).noise_variance
    combined = 1 / Channel(uplink, 0, 3).transmit_repeated(symbols[:100], 250).noise_variance
    np.testing.assert_allclose(combined, [gains[index::100].sum() for index in range(100)], rtol=1e-5)


def test_antennas_on_awgn_give_their_array_gain():
    sent, uplink = draw_symbols(100_000), UplinkConfig(snr_db=0, bs_antennas=10)
    assert np.mean(abs(carry(sent, uplink, 0).payload.symbols - sent.symbols) ** 2) == pytest.approx(
        0.1, 0.02
    )
    assert carry(draw_payload(300), uplink, 0).channel_uses == uses_needed(300, 10)


def test_the_scheduled_snr_selects_the_rate_and_the_true_one_the_noise():
    uplink = UplinkConfig(snr_db=-4, scheduled_snr_db=0)
    assert carry(draw_payload(300), uplink, 0).channel_uses == uses_needed(300, 0)
    assert count_errors(300, uplink, 50)[0] > 45
    sent, received = on_air(draw_payload(3000), uplink, 0)
    assert 10 * np.log10(np.mean(abs(received - sent) ** 2)) == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("antenna_count", [1, 2, 8])
def test_the_rayleigh_fade_margin_is_the_gamma_quantile(antenna_count):
    uplink = UplinkConfig(snr_db=10, uplink="rayleigh", bs_antennas=antenna_count)
    snr_db = 10 + 10 * math.log10(gamma(antenna_count).ppf(0.007))
    uses = carry(draw_payload(200), uplink, 0).channel_uses
    assert uses_needed(200, snr_db + 1) <= uses <= uses_needed(200, snr_db - 1)


@pytest.mark.parametrize(
    ("model", "antenna_count", "snr_db"), [("rayleigh", 1, 22), ("tdl-a", 2, 15), ("tdl-c", 1, 10)]
)
def test_the_automatic_rate_is_reliable_but_not_wasteful(model, antenna_count, snr_db):
    options = {"uplink": model, "bs_antennas": antenna_count, "scheduled_snr_db": snr_db}
    assert sum(count_errors(100, UplinkConfig(snr_db=snr_db, **options), 1000)) <= 10
    assert sum(count_errors(100, UplinkConfig(snr_db=snr_db - 8, **options), 300)) > 3


@pytest.mark.acceptance
@pytest.mark.parametrize("model", ["rayleigh", "tdl-a", "tdl-c"])
@pytest.mark.parametrize("antenna_count", [1, 2, 8])
def test_the_automatic_rate_loses_at_most_one_percent(model, antenna_count):
    report_count = 3000
    for snr_db in 0, 10, 20:
        uplink = UplinkConfig(snr_db=snr_db, uplink=model, bs_antennas=antenna_count, seed=snr_db)
        error_rate = sum(count_errors(100, uplink, report_count)) / report_count
        uses = carry(draw_payload(100), uplink, 0).channel_uses
        print(f"\n{model}, {antenna_count} antennas, {snr_db} dB: {uses} uses, {error_rate:.2%}", end="")
        assert error_rate <= 0.01
