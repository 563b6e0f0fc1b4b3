"""The unitary transform between [subcarrier, antenna] and [delay, angle] (TCLNet Eq. 3)."""

import numpy as np

from csilink.csi.arrays import ComplexArray

__all__ = ["to_angle_delay", "to_frequency"]


def to_angle_delay(csi: ComplexArray) -> ComplexArray:
    """[..., subcarrier, antenna] to [..., delay, angle]: IFFT over subcarriers, FFT over antennas."""
    return np.fft.fft(np.fft.ifft(csi, axis=-2, norm="ortho"), axis=-1, norm="ortho")


def to_frequency(csi: ComplexArray) -> ComplexArray:
    """[..., delay, angle] to [..., subcarrier, antenna]."""
    return np.fft.ifft(np.fft.fft(csi, axis=-2, norm="ortho"), axis=-1, norm="ortho")
