"""Candidate sets of L orthogonal beams."""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from csilink.codecs.codebooks.panel import Panel
from csilink.csi.arrays import ComplexArray, IntArray

_EXTRA_BEAMS = 2  # Sets are drawn from each rotation's strongest L beams and this many more.


class BeamSets(NamedTuple):
    """Beam sets, in descending order of the energy that they capture.

    Attributes:
        rotations: [set]: O2·q1 + q2.
        beams: [set, L], ascending.
        targets: The true precoders on those beams: [set, layer, row, sample].
    """

    rotations: IntArray
    beams: IntArray
    targets: ComplexArray


def select_beam_sets(
    panel: Panel, precoders: ComplexArray, beam_count: int, set_count: int | None
) -> BeamSets:
    """Return the best `set_count` sets of any rotation, or all, for `precoders` [layer, sample, port]."""
    rank, sample_count, _ = precoders.shape
    weights = panel.project_precoders(precoders)
    powers = (weights.real**2 + weights.imag**2).sum(axis=(0, 1, 2))
    ranked = np.argsort(-powers, kind="stable")
    sets = ranked[:, _list_subsets(min(beam_count + _EXTRA_BEAMS, ranked.shape[1]), beam_count)]
    energies = powers[np.arange(len(sets))[:, None, None], sets]
    # With as many beams as antennas, every rotation captures all the energy; the sparsest then comes first.
    scores = energies.sum(2) + 1e-3 * (energies**2).sum(2) / sample_count
    best = np.argsort(-scores, axis=None, kind="stable")[:set_count]
    rotations, subsets = np.unravel_index(best, scores.shape)
    beams = np.sort(sets[rotations, subsets])
    targets = weights[..., rotations[:, None], beams].transpose(3, 0, 2, 4, 1)
    return BeamSets(rotations, beams, targets.reshape(len(beams), rank, -1, sample_count))


@cache
def _list_subsets(universe: int, size: int) -> IntArray:
    return np.array(list(combinations(range(universe), size)))
