"""The tables and size formulas of enhanced Type II, written out independently, and random inputs."""

from math import ceil, comb, log2

import numpy as np

from csilink.codecs.codebooks.combining.tables import ABSENT
from csilink.codecs.codebooks.etype2.codebook import Pmi
from csilink.codecs.codebooks.panel import Panel
from csilink.csi.precoders import normalise_vectors
from csilink.entropy.bits import Bits

REFERENCE = Panel(8, 2, n1_fastest=True)
# Table 5.2.2.2.5-1, by column.
L = [2, 2, 4, 4, 4, 4, 6, 6]
ONE_OVER_P = {1: [4, 4, 4, 4, 4, 2, 4, 4], 3: [8, 8, 8, 8, 4, 4]}
QUARTERS_IN_BETA = [1, 2, 1, 2, 3, 2, 2, 3]


def compute_m_and_k0(rank, subbands, combination):
    def count_taps(column):
        return ceil(subbands / ONE_OVER_P[column][combination - 1] / (2 if subbands > 19 else 1))

    return count_taps(1 if rank < 3 else 3), ceil(
        QUARTERS_IN_BETA[combination - 1] * L[combination - 1] * count_taps(1) / 2
    )


def is_permitted(n1, n2, rank, subbands, combination):
    ports = 2 * n1 * n2
    if ports == 2 or (ports == 4 and combination > 2):
        return False
    if combination > 6 and (ports < 32 or rank > 2 or subbands > 19):
        return False
    return rank <= 2 * compute_m_and_k0(rank, subbands, combination)[1]


def count_reference_bits(n1, n2, rank, subbands, combination, count):
    """TS 38.212 Tables 6.3.2.1.2-1A and -8."""
    beams, (m, k0) = L[combination - 1], compute_m_and_k0(rank, subbands, combination)

    def count_bits(choices):
        return ceil(log2(choices))

    part_1 = count_bits(k0 if rank == 1 else 2 * k0)
    x1 = count_bits(16 if n2 > 1 else 4) + count_bits(comb(n1 * n2, beams))
    x1 += count_bits(count) if rank == 1 else rank * count_bits(2 * beams)
    if subbands > 19:
        taps = count_bits(2 * m) + rank * count_bits(comb(2 * m - 1, m - 1))
    else:
        taps = rank * count_bits(comb(subbands - 1, m - 1))
    return part_1 + x1 + 4 * rank + taps + 7 * (count - rank) + rank * 2 * beams * m


def draw_pmi(codebook, rng, full=True):
    """With all the coefficients that the layers may have in equal parts, or with any number up to that."""
    rank, taps, rows = codebook.coefficient_shape
    window, strongest = rng.integers(len(codebook.windows)), rng.integers(rows, size=rank)
    amplitudes, phases = np.full((rank, taps, rows), ABSENT), np.zeros((rank, taps, rows), int)
    for layer in range(rank):
        max_count = min(codebook.total_limit // rank, taps * rows) - 1
        count = max_count if full else rng.integers(max_count + 1)
        indices = rng.choice(np.delete(np.arange(taps * rows), strongest[layer]), count, replace=False)
        amplitudes[layer].flat[indices] = rng.integers(8, size=count)
        phases[layer].flat[indices] = rng.integers(16, size=count)
        amplitudes[layer, 0, strongest[layer]] = 7
    others = [np.sort(rng.choice(codebook.windows[window, 1:], taps - 1, replace=False)) for _ in range(rank)]
    return Pmi(
        rng.integers(len(codebook.panel.bases)),
        np.sort(rng.choice(codebook.panel.ports // 2, codebook.beam_count, replace=False)),
        window,
        np.array([[0, *layer] for layer in others]),
        rng.integers(len(codebook.doppler_bases), size=rank),
        strongest,
        rng.integers(1, 16, size=rank),
        amplitudes,
        phases,
    )


def build_pmi(codebook, rotation, beams, window, taps, strongest, references, others):
    """`others` maps (layer, row, f) to (k2, c)."""
    shape = codebook.rank, codebook.tap_count, 2 * codebook.beam_count
    amplitudes, phases = np.full(shape, ABSENT), np.zeros(shape, int)
    amplitudes[np.arange(codebook.rank), 0, strongest] = 7
    for (layer, row, f), indices in others.items():
        amplitudes[layer, f, row], phases[layer, f, row] = indices
    arrays = map(np.array, (taps, [0] * codebook.rank, strongest, references))
    return Pmi(rotation, np.array(beams), window, *arrays, amplitudes, phases)


def parse_bits(*fields):
    digits = "".join(fields).replace(" ", "")
    return Bits(int(digits, 2), len(digits))


def is_same_pmi(pmi, other):
    return all(map(np.array_equal, pmi, other, strict=True))


def compute_sgcs(precoders, reconstructed):
    return (np.abs(np.vecdot(normalise_vectors(precoders), reconstructed)) ** 2).mean()


def draw_multipath_precoders(rng, rank, subbands, ports, decay=1):
    """Layers of six paths each, off the grids of beams and taps. Amplitudes fall by `decay` a path."""
    angles, delays = rng.random((2, rank, 6, 1, 1, 1))
    phases = angles * np.arange(ports // 2) + 0.3 * delays * np.arange(subbands)[:, None, None]
    paths = (rng.normal(size=(rank, 6, 1, 2, 1, 2)) @ [1, 1j]) * np.exp(2j * np.pi * phases)
    return normalise_vectors(np.average(paths, 1, decay ** np.arange(6)).reshape(rank, subbands, ports))
