"""TS 38.214 §5.2.2.2.10 and TS 38.212 Table 6.3.2.1.2-5F for N4 > 1, written out independently."""

from cmath import exp, pi
from itertools import product
from math import ceil, comb, log2, sqrt

import numpy as np

# Table 5.2.2.2.10-1, by column.
L = [2, 2, 4, 4, 4, 4, 4, 6, 6]
ONE_OVER_P = {1: [8, 4, 4, 4, 4, 4, 2, 4, 4], 3: [16, 8, 8, 4, 4, 4, 4]}
QUARTERS_IN_BETA = [1, 2, 1, 1, 2, 3, 2, 2, 3]
Q = 2


def format_field(value, value_count):
    width = ceil(log2(value_count))
    return format(value, f"0{width}b") if width else ""


class ReferenceReport:
    """Random indices, named as in the standard. `coefficients` maps (l, i, f, τ) to (k2, c)."""

    def __init__(self, rng, n1, n2, rank, n3, combination, n4, full=True):
        self.n1, self.n2, self.rank, self.n3, self.n4 = n1, n2, rank, n3, n4
        self.o1, self.o2, self.beam_count = 4, 4 if n2 > 1 else 1, L[combination - 1]
        m1, self.m = (
            ceil(n3 / ONE_OVER_P[column][combination - 1] / (2 if n3 > 19 else 1))
            for column in (1, 1 if rank < 3 else 3)
        )
        self.k0 = ceil(2 * QUARTERS_IN_BETA[combination - 1] / 4 * self.beam_count * m1 * Q)
        self.q1, self.q2 = rng.integers(self.o1), rng.integers(self.o2)
        self.beams = sorted(rng.choice(n1 * n2, self.beam_count, replace=False).tolist())
        self.m_initial = -int(rng.integers(2 * self.m))
        window = {(self.m_initial + i) % n3 for i in range(2 * self.m)} if n3 > 19 else set(range(n3))
        self.taps, self.strongest, self.k1, self.coefficients = [], [], [], {}
        self.i110 = rng.integers(n4 - 1, size=rank).tolist()
        for layer in range(rank):
            self.taps.append([0, *sorted(rng.permutation(sorted(window - {0}))[: self.m - 1].tolist())])
            strongest = layer, int(rng.integers(2 * self.beam_count)), 0, int(rng.integers(Q))
            self.strongest.append(strongest)
            self.k1.append([int(rng.integers(1, 16))] * 2)
            self.k1[layer][strongest[1] // self.beam_count] = 15
            others = [key for key in self.list_keys() if key[0] == layer and key != strongest]
            limit = min(self.k0, 2 * self.k0 // rank)
            for index in rng.permutation(len(others))[: limit - 1 if full else rng.integers(limit)]:
                self.coefficients[others[index]] = int(rng.integers(8)), int(rng.integers(16))
            self.coefficients[strongest] = 7, 0

    def list_keys(self):
        """Every (l, i, f, τ), by Pri(l, i, f, j) of §5.2.3."""
        rank, rows, m = self.rank, 2 * self.beam_count, self.m
        return sorted(
            product(range(rank), range(rows), range(m), range(Q)),
            key=lambda key: rows * rank * m * key[3] + rows * rank * key[2] + rank * key[1] + key[0],
        )

    def list_reported_keys(self):
        return [key for key in self.list_keys() if key in self.coefficients and key not in self.strongest]

    def format_groups(self):
        """Part 1's K_NZ with Group 0, then Groups 1 and 2, as strings of binary digits."""
        rank, beam_count, m, count = self.rank, self.beam_count, self.m, len(self.coefficients)
        size = self.n1 * self.n2
        group_0 = format_field(count - 1, self.k0 if rank == 1 else 2 * self.k0)
        group_0 += format_field(self.o2 * self.q1 + self.q2, self.o1 * self.o2)
        i12 = sum(comb(size - 1 - n, beam_count - i) for i, n in enumerate(self.beams))
        group_0 += format_field(i12, comb(size, beam_count))
        for _, i, _, tau in self.strongest:
            index = 2 * beam_count * tau + i
            if rank == 1:
                kappa = [(0, j, 0, t) in self.coefficients for t in range(Q) for j in range(2 * beam_count)]
                group_0 += format_field(sum(kappa[: index + 1]) - 1, count)
            else:
                group_0 += format_field(index, 2 * beam_count * Q)

        group_1 = "".join(
            format_field(self.k1[layer][(i // beam_count + 1) % 2], 16) for layer, i, _, _ in self.strongest
        )
        span = 2 * m if self.n3 > 19 else self.n3
        if self.n3 > 19:
            group_1 += format_field(self.m_initial + 2 * m if self.m_initial else 0, 2 * m)
        for taps in self.taps:
            indices = [n - (self.n3 - span) if n > self.m_initial + 2 * m - 1 else n for n in taps]
            i16 = sum(comb(span - 1 - indices[f], m - f) for f in range(1, m))
            group_1 += format_field(i16, comb(span - 1, m - 1))
        group_1 += "".join(format_field(i110, self.n4 - 1) for i110 in self.i110)
        i24 = "".join(format_field(self.coefficients[key][0], 8) for key in self.list_reported_keys())
        i25 = "".join(format_field(self.coefficients[key][1], 16) for key in self.list_reported_keys())
        i17 = "".join(str(int(key in self.coefficients)) for key in self.list_keys())
        first, split = max(0, ceil(count / 2) - rank), len(i17) - count // 2
        group_1 += i24[: 3 * first] + i25[: 4 * first] + i17[:split]
        return group_0, group_1, i24[3 * first :] + i25[4 * first :] + i17[split:]

    def compute_precoders(self):
        """Table 5.2.2.2.10-2 as [slot, layer, subband, port], without its factor 1/√rank."""
        n1, n2, beams = self.n1, self.n2, []
        for n in self.beams:
            m1, m2 = self.o1 * (n % n1) + self.q1, self.o2 * (n // n1) + self.q2
            u = [exp(2j * pi * m2 * k / (self.o2 * n2)) for k in range(n2)]
            beams.append(np.array([exp(2j * pi * m1 * k / (self.o1 * n1)) * x for k in range(n1) for x in u]))
        precoders = np.zeros((self.n4, self.rank, self.n3, 2 * n1 * n2), complex)
        for iota, layer, t in product(range(self.n4), range(self.rank), range(self.n3)):
            weights = [0j] * (2 * self.beam_count)
            for (other, i, f, tau), (k2, c) in self.coefficients.items():
                if other == layer:
                    p1, p2 = 2 ** ((self.k1[layer][i // self.beam_count] - 15) / 4), sqrt(2**k2 / 128)
                    y = exp(2j * pi * t * self.taps[layer][f] / self.n3)
                    z = exp(2j * pi * iota * (0, self.i110[layer] + 1)[tau] / self.n4)
                    weights[i] += p1 * y * z * p2 * exp(2j * pi * c / 16)
            gamma = sum(abs(weight) ** 2 for weight in weights)
            halves = (
                weights[: self.beam_count] @ np.array(beams),
                weights[self.beam_count :] @ np.array(beams),
            )
            precoders[iota, layer, t] = (
                np.concatenate(halves) / sqrt(n1 * n2 * gamma) if gamma > 1e-18 else np.nan
            )
        return precoders
