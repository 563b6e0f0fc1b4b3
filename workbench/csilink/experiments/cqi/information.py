"""Estimates of entropy and mutual information from samples, in bits."""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from csilink.csi.arrays import FloatArray, IntArray


class InformationEstimate(NamedTuple):
    """An estimate of mutual information."""

    bits: float | None
    """None if no value occurs twice."""
    used_fraction: float
    """The fraction of the samples whose value occurs at least twice."""


def estimate_entropy(values: IntArray) -> float:
    """Return the entropy in bits of discrete `values` [sample, ...], with Miller and Madow's correction."""
    counts = np.unique(values, axis=0, return_counts=True)[1]
    fractions = counts / len(values)
    return float((fractions @ np.log(1 / fractions) + (len(counts) - 1) / (2 * len(values))) / np.log(2))


def estimate_mutual_information(
    distances: FloatArray, values: IntArray, neighbour_count: int
) -> InformationEstimate:
    """Estimate the information between points and their discrete `values` [sample, ...].

    This is Ross's k-NN estimator: find a point's k-th neighbour among the points that share its value,
    and count how many of all points lie as near. Noise can take the estimate below zero.

    Args:
        distances: Between the points, [sample, sample].
        neighbour_count: k.
    """
    _, labels, counts = np.unique(values, axis=0, return_inverse=True, return_counts=True)
    used = np.flatnonzero(counts[labels] > 1)
    if not len(used):
        return InformationEstimate(None, 0.0)
    terms = []
    for label in np.flatnonzero(counts > 1):
        members = np.flatnonzero(labels == label)
        k = min(neighbour_count, len(members) - 1)
        radii = np.partition(distances[np.ix_(members, members)], k)[:, k, None]  # Index 0 is the point.
        is_near = distances[np.ix_(members, used)] <= radii
        # Tied distances, as between repeated points, raise both counts.
        class_counts, total_counts = is_near[:, labels[used] == label].sum(1) - 1, is_near.sum(1) - 1
        terms.append(digamma(class_counts) - digamma(total_counts) - digamma(len(members)))
    nats = digamma(len(used)) + np.concatenate(terms).mean()
    return InformationEstimate(float(nats / np.log(2)), len(used) / len(values))
