"""Estimates, without the network, of a precoder's cost on each grid and of the step that its bits allow."""

from typing import NamedTuple

import numpy as np

from csilink.codecs.config import ArrayLayout
from csilink.codecs.context.maps.beams import Grid, make_oversampled_dft
from csilink.codecs.context.maps.precoders.header import HeaderCode
from csilink.codecs.context.rate import LAGRANGE_MULTIPLIER
from csilink.csi.arrays import ComplexArray

_TAPS = 8  # Grids are compared on this many of the strongest.
_BITS_PER_CELL = 4.5  # Besides log2 of its energy in steps.
_MIN_CODED_ENERGY = (
    0.6  # An energy in steps, as it is before subband phases and gains are fitted to the result.
)
_SCALES = np.exp2(np.arange(0, 15, 0.25, dtype=np.float32))


class GridEstimate(NamedTuple):
    """A candidate grid."""

    cost: float
    """R + D / λ, in bits."""
    grid: Grid
    delay: int
    """Of the peak."""


def estimate_max_scale(cells: ComplexArray, bits: float) -> float:
    """Return the factor that turns `cells` into steps, if their map is to take about `bits`."""
    energies = np.sort(np.abs(cells).ravel())[::-1] ** 2 + 1e-30
    counts = np.searchsorted(-energies, -_MIN_CODED_ENERGY / _SCALES**2).clip(min=1)
    # The header carries the peak.
    logs = np.cumsum(np.log2(energies))[counts - 1] - np.log2(energies[0])
    needed = logs + (counts - 1) * (_BITS_PER_CELL + 2 * np.log2(_SCALES))
    return float(np.interp(bits, np.maximum.accumulate(needed), _SCALES))


def find_best_grids(
    precoder: ComplexArray, layout: ArrayLayout, code: HeaderCode, count: int
) -> list[GridEstimate]:
    """Return the `count` cheapest grids that `code` can name, for `precoder` [subband, port] in steps."""
    taps = np.fft.ifft(precoder, axis=0, norm="ortho")
    delays = np.vecdot(taps, taps).real.argsort()[-_TAPS:]
    sizes = layout[::-1]
    fractions = [steps if size > 1 else 1 for size, steps in zip(sizes, code.fractions, strict=True)]
    fine = taps[delays].reshape(-1, *sizes) / np.float32(np.sqrt(precoder.shape[1]))
    for size, steps in zip(sizes, fractions, strict=True):
        fine = np.tensordot(fine, make_oversampled_dft(size, steps), (1, 0))
    axes = [len(delays), *(length for pair in zip(sizes, fractions, strict=True) for length in pair)]
    energies = (
        (np.abs(fine) ** 2).reshape(axes).transpose(2, 4, 6, 0, 1, 3, 5).reshape(np.prod(fractions), -1)
    )

    costs = np.minimum(energies / LAGRANGE_MULTIPLIER, _BITS_PER_CELL + 1 + np.log2(1 + energies)).sum(1)
    tap, *bins = np.unravel_index(energies.argmax(1), (len(delays), *sizes))
    parts = np.unravel_index(np.arange(len(costs)), fractions)
    indices = np.array(bins).T * fractions + np.array(parts).T
    for axis in range(3):
        frequencies = code.get_direction_frequencies(layout, axis)
        costs -= np.log2(frequencies[indices[:, axis]] / frequencies.sum())
    return [
        GridEstimate(
            float(costs[best]), code.make_grid(layout, indices[best].tolist()), int(delays[tap[best]])
        )
        for best in costs.argsort(stable=True)[:count]
    ]
