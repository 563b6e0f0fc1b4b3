"""Spectral efficiency against closed forms."""

import numpy as np
import pytest
from scipy import integrate, stats

from csilink.csi.precoders import to_precoders
from csilink.evaluation.spectral_efficiency import compute_mu_rates, compute_su_rates


def make_rayleigh_channel(*shape):
    return np.random.default_rng(0).standard_normal((*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def normalise_power(channels):
    return channels / np.sqrt((abs(channels) ** 2).mean((-3, -2, -1), keepdims=True))


@pytest.mark.parametrize("scale", [1e-20, 1])
def test_a_plane_wave_gets_the_array_gain_times_the_sgcs(scale):
    channel = scale * np.exp(1j * np.arange(32.0)) * np.ones((1, 1, 8, 1))
    ideal = to_precoders(channel, "frequency", 1, 2)
    assert compute_su_rates(channel, ideal, 10) == pytest.approx(np.log2(1 + 10 * 32))
    half = ideal * (np.arange(32) < 16) * np.sqrt(2)
    assert compute_su_rates(channel, half, 10) == pytest.approx(np.log2(1 + 10 * 16))
    assert compute_su_rates(channel, 0 * ideal, 10) == 0


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_ideal_layers_get_the_singular_values(rank):
    channels = normalise_power(make_rayleigh_channel(3, 4, 6, 8))
    gains = np.linalg.svd(channels.swapaxes(1, 2), compute_uv=False)[..., :rank] ** 2
    rates = compute_su_rates(channels, to_precoders(channels, "frequency", rank, 6), 20)
    assert rates == pytest.approx(np.log2(1 + 100 / rank * gains).sum(2).mean(1))


def test_two_users_lose_the_sine_of_their_angle():
    channels = np.sqrt(2) * np.array([[1, 0], [np.cos(0.5), 1j * np.sin(0.5)]]).reshape(1, 2, 1, 1, 2)
    rates = compute_mu_rates(channels, to_precoders(channels[0], "frequency", 1, 1)[None], 10)
    assert rates == pytest.approx(np.log2(1 + 10 / 2 * 2 * np.sin(0.5) ** 2))


def test_zero_forcing_on_rayleigh_channels_has_gamma_gains():
    """With M ports and K users the gain is Gamma(M − K + 1)."""
    channels = make_rayleigh_channel(160, 1, 128, 8)
    precoders = to_precoders(channels, "frequency", 1, 128)
    rates = compute_mu_rates(channels.reshape(40, 4, 1, 128, 8), precoders.reshape(40, 4, 1, 128, 8), 10)
    expected, _ = integrate.quad(lambda x: np.log2(1 + 10 / 4 * x) * stats.gamma.pdf(x, 5), 0, 60)
    assert rates.mean() == pytest.approx(expected, rel=0.005)


def test_a_wrong_report_leaks_to_its_own_user_and_a_user_without_csi_frees_its_power():
    channels = np.sqrt(2) * np.eye(2, dtype=complex).reshape(1, 2, 1, 1, 2)
    reported = np.array([[np.cos(0.3), np.sin(0.3)], [0, 1]], complex).reshape(1, 2, 1, 1, 2)
    signal, leakage = np.array([10, 10 * np.cos(0.3) ** 2]), np.array([10 * np.sin(0.3) ** 2, 0])
    assert compute_mu_rates(channels, reported, 10)[0] == pytest.approx(np.log2(1 + signal / (1 + leakage)))
    reported[0, 0] = 0
    assert compute_mu_rates(channels, reported, 10)[0] == pytest.approx([0, np.log2(1 + 20)])


def test_users_with_the_same_report_share_one_beam():
    channels = np.ones((1, 2, 1, 1, 4), complex)
    assert compute_mu_rates(channels, channels / 2, 10) == pytest.approx(np.log2(1 + 20 / 21))
