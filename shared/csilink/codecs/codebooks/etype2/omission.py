"""The UE's search under `max_bits`, given the groups that TS 38.214 §5.2.3 will omit.

The UE chooses the coefficient count, and the count determines the omission. So there are three types of
report: a complete one with few coefficients; one without Group 2, which also saves part of the bitmap; and
Group 0 alone, which is one beam on one polarisation for each layer. In the last two, the omitted coefficients
are placeholders of minimum amplitude, so that the BS loses nothing that the search relied on.
"""

from functools import cache, lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from csilink.codecs.codebooks.combining.beams import select_beam_sets
from csilink.codecs.codebooks.combining.tables import ABSENT, FULL_AMPLITUDE, FULL_REFERENCE
from csilink.codecs.codebooks.etype2 import syntax
from csilink.codecs.codebooks.etype2.codebook import Codebook, Pmi
from csilink.codecs.codebooks.etype2.search import search
from csilink.csi.arrays import ComplexArray, IntArray
from csilink.entropy.bits import BitReader


class _Counts(NamedTuple):
    """The coefficient counts, ascending, that lead to each type of report under one `max_bits`."""

    group_0_only: list[int]
    without_group_2: list[int]
    complete: list[int]


@lru_cache(maxsize=256)
def compute_payload_bit_range(codebook: Codebook) -> tuple[int, int]:
    """Return the bits of Part 1 with Group 0, and those of the largest complete report."""
    smallest = syntax.compute_payload_sizes(codebook, _get_min_group_0_count(codebook))[0]
    return smallest, syntax.compute_payload_sizes(codebook, codebook.coefficient_counts[-1])[-1]


def count_deliverable(codebook: Codebook, max_bits: int) -> int:
    """Return the maximum number of coefficients that reach the BS within `max_bits`, which hold Group 0."""
    counts, rank = _classify_counts(codebook, max_bits), codebook.rank
    return max([rank, *counts.complete, *(_count_retained(count, rank) for count in counts.without_group_2)])


def search_within_bits(codebook: Codebook, precoders: ComplexArray, max_bits: int) -> Pmi:
    """Return the PMI with the highest SGCS after omission, for `precoders` [(slot,) layer, subband, port]."""
    if max_bits >= compute_payload_bit_range(codebook)[1]:
        return search(codebook, precoders)
    counts, rank = _classify_counts(codebook, max_bits), codebook.rank
    complete_budget, budget = max(counts.complete, default=0), count_deliverable(codebook, max_bits)
    candidates = []
    if budget <= 2 * rank and (counts.group_0_only or rank > 1):
        count = (counts.group_0_only or counts.complete or counts.without_group_2)[0]
        candidates.append(_search_single_beams(codebook, precoders, count))
    # With one coefficient a layer, that search is exhaustive.
    min_budget = rank + 1 if candidates else rank
    if complete_budget >= min_budget:
        candidates.append(search(codebook, precoders, coefficient_budget=complete_budget))
    if budget > complete_budget and budget >= min_budget:
        pmi = search(codebook, precoders, coefficient_budget=budget)
        if (used := np.count_nonzero(pmi.amplitudes != ABSENT)) > complete_budget:
            count = next(count for count in counts.without_group_2 if _count_retained(count, rank) >= used)
            pmi = _add_placeholders(codebook, _reassign_unused_taps(codebook, pmi), count)
        candidates.append(pmi)

    def compute_delivered_sgcs(pmi: Pmi) -> float:
        received = syntax.unpack_pmi(codebook, BitReader(syntax.pack_pmi(codebook, pmi, max_bits)), max_bits)
        return float(np.sum(np.abs(np.vecdot(codebook.precoders(received), precoders)) ** 2))

    return max(candidates, key=compute_delivered_sgcs) if len(candidates) > 1 else candidates[0]


@lru_cache(maxsize=1024)
def _classify_counts(codebook: Codebook, max_bits: int) -> _Counts:
    by_group_count: list[list[int]] = [[] for _ in range(syntax.GROUP_COUNT + 1)]
    for count in codebook.coefficient_counts:
        by_group_count[syntax.count_sent_groups(codebook, count, max_bits)].append(count)
    group_0_only = [count for count in by_group_count[1] if count >= _get_min_group_0_count(codebook)]
    return _Counts(group_0_only, *by_group_count[2:])


def _get_min_group_0_count(codebook: Codebook) -> int:
    """At rank 1, i18 takes as many values as there are coefficients, and needs one for each row."""
    return min(codebook.total_limit, 2 * codebook.beam_count) if codebook.rank == 1 else codebook.rank


def _count_retained(count: int, rank: int) -> int:
    """Return the coefficients that Groups 0 and 1 convey, each layer's strongest included."""
    return max(count - count // 2, rank)


def _search_single_beams(codebook: Codebook, precoders: ComplexArray, count: int) -> Pmi:
    """Return the best report of one row for each layer. The rows are distinct, so they are orthogonal."""
    rank, layers = codebook.rank, np.arange(codebook.rank)
    sets = select_beam_sets(codebook.panel, codebook.flatten_slots(precoders), codebook.beam_count, None)
    powers = np.vecdot(sets.targets, sets.targets).real
    assignments = _list_assignments(min(powers.shape[2], count) if rank == 1 else powers.shape[2], rank)
    scores = np.sum([powers[:, layer, assignments[:, layer]] for layer in layers], axis=0)
    best_set, best_assignment = np.unravel_index(scores.argmax(), scores.shape)
    strongest, amplitudes = assignments[best_assignment], np.full(codebook.coefficient_shape, ABSENT)
    if rank == 1:  # i18 counts the marked rows, and without a bitmap the BS takes all rows to be marked.
        amplitudes[0, 0, : strongest[0]] = 0
    amplitudes[layers, 0, strongest] = FULL_AMPLITUDE
    taps, references = np.tile(np.arange(codebook.tap_count), (rank, 1)), np.full(rank, FULL_REFERENCE)
    beams = int(sets.rotations[best_set]), sets.beams[best_set]
    pmi = Pmi(
        *beams, 0, taps, np.zeros_like(layers), strongest, references, amplitudes, np.zeros_like(amplitudes)
    )
    return _add_placeholders(codebook, pmi, count)


@cache
def _list_assignments(row_count: int, rank: int) -> IntArray:
    return np.array(list(permutations(range(row_count), rank)))


def _reassign_unused_taps(codebook: Codebook, pmi: Pmi) -> Pmi:
    """Replace the taps that have no coefficient with those of lowest priority, where Group 2 then falls."""
    window = codebook.windows[pmi.window]
    by_ascending_priority = window[np.argsort(-syntax.compute_tap_priorities(codebook, window))]
    taps, is_unused = pmi.taps.copy(), (pmi.amplitudes == ABSENT).all(2)
    for layer_taps, unused in zip(taps, is_unused, strict=True):
        available = by_ascending_priority[~np.isin(by_ascending_priority, layer_taps[~unused])]
        layer_taps[unused] = available[: unused.sum()]
    order = np.arange(codebook.rank)[:, None], np.argsort(taps)
    return pmi._replace(taps=taps[order], amplitudes=pmi.amplitudes[order], phases=pmi.phases[order])


def _add_placeholders(codebook: Codebook, pmi: Pmi, count: int) -> Pmi:
    """Raise the number of coefficients to `count`, at the lowest priorities that the layers' limit allows."""
    amplitudes = pmi.amplitudes.copy()
    layer_counts = np.count_nonzero(amplitudes != ABSENT, axis=(1, 2)).tolist()
    for index in syntax.sort_by_priority(codebook, pmi.taps)[::-1].tolist():
        if sum(layer_counts) >= count:
            break
        layer = index // amplitudes[0].size
        if amplitudes.flat[index] == ABSENT and layer_counts[layer] < codebook.layer_limit:
            amplitudes.flat[index] = 0
            layer_counts[layer] += 1
    return pmi._replace(amplitudes=amplitudes)
