import numpy as np

from csilink.csi.transform import to_angle_delay, to_frequency


def test_one_on_grid_path_fills_one_bin():
    path = np.outer(np.exp(-2j * np.pi * 5 * np.arange(52) / 52), np.exp(2j * np.pi * 3 * np.arange(32) / 32))
    expected = np.zeros((52, 32))
    expected[5, 3] = np.sqrt(52 * 32)
    np.testing.assert_allclose(to_angle_delay(path), expected, atol=1e-9)
    np.testing.assert_allclose(to_frequency(expected), path, atol=1e-9)
