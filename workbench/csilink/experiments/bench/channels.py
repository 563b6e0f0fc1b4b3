"""Channels of any shape that no model was fitted to."""

import numpy as np

from csilink.csi.arrays import ComplexArray
from csilink.datasets.paths import compute_path_response


def make_multipath_channels(
    report_count: int, shape: tuple[int, int], paths: int, delay_spread: float = 1.0
) -> ComplexArray:
    """Equally strong paths from any angle, within the fraction `delay_spread` of the delay taps."""
    rng, size = np.random.default_rng(0), (report_count, paths)
    phases = rng.random((*size, 1)) + rng.random((*size, 1)) * np.arange(shape[1])
    return compute_path_response(np.exp(2j * np.pi * phases), delay_spread * rng.random(size), shape[0], 1.0)
