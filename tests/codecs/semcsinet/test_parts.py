"""The CQI, alignment, the modulator and the limiter, each in isolation."""

import numpy as np
import pytest
import torch

from csilink.codecs.semcsinet.alignment import align_response, restore_response
from csilink.codecs.semcsinet.architecture import Architecture
from csilink.codecs.semcsinet.cqi import compute_band_gains_db, decode_cqi, encode_cqi
from csilink.codecs.semcsinet.modulator import Jcm
from csilink.codecs.semcsinet.network import Limiter
from csilink.csi.cqi import THRESHOLDS_DB, select_cqi
from csilink.datasets.paths import compute_path_response, compute_steering_vectors


def test_cqi_thresholds_are_3_db_above_shannon():
    efficiencies = np.log2(1 + 10 ** ((THRESHOLDS_DB - 3) / 10))
    assert efficiencies[[0, 6, 9, 14]] == pytest.approx([0.1523, 1.4766, 2.7305, 5.5547], abs=1e-4)
    assert select_cqi(THRESHOLDS_DB).tolist() == list(range(1, 16))
    assert select_cqi(THRESHOLDS_DB - 0.01).tolist() == list(range(15))


def test_a_band_averages_power_and_the_last_may_be_short():
    response = np.array([1, 1, 1, 1, 10, 0], np.complex64).reshape(1, 6, 1)
    assert 10 ** (compute_band_gains_db(response, "subband")[0] / 10) == pytest.approx([1, 50])
    assert 10 ** (compute_band_gains_db(response, "wideband")[0] / 10) == pytest.approx([104 / 6])
    assert compute_band_gains_db(response, "none").shape == (1, 0)


def test_differential_cqi_saturates_at_offsets_of_minus_1_and_2():
    architecture = Architecture(subcarriers=20, differential_cqi=True)
    fields = encode_cqi(np.array([[6, 7, 7, 8, 9], [2, 7, 7, 7, 12], [15] * 5, [0] * 5]), architecture)
    assert fields[:, 0].tolist() == [7, 7, 15, 0] and set(fields[:, 1:].flat) == {0, 1, 2, 3}
    assert decode_cqi(fields, architecture).tolist() == [[6, 7, 7, 8, 9], [6, 7, 7, 7, 9], [15] * 5, [0] * 5]


@pytest.mark.parametrize("array", [(8, 4), (32, 1), (1, 1)])
def test_alignment_makes_one_path_nearly_constant_and_is_invertible(array):
    rng, architecture = np.random.default_rng(0), Architecture(array=array, channel_uses=4)
    beams = compute_steering_vectors(*rng.uniform(0, 3, (2, 20, 1)), array) * np.exp(
        6j * rng.random((20, 1, 1))
    )
    response = torch.from_numpy(compute_path_response(beams, rng.uniform(0, 2e-6, (20, 1)), 52, 360e3))
    aligned, path_indices = align_response(response, architecture)
    assert aligned.mean((1, 2)).real.min() > 0.9
    torch.testing.assert_close(restore_response(aligned, path_indices, architecture), response)


def test_the_side_bits_describe_two_paths_on_the_grid_exactly():
    architecture, first_amplitude = Architecture(second_path=True), (1 - 0.36**2) ** 0.5
    subcarriers, antennas = np.arange(52)[:, None], np.arange(32)
    first = first_amplitude * np.exp(2j * np.pi * (3 * subcarriers / 52 + antennas % 8 / 8 + 5 / 32))
    second = 0.36 * np.exp(2j * np.pi * (41 * subcarriers / 208 + antennas // 8 / 4 + 5 / 32 + 3 / 8))
    response = torch.from_numpy(first + second)[None] / (52 * 32) ** 0.5
    residual, path_indices = align_response(response, architecture)
    np.testing.assert_allclose(residual * (52 * 32) ** 0.5, first_amplitude, atol=1e-9)
    torch.testing.assert_close(restore_response(residual, path_indices, architecture), response)


@pytest.mark.parametrize("level_count", [2, 4, 8])
def test_jcm_samples_hard_levels_in_training_and_passes_a_gradient(level_count):
    torch.manual_seed(0)
    outputs, modulator = torch.randn(1, 2000, requires_grad=True), Jcm(level_count)
    symbols = modulator(outputs)
    assert not torch.equal(symbols, modulator(outputs))
    levels = (symbols / symbols.abs().min()).detach()
    torch.testing.assert_close(levels, levels.round())
    assert levels.round().unique().tolist() == list(range(1 - level_count, level_count, 2))
    (gradient,) = torch.autograd.grad(symbols[0, :100].sum(), outputs)
    assert gradient[0, :100].mean() > 0.3


@torch.no_grad()
def test_the_limiter_passes_gaussian_noise_and_suppresses_equalised_fades():
    torch.manual_seed(0)
    sent, noise = torch.randn(2, 200, 208) / 2**0.5
    faded_noise = noise / torch.empty(200, 104).exponential_().sqrt().repeat_interleave(2, 1)

    def compute_correlation(received):
        return torch.cosine_similarity(received, sent).mean()

    assert compute_correlation(Limiter()(sent + noise)) > 0.99 * compute_correlation(sent + noise)
    assert compute_correlation(Limiter()(sent + faded_noise)) > 1.3 * compute_correlation(sent + faded_noise)
