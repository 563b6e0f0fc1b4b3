"""The UE's search for the enhanced Type II PMI with the highest mean SGCS.

The beam set with the most energy is fitted from several initial phases, each with every Doppler basis. Its
best fit initialises the other sets, and at rank 1 the best of those are also fitted from several initial
phases. The best candidates are quantised, and the one with the highest SGCS is reported.
"""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from csilink.codecs.codebooks.combining.beams import BeamSets, select_beam_sets
from csilink.codecs.codebooks.etype2.candidates import (
    CandidateBatch,
    QuantisedCandidate,
    list_initial_gains,
    list_mixed_gains,
)
from csilink.codecs.codebooks.etype2.codebook import Codebook, Pmi
from csilink.codecs.codebooks.etype2.exact import find_exact_candidates
from csilink.csi.arrays import ComplexArray, IntArray
from csilink.csi.quality import compute_energies

__all__ = ["FULL", "Effort", "search"]

_RETAINED_SETS, _RESTARTED_SETS = 3, 2  # Of the beam sets after the first.
_SCREENING_STEPS = 2
# Quantisation noise, as a fraction of the power. Early on it penalises fits that nearly vanish on a subband.
_EARLY_NOISE, _LATE_NOISE = 0.01, 1e-6


class Effort(NamedTuple):
    """By default the textbook search: the strongest beams, taps and coefficients, each rounded alone.

    Attributes:
        steps: Of each fit. Those after the first update the subbands' phases, taps and coefficients jointly.
        starts: The number of initial phases, up to 4·L + 1. Over several slots, twice as many mixtures of
            rows join them, and a short fit screens them all.
        beam_sets: The number of sets of rotation and beams.
        sweeps: Passes over the quantised coefficients that try their neighbours.
        rounds: Of refitting and quantising. Each discards the worse half of the candidates.
    """

    steps: int = 1
    starts: int = 1
    beam_sets: int = 1
    sweeps: int = 0
    rounds: int = 1


FULL = Effort(steps=4, starts=12, beam_sets=16, sweeps=4, rounds=3)


def search(
    codebook: Codebook, precoders: ComplexArray, effort: Effort = FULL, coefficient_budget: int | None = None
) -> Pmi:
    """Return the PMI for unit-norm `precoders` [(slot,) layer, subband, port].

    `coefficient_budget` limits the coefficients of all layers together. It ranges from the rank to its
    default, `codebook.total_limit`.
    """
    budget = coefficient_budget or codebook.total_limit
    sets = select_beam_sets(
        codebook.panel, codebook.flatten_slots(precoders), codebook.beam_count, effort.beam_sets
    )
    layer_budget = ceil(budget / codebook.rank)
    candidates = _select_candidates(codebook, sets, layer_budget, effort)
    results = list(_refine_candidates(codebook, candidates, budget, layer_budget, effort))
    if exact := find_exact_candidates(codebook, sets, float(compute_energies(precoders[None])[0])):
        results += _refine_candidates(codebook, exact, budget, codebook.layer_limit, effort)
    return max(results, key=lambda result: result.score).build_pmi(codebook, sets)


def _select_candidates(
    codebook: Codebook, sets: BeamSets, layer_budget: int, effort: Effort
) -> CandidateBatch:
    """Higher ranks get fewer candidates, so that every rank takes about as long."""

    def fit_from_all_starts(set_indices: IntArray) -> CandidateBatch:
        targets, basis_count = sets.targets[set_indices], len(codebook.doppler_bases)
        gains = list_initial_gains(targets, codebook.slots)[:, : effort.starts]
        if is_screened := codebook.slots > 1 and effort.starts > 1:
            gains = np.concatenate([gains, list_mixed_gains(targets, 2 * effort.starts)], axis=1)
        dopplers = np.arange(basis_count).repeat(gains.shape[1])[:, None]
        gains, start_count = np.tile(gains, (1, basis_count, 1, 1)), len(dopplers)
        batch = CandidateBatch.from_gains(codebook, sets, set_indices, gains, dopplers)
        if is_screened:
            batch.fit_layers(codebook, _SCREENING_STEPS, _EARLY_NOISE, layer_budget)
            batch, start_count = batch.select_best(2 * effort.starts, start_count), 1
        batch.fit_layers(codebook, effort.steps, _EARLY_NOISE, layer_budget)
        return batch.select_best(effort.starts, start_count)

    batches, other_sets = [fit_from_all_starts(np.arange(1))], np.arange(1, len(sets.targets))
    if len(other_sets):
        gains = batches[0].gains[None, :1].repeat(len(other_sets), axis=0)
        others = CandidateBatch.from_gains(codebook, sets, other_sets, gains, batches[0].dopplers[0])
        others.fit_layers(codebook, ceil(effort.steps / codebook.rank), _EARLY_NOISE, layer_budget)
        batches.append(others := others.select_best(_RETAINED_SETS))
        if codebook.rank == 1:
            batches.append(fit_from_all_starts(others.beam_sets[:_RESTARTED_SETS, 0]))
    return CandidateBatch.from_batches(batches).select_best(ceil(effort.starts / codebook.rank))


def _refine_candidates(
    codebook: Codebook, batch: CandidateBatch, budget: int, layer_budget: int, effort: Effort
) -> Iterator[QuantisedCandidate]:
    """Yield each round's best candidate. `layer_budget` grows, so that layers can get unequal counts."""
    for _ in range(effort.rounds):
        if effort.steps > 1:
            batch.fit_layers(codebook, effort.steps - 1, _LATE_NOISE, layer_budget)
        yield batch.quantise_best(codebook, budget, ceil(effort.steps / 2), _LATE_NOISE, effort.sweeps)
        batch = batch.select_best(ceil(len(batch.scores) / 2))
        layer_budget = min(ceil(1.25 * layer_budget), codebook.layer_limit, budget)
