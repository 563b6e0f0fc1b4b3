import numpy as np
import pytest

from csilink.codecs.context.paths.steering import WINDOW_FACTORS, Geometry, fill_steering_vector


@pytest.mark.parametrize("window", range(len(WINDOW_FACTORS)))
@pytest.mark.parametrize("delay", [-1.3, 0.0, 2.5, 14.99])
def test_a_delay_vector_is_the_first_taps_of_an_inverse_dft(window, delay):
    length, actual = 16 * WINDOW_FACTORS[window], np.empty(16, np.complex64)
    expected = np.fft.ifft(np.exp(-2j * np.pi * delay * np.arange(length) / length))[:16]
    fill_steering_vector(Geometry((16, 1, 1), 1, window), 0, delay, actual)
    assert abs(np.vdot(actual, expected)) == pytest.approx(np.linalg.norm(expected), rel=1e-5)
    assert np.linalg.norm(actual) == pytest.approx(1, abs=1e-5)
