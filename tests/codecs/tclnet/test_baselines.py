import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from csilink.codecs.tclnet.activations import compute_gelu
from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.convolution import Filter
from csilink.codecs.tclnet.inference import prepare_for_inference
from csilink.codecs.tclnet.networks.autoencoder import build_network
from csilink.codecs.tclnet.networks.registry import list_networks


def reconstruct_windows(network, h):
    return network.decoder(network.encoder(h))


@pytest.mark.parametrize(
    ("name", "expected_count", "with_statistics"),
    [("csinet", 530_656, True), ("crnet", 529_590, False), ("clnet", 528_710, False)],
)
def test_parameters_are_as_published(name, expected_count, with_statistics):
    network = build_network(Architecture(network=name))
    counted = network.state_dict().values() if with_statistics else network.parameters()
    assert sum(tensor.numel() for tensor in counted if tensor.is_floating_point()) == expected_count


@pytest.mark.parametrize(
    ("name", "expected_millions", "tolerance"),
    [
        ("crnet", 3.55, 0.1),
        ("clnet", 2.48, 0.1),
        ("csinet-plus", 23.0, 0.01),
        # The published count omits the six attention layers, over 32 tokens of width 64.
        ("transnet", 34.14 + 6 * (4 * 32 * 64**2 + 2 * 32**2 * 64) / 1e6, 0.01),
        ("tclnet", 29.89, 0.25),
    ],
)
def test_multiply_adds_are_those_of_table_3(name, expected_millions, tolerance):
    # Whether torch counts a fused attention kernel depends on its version; the math backend always counts.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        reconstruct_windows(build_network(Architecture(network=name)), torch.zeros(1, 32, 32, 2))
    assert counter.get_total_flops() / 2e6 == pytest.approx(expected_millions, rel=tolerance)


@pytest.mark.parametrize("name", ["tclnet", "transnet"])
@torch.no_grad()
def test_an_untrained_network_reproduces_its_linear_codec(name):
    """The codec keeps the middle 8 angles of each tap, and the windows lie in that subspace."""
    torch.manual_seed(0)
    network = build_network(Architecture(network=name, taps=4, latents=64)).eval()
    basis = torch.eye(256).view(4, 32, 2, 256)[:, 12:20].flatten(0, 2)
    network.set_linear_layers(basis, basis)
    h = nn.functional.normalize(torch.randn(20, 64) @ basis).view(20, 4, 32, 2)
    assert (reconstruct_windows(network, h) - h).square().sum() / 20 < 0.01


@pytest.mark.parametrize("name", list_networks())
@pytest.mark.parametrize("refined", [{}, {"refined_taps": 5, "first_refined_tap": 2}])
def test_a_served_network_gives_what_the_trained_one_does_alone_or_in_a_batch(name, refined):
    torch.manual_seed(0)
    trained = build_network(Architecture(network=name, taps=9, antennas=37, latents=20, **refined))
    h = torch.randn(3, 9, 37, 2) / 25
    with torch.no_grad():
        for parameter in trained.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        reconstruct_windows(trained, h)  # The batch norms gather statistics.
        served = copy.deepcopy(trained.eval())
        prepare_for_inference(served, torch.device("cpu"))
        expected = reconstruct_windows(trained, h)
        torch.testing.assert_close(reconstruct_windows(served, h), expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(reconstruct_windows(served, h[1:2]), expected[1:2], atol=1e-4, rtol=0)
    assert (expected[0] - expected[1]).abs().max() > 1e-3


@pytest.mark.parametrize(("outputs", "kernel", "size"), [(1, (9, 9), (1, 1)), (13, (3, 11), (5, 70))])
def test_the_convolution_kernel_matches_torch(outputs, kernel, size):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 3, *size), torch.randn(outputs, 3, *kernel), torch.randn(outputs)
    expected = nn.functional.leaky_relu(nn.functional.conv2d(x, weight, bias, padding="same"), 0.3)
    np.testing.assert_allclose(
        Filter.from_weights(weight.numpy(), bias.numpy(), 0.3)(x.numpy()), expected, atol=1e-4
    )


def test_the_gelu_kernel_is_torchs():
    x = np.r_[np.linspace(-12, 12, 9601), -1e30, 1e30].astype(np.float32)
    expected = nn.functional.gelu(torch.from_numpy(x).double()).numpy()
    np.testing.assert_allclose(compute_gelu(x), expected, rtol=2e-7, atol=1.5e-6)
