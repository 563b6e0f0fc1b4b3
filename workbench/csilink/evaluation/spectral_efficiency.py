"""Downlink spectral efficiency in bit/s/Hz: what precoders achieve on the true channel.

Layers share the power equally. A user decodes its own layers jointly, and the other users' layers are noise.
Channels have any scale: each is taken at unit mean power.
"""

from itertools import pairwise

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray
from csilink.csi.precoders import compute_subband_edges, normalise_vectors

_RANK_TOLERANCE = 1e-5  # Precoders that differ by less than this differ only by the rounding of complex64.


def compute_su_rates(channels: ComplexArray, precoders: ComplexArray, snr_db: float) -> FloatArray:
    """Return the rate [user] of each user when it is served alone.

    Args:
        channels: [user, rx, subcarrier, port].
        precoders: [user, layer, subband, port], of unit norm or zero.
        snr_db: The mean SNR at one receive antenna if one port sent with all the power.
    """
    return _compute_rates(channels[:, None], precoders[:, None], snr_db)[:, 0]


def compute_mu_rates(channels: ComplexArray, precoders: ComplexArray, snr_db: float) -> FloatArray:
    """Return the rates [group, user] when the BS zero-forces all nonzero layers of each group.

    Args:
        channels: [group, user, rx, subcarrier, port].
        precoders: [group, user, layer, subband, port], of unit norm or zero.
        snr_db: As in `compute_su_rates`.
    """
    group_count, user_count, layer_count, subbands, ports = precoders.shape
    stacked = precoders.reshape(group_count, -1, subbands, ports).swapaxes(1, 2).astype(np.complex128)
    inverse = np.linalg.pinv(stacked.conj(), rtol=_RANK_TOLERANCE).mT * stacked.any(-1, keepdims=True)
    beams = normalise_vectors(inverse).swapaxes(1, 2)
    return _compute_rates(channels, beams.reshape(-1, user_count, layer_count, subbands, ports), snr_db)


def _compute_rates(channels: ComplexArray, beams: ComplexArray, snr_db: float) -> FloatArray:
    group_count, user_count, layer_count, subbands, ports = beams.shape
    subcarriers = channels.shape[3]
    powers = np.vecdot(channels, channels).real.mean((2, 3)) / ports
    gains = np.sqrt(10 ** (snr_db / 10) / np.where(powers > 0, powers, 1))[:, :, None, None, None]
    owners = np.arange(user_count * layer_count) // layer_count
    is_interference = owners != np.arange(user_count)[:, None, None, None]
    total = np.zeros((group_count, user_count))
    for subband, (start, stop) in enumerate(pairwise(compute_subband_edges(subcarriers, subbands))):
        sent = beams[:, :, :, subband].reshape(group_count, 1, 1, -1, ports)
        sent = sent / np.sqrt(sent.any(-1).sum(-1).clip(min=1))[..., None, None]
        received = gains * (channels[:, :, :, start:stop].swapaxes(2, 3) @ sent.mT)
        interference = _compute_capacity(received * is_interference).sum(2) if user_count > 1 else 0
        total += _compute_capacity(received).sum(2) - interference
    return np.asarray(total / subcarriers)


def _compute_capacity(received: ComplexArray) -> FloatArray:
    """Return log2 det(I + G·Gᴴ) of each G [rx, layer], through the smaller of its two Gram matrices."""
    g = received if received.shape[-2] < received.shape[-1] else received.mT
    return np.asarray(np.linalg.slogdet(np.eye(g.shape[-2]) + g @ g.conj().mT).logabsdet / np.log(2))
