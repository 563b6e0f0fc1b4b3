"""The downlink SINR that precoders achieve on a channel, with a linear MMSE receiver."""

import numpy as np
from numpy.typing import ArrayLike

from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.csi.precoders import compute_subband_edges
from csilink.csi.quality import compute_energies

DEFAULT_DOWNLINK_SNR_DB = 10.0


def compute_subband_indices(subcarriers: int, subbands: int) -> IntArray:
    """Return the subband of each subcarrier."""
    return np.repeat(np.arange(subbands), np.diff(compute_subband_edges(subcarriers, subbands)))


def compute_layer_sinr(channels: ComplexArray, precoders: ComplexArray, snr_db: ArrayLike) -> FloatArray:
    """Return the linear SINR [report, layer, subcarrier] of single-user transmission.

    Args:
        channels: [report, rx, subcarrier, port], at any scale: each report is taken at unit mean power.
        precoders: [report, layer, subband, port], of unit norm or zero. The nonzero layers share the power
            equally, and a zero layer has an SINR of 0.
        snr_db: The mean SNR at one receive antenna if one port sent with all the power; a scalar or [report].
    """
    _, layers, subbands, _ = precoders.shape
    powers = compute_energies(channels) / np.prod(channels.shape[1:])
    active_layers = precoders.any((2, 3)).sum(1).clip(min=1)
    gains = 10 ** (np.asarray(snr_db) / 10) / np.where(powers > 0, powers, 1) / active_layers
    by_subcarrier = precoders.transpose(0, 2, 3, 1)[:, compute_subband_indices(channels.shape[2], subbands)]
    effective = channels.astype(np.complex128, copy=False).swapaxes(1, 2) @ by_subcarrier
    error_covariance = np.linalg.inv(
        np.eye(layers) + gains[:, None, None, None] * (effective.conj().mT @ effective)
    )
    return np.asarray((1 / np.linalg.diagonal(error_covariance).real - 1).clip(min=0).mT)
