import numpy as np
import pytest

from csilink.csi.precoders import normalise_vectors, to_precoders
from csilink.csi.sinr import compute_layer_sinr

RNG = np.random.default_rng(0)
CHANNELS = RNG.standard_normal((2, 4, 3, 8, 2)).view(complex)[..., 0]
CHANNELS /= np.sqrt((np.abs(CHANNELS) ** 2).mean((1, 2, 3), keepdims=True))


def test_eigenvectors_get_the_squared_singular_values():
    sinr = compute_layer_sinr(1e-20 * CHANNELS, to_precoders(CHANNELS, "frequency", 3, 3), [0, 10])
    singular_values = np.linalg.svdvals(CHANNELS.swapaxes(1, 2))[..., :3].mT
    assert sinr == pytest.approx(np.array([1, 10])[:, None, None] / 3 * singular_values**2, rel=1e-4)


def test_the_other_layers_interfere_and_a_zero_layer_takes_no_power():
    precoders = normalise_vectors(RNG.standard_normal((2, 3, 1, 8, 2)).view(complex)[..., 0])
    precoders[:, 2] = 0
    signal, interference, _ = precoders[0, :, 0] @ CHANNELS[0, :, 1].T / np.sqrt(2)
    covariance = np.eye(4) + np.outer(interference, interference.conj())
    sinr = compute_layer_sinr(CHANNELS, precoders, 0)
    assert sinr[0, 0, 1] == pytest.approx(np.vdot(signal, np.linalg.solve(covariance, signal)).real)
    assert not sinr[:, 2].any()
