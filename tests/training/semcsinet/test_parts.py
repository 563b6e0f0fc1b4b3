"""The linear code, augmentation, training noise and stacked networks, each in isolation."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

from csilink.codecs.semcsinet.architecture import Architecture
from csilink.codecs.semcsinet.network import make_network
from csilink.csi.payload import SymbolPayload
from csilink.phy.uplink import UplinkConfig, carry
from csilink.training.semcsinet.augmentation import VIEW_TYPE_COUNT, augment_response
from csilink.training.semcsinet.ensemble import NetworkStack
from csilink.training.semcsinet.linear_code import LinearCode
from csilink.training.semcsinet.noise import NoiseSampler
from tests.codecs.semcsinet.conftest import make_channels


@pytest.mark.parametrize("snr_db", [-10, 0, 20])
def test_no_reallocation_of_power_improves_the_linear_code(snr_db):
    deviations = 0.7 ** torch.arange(16, dtype=torch.float64)
    powers = LinearCode(torch.empty(0), torch.empty(0), deviations).allocate_powers(8, snr_db)
    noise = 10 ** (-snr_db / 10) / 2
    assert powers.sum() == pytest.approx(8)
    alternatives = 0.98 * powers + 0.02 * 8 * torch.eye(16)
    errors = (deviations**2 * noise / (noise + torch.cat([powers[None], alternatives]))).sum(1)
    assert errors.argmin() == 0


def test_views_differ_and_keep_the_singular_values():
    response = torch.from_numpy(make_channels(4, 12, (4, 2)))
    views = [
        augment_response(response, index, (4, 2), np.random.default_rng(0)).numpy()
        for index in range(VIEW_TYPE_COUNT)
    ]
    assert len({view.tobytes() for view in views}) == VIEW_TYPE_COUNT
    for view in views:
        np.testing.assert_allclose(
            np.linalg.svdvals(view)[:, :2], np.linalg.svdvals(response)[:, :2], rtol=1e-3
        )


@pytest.mark.parametrize("uplink", ["awgn", "rayleigh", "tdl-c"])
def test_training_noise_has_the_distribution_of_the_uplinks(uplink):
    torch.manual_seed(0)
    sampled, _ = NoiseSampler(104, (-5, -5), [uplink], torch.device("cpu")).sample_noise(500)
    payload, config = (
        SymbolPayload(np.zeros(104, np.complex64)),
        UplinkConfig(snr_db=-5, uplink=uplink, seed=0),
    )
    carried = np.array([carry(payload, config, index).payload.symbols for index in range(500)]).view(
        np.float32
    )
    for statistic in np.median, np.max:
        assert ks_2samp(statistic(np.abs(sampled.numpy()), 1), statistic(np.abs(carried), 1)).pvalue > 0.01


@pytest.mark.parametrize("klt", [False, True])
def test_each_member_of_a_stack_has_the_output_and_gradient_of_its_own_network(klt):
    torch.manual_seed(0)
    architecture = Architecture(subcarriers=4, array=(2, 1), channel_uses=3, modulation="analog", klt=klt)
    networks = [make_network(architecture) for _ in range(3)]
    for network in networks:
        network.encoder.head.reset_parameters()
        network.decoder.head.reset_parameters()
    inputs = [torch.randn(3, 5, size) for size in (16, architecture.feature_count, 6)]
    stack = NetworkStack(networks)
    stacked = stack(*inputs)
    stacked.square().sum().backward()
    for member, network in enumerate(networks):
        expected = network(*(tensor[member] for tensor in inputs))
        expected.square().sum().backward()
        torch.testing.assert_close(stacked[member], expected)
        gradient = stack.network.encoder.embed.weight.grad[member]
        torch.testing.assert_close(gradient, network.encoder.embed.weight.grad, atol=1e-4, rtol=1e-4)
