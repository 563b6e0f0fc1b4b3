"""The rate-distortion objective, against SciPy's logistic distribution and the codec's quantiser."""

import numpy as np
import pytest
import torch
from scipy.stats import logistic

from csilink.codecs.tclnet.architecture import Architecture
from csilink.codecs.tclnet.networks.autoencoder import build_network
from csilink.codecs.tclnet.quantiser import dequantise_latents, quantise_latents
from csilink.training.tclnet.objective import RateDistortionObjective, RateModel


@torch.no_grad()
def test_the_rate_is_that_of_a_logistic_scaled_by_earlier_latents_only():
    z = np.array([[3.0, -1.0, 7.0]])
    scales = 0.05 + 1 + np.array([0, 3, 3 + 1])
    expected = -np.log2(logistic.cdf(z + 0.5, scale=scales) - logistic.cdf(z - 0.5, scale=scales))
    np.testing.assert_allclose(RateModel(3)(torch.tensor(z).float()), expected, rtol=1e-4)


@torch.no_grad()
def test_after_folding_the_codecs_quantiser_has_the_validated_error():
    torch.manual_seed(0)
    network, h = (
        build_network(Architecture(network="klt", taps=2, antennas=4, latents=5)),
        torch.randn(50, 2, 4, 2),
    )
    objective = RateDistortionObjective(network, 5, 3, 1e-9).eval()
    objective.log_steps.copy_(torch.randn(5))
    expected = float(objective(h, None).exp())
    limit = objective.fold_steps()
    z_hat = dequantise_latents(quantise_latents(network.encoder(h).numpy(), limit, 3), limit, 3)
    assert float((network.decoder(torch.from_numpy(z_hat)) - h).square().sum() / 50) == pytest.approx(
        expected, rel=1e-5
    )
