"""The frequency response of propagation paths."""

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray


def compute_path_response(
    gains: ComplexArray, delays_s: FloatArray, subcarrier_count: int, spacing_hz: float
) -> ComplexArray:
    """Return the sum of paths as complex64 [user, subcarrier, antenna].

    Args:
        gains: [user, path, antenna].
        delays_s: [user, path].
        subcarrier_count: The first subcarrier is at baseband frequency 0.
        spacing_hz: The distance between subcarriers.
    """
    cycles = (np.arange(subcarrier_count) * spacing_hz)[None, :, None] * delays_s[:, None, :]
    # Whole cycles are removed in double precision, so that the much faster single-precision sine is accurate.
    angle = (-2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
    response: ComplexArray = (np.cos(angle) + 1j * np.sin(angle)) @ gains.astype(np.complex64)
    return response


def compute_steering_vectors(zenith: FloatArray, azimuth: FloatArray, array: tuple[int, int]) -> ComplexArray:
    """Return the response [..., antenna] of a half-wavelength array that faces azimuth 0.

    Args:
        zenith: [...], in radians.
        azimuth: [...], in radians.
        array: The numbers of columns and rows. The column index varies fastest.
    """
    row, column = np.divmod(np.arange(array[0] * array[1]), array[0])
    half_cycles = column * (np.sin(zenith) * np.sin(azimuth))[..., None] + row * np.cos(zenith)[..., None]
    vectors: ComplexArray = np.exp(1j * np.pi * half_cycles)
    return vectors
