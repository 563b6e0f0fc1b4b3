"""The multi-user scheduler: which users share the band, and with how many layers each."""

from itertools import product

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.evaluation.spectral_efficiency import compute_mu_rates

_GROUPS_PER_POOL = 4
_MAX_OVERLAP = 0.999  # Keeps the pairing loss of two equal precoders finite.
_TOLERANCE = 1e-6  # A smaller improvement is rounding, and must not change a decision.


def get_pool_size(users: int) -> int:
    """Return the number of consecutive users among which the BS forms groups of `users`."""
    return _GROUPS_PER_POOL * users


def compute_scheduled_rates(
    channels: ComplexArray, precoders: ComplexArray, snr_db: float, users: int, slots: int = 1
) -> FloatArray:
    """Return each report's rate in bit/s/Hz, if every user is served once per slot in a group of `users`.

    Args:
        channels: The true channels [report, rx, subcarrier, port]. Each user's `slots` are consecutive.
        precoders: What the BS holds, [report, layer, subband, port]; zero for a layer that it lacks.
        snr_db: The mean SNR at one receive antenna if one port sent with all the power.
        users: The size of a group. The last users of a slot, if too few for a group, get NaN.
        slots: The number of reports of each user.
    """
    rates, pool_size = np.full(len(channels), np.nan), get_pool_size(users)
    groups = []
    for slot in range(min(slots, len(channels))):
        indices = np.arange(slot, len(channels), slots)
        indices = indices[: len(indices) // users * users]
        for start in range(0, len(indices), pool_size):
            pool = indices[start : start + pool_size]
            groups.append(pool[select_groups(precoders[pool, 0], users)])
    if groups:
        members = np.concatenate(groups)
        rates[members] = select_layers(channels[members], precoders[members], snr_db)[1]
    return rates


def select_groups(first_layers: ComplexArray, users: int) -> IntArray:
    """Partition users so that the reported precoders within each group are as orthogonal as possible.

    Zero-forcing a pair with squared correlation ρ costs each −log(1 − ρ) at high SNR. Starting from
    consecutive groups, the two users whose exchange lowers the total cost most are swapped, until none does.

    Args:
        first_layers: Each user's strongest layer [user, subband, port], of unit norm or zero.
        users: The size of a group, which divides the number of users.

    Returns:
        The users' indices [group, user].
    """
    by_subband = first_layers.astype(np.complex128).swapaxes(0, 1)
    is_missing = ~first_layers.any((1, 2))
    # Users without CSI are spread over the groups, whose other members then share their power.
    costs = np.outer(is_missing, is_missing).astype(float)
    for vectors in by_subband:
        costs -= np.log1p(-_MAX_OVERLAP * np.abs(vectors @ vectors.conj().T) ** 2) / len(by_subband)
    np.fill_diagonal(costs, 0)
    labels = np.arange(len(costs)) // users
    while True:
        to_group = costs @ np.eye(len(costs) // users)[labels]
        moves = to_group[:, labels] - to_group[np.arange(len(costs)), labels][:, None]
        changes = np.where(labels[:, None] == labels, 0, moves + moves.T - 2 * costs)
        first, second = divmod(int(changes.argmin()), len(costs))
        if changes[first, second] > -_TOLERANCE:
            return np.argsort(labels, kind="stable").reshape(-1, users)
        labels[[first, second]] = labels[[second, first]]


def select_layers(
    channels: ComplexArray, precoders: ComplexArray, snr_db: float
) -> tuple[IntArray, FloatArray]:
    """Give each user its first layer, then add each further layer that raises its group's sum rate.

    The test uses the achieved rate, which models an outer loop that has converged.

    Args:
        channels: [group, user, rx, subcarrier, port].
        precoders: [group, user, layer, subband, port].
        snr_db: As `compute_mu_rates` takes it.

    Returns:
        The number of layers and the rate in bit/s/Hz, both [group, user].
    """
    _, users, max_layers, _, ports = precoders.shape
    is_reported = precoders.any((3, 4))
    layer_counts = is_reported[:, :, 0].astype(np.int64)
    rates = compute_mu_rates(channels, precoders[:, :, :1], snr_db)
    for layer, user in product(range(1, max_layers), range(users)):
        is_candidate = is_reported[:, user, layer] & (layer_counts[:, user] == layer)
        groups = np.flatnonzero(is_candidate & (layer_counts.sum(1) < ports))
        if not len(groups):
            continue
        trial_counts = layer_counts[groups] + (np.arange(users) == user)
        is_used = np.arange(layer + 1) < trial_counts[..., None]
        trial_precoders = precoders[groups, :, : layer + 1] * is_used[..., None, None]
        trial_rates = compute_mu_rates(channels[groups], trial_precoders, snr_db)
        is_better = trial_rates.sum(1) > rates[groups].sum(1) + _TOLERANCE
        layer_counts[groups[is_better]] = trial_counts[is_better]
        rates[groups[is_better]] = trial_rates[is_better]
    return layer_counts, rates
