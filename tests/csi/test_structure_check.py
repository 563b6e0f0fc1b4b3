"""Arrays in memory that contradict the default layout are refused with the hint."""

import numpy as np
import pytest
from scipy.linalg import toeplitz

from csilink.csi.errors import InputError
from csilink.csi.structure.check import check_array_layout
from csilink.csi.transform import to_angle_delay
from tests.datasets.support import make_multipath_channels

CHANNELS = make_multipath_channels((12, 1, 1, 52, 32))


def make_rayleigh_channels(*shape):
    return np.random.default_rng(1).normal(size=(*shape, 2)) @ [1, 1j]


def make_jakes_channels(slot_count, *shape):
    phases = 0.1 * np.cos(np.linspace(0, np.pi, 16)) * np.arange(slot_count)[:, None]
    return np.tensordot(np.exp(1j * phases), make_rayleigh_channels(16, *shape), 1)


def replace_subcarrier(csi):
    return np.concatenate([np.full_like(csi[:, :1], 40), csi[:, 1:]], 1)


@pytest.mark.parametrize(
    ("csi", "reason"),
    [
        (CHANNELS.swapaxes(1, 2), r"appear to be \[report, antenna, subcarrier\]"),
        (make_multipath_channels((6, 10, 1, 24, 8)), "pass slots"),
        (to_angle_delay(CHANNELS), 'domain="angle-delay"'),
        (np.fft.ifftshift(CHANNELS, 1), "FFT order"),
        (CHANNELS / 30 + (0.5 + 0.5j), "offset of 0.5"),
        (np.abs(CHANNELS).astype(complex), "amplitudes"),
        (replace_subcarrier(CHANNELS), r"subcarriers \[0\] are constant"),
        (make_multipath_channels((1, 1, 4, 52, 32)), r"receive antennas of one UE.*shape=\(52, 32\)"),
    ],
)
def test_contradiction_is_refused(csi, reason):
    with pytest.raises(InputError, match=reason):
        check_array_layout(csi, None, is_eigenvector_feedback=True)


@pytest.mark.parametrize(
    ("csi", "domain"),
    [
        (CHANNELS, None),
        (CHANNELS[:4], None),
        (CHANNELS[:1], None),
        (CHANNELS[:0], None),
        (0 * CHANNELS, None),
        (CHANNELS[[0, 0, 0, 0]], None),
        (np.ones((4, 8, 8), complex), None),
        (make_rayleigh_channels(4, 32, 52), None),
        (make_multipath_channels((3, 1, 4, 52, 32)), None),
        (make_rayleigh_channels(3, 4, 8, 8), None),
        (make_rayleigh_channels(4, 2, 1, 8).repeat(16, axis=2), None),
        (make_rayleigh_channels(4, 32, 32).real + 0j, None),
        (make_jakes_channels(192, 16, 8), None),
        (make_rayleigh_channels(20, 32, 32) @ np.linalg.cholesky(toeplitz(0.8 ** np.arange(32))).T, None),
        (to_angle_delay(CHANNELS), "angle-delay"),
        (to_angle_delay(CHANNELS), "frequency"),
    ],
)
def test_default_layout_is_accepted(csi, domain):
    assert check_array_layout(csi, domain, is_eigenvector_feedback=True) is None
