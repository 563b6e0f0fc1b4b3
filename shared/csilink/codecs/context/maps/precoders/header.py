"""The header of each layer's map, written once for both directions.

    height of the peak | array layout | the peak's direction on each axis of the array

Phases are free, so the peak is a positive integer number of steps at delay 0. A height of 0 ends an all-zero
layer. Only the first layer names a layout, and only if the config has none.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from csilink.codecs.config import ArrayLayout, ReportConfig
from csilink.codecs.context.maps.beams import Grid, get_peak_cell
from csilink.codecs.context.maps.budget import compute_cost_q12
from csilink.codecs.context.maps.header import code_choice
from csilink.codecs.context.maps.state import MapGeometry, count_rings
from csilink.codecs.context.rate import compute_level
from csilink.csi.arrays import IntArray
from csilink.entropy.range_coder import Coder

HEIGHTS = (0, 1, *(size << octave for octave in range(12) for size in (2, 3)))
"""In steps. No part of another cell is above twice the height, which keeps all below 2**15."""
RATE_CLASSES = 64
DIRECTION_BINS = 64
FRACTIONS = 16
"""The unit of a grid's shifts. An axis may use only every second, fourth, ... of them."""
_DUAL_POLARISED_FREQUENCY = 4


@dataclass(frozen=True)
class PrecoderPriors:
    """Integer frequencies from the model's training data."""

    heights: IntArray
    """[rate class, height]"""
    directions: IntArray
    """[first or later layer, axis, bin of one turn]. Later layers count from the first one's direction."""


@dataclass(frozen=True)
class PrecoderHeader:
    """The fields of a layer's header."""

    height: int
    """An index in `HEIGHTS`."""
    grid: Grid


ZERO_HEADER = PrecoderHeader(0, Grid((1, 1, 1), (0, 0, 0, 0), FRACTIONS))


class HeaderCode:
    """The code of a layer's header under `config`, given the grid of the `first` nonzero layer."""

    def __init__(self, priors: PrecoderPriors, config: ReportConfig, first: Grid | None) -> None:
        rank, *self._shape = config.precoder_shape
        self.first, self._priors, self._frequencies = first, priors, dict[tuple[int, int], IntArray]()
        known = first.layout if first else config.layout
        self.layouts = (known,) if known else list_layouts(self._shape[1])
        self._layout_frequencies = np.array(
            [_DUAL_POLARISED_FREQUENCY ** (layout[2] - 1) for layout in self.layouts]
        )
        if config.max_bits is None:
            self.level = compute_level(config.quality or 0, config.precoder_shape[1:])
            self.rate_class, typical_bits = RATE_CLASSES // 2 + self.level // 16, self.level**3 >> 14
        else:
            self.level, typical_bits = 0, config.max_bits // rank
            self.rate_class = min((typical_bits**2).bit_length(), RATE_CLASSES // 2 - 1)
        self.fractions = select_fractions(typical_bits)
        """Of a bin, along polarisations, rows and columns."""

    def code_header(self, coder: Coder, header: PrecoderHeader) -> PrecoderHeader:
        """Code `header`, which a decoder ignores. Returns the header in the stream."""

        def code_symbol(index: int, frequencies: IntArray) -> int:
            return code_choice(coder, index, frequencies.astype(np.float64))

        if not (height := code_symbol(header.height, self._priors.heights[self.rate_class])):
            return ZERO_HEADER
        sent = self.layouts.index(header.grid.layout) if header.height else 0
        layout = self.layouts[code_symbol(sent, self._layout_frequencies)]
        indices = [
            code_symbol(index, self.get_direction_frequencies(layout, axis))
            for axis, index in self._get_directions(header.grid)
        ]
        return PrecoderHeader(height, self.make_grid(layout, indices))

    def compute_cost_q12(self, header: PrecoderHeader) -> int:
        """Return the bits of `header`, in Q12."""
        fields = [(header.height, self._priors.heights[self.rate_class])]
        if header.height:
            layout = header.grid.layout
            fields.append((self.layouts.index(layout), self._layout_frequencies))
            fields += [
                (index, self.get_direction_frequencies(layout, axis))
                for axis, index in self._get_directions(header.grid)
            ]
        return sum(
            compute_cost_q12(int(frequencies[index]), int(frequencies.sum())) for index, frequencies in fields
        )

    def make_geometry(self, header: PrecoderHeader, budget_q12: int) -> MapGeometry:
        """Return the geometry of the map. `budget_q12` is what `max_bits` leaves for it, or 0."""
        (rows, ports), layout, height = self._shape, header.grid.layout, HEIGHTS[header.height]
        return MapGeometry(
            rows,
            ports,
            *get_peak_cell(rows, layout),
            peak_delay=0,
            row_stride=layout[0] if layout[0] < ports else 0,
            scale=2 * height << 4,
            rings=count_rings(rows, ports),
            peak=height,
            budget=budget_q12,
            level=self.level,
        )

    def make_grid(self, layout: ArrayLayout, indices: list[int]) -> Grid:
        """Return the grid whose peak has the direction `indices`."""
        shifts = (index * FRACTIONS // steps for index, steps in zip(indices, self.fractions, strict=True))
        return Grid(layout, (0, *shifts), FRACTIONS)

    def get_direction_frequencies(self, layout: ArrayLayout, axis: int) -> IntArray:
        """Return the frequency of each peak direction along polarisations (`axis` 0), rows or columns."""
        size = layout[2 - axis]
        if (axis, size) not in self._frequencies:
            count = size * self.fractions[axis] if size > 1 else 1
            frequencies = (
                compute_bin_overlaps(count) @ self._priors.directions[int(self.first is not None), axis]
            )
            self._frequencies[axis, size] = (
                np.roll(frequencies, self._get_directions(self.first)[axis][1]) if self.first else frequencies
            )
        return self._frequencies[axis, size]

    def _get_directions(self, grid: Grid) -> list[tuple[int, int]]:
        return [(axis, grid.shifts[1 + axis] * self.fractions[axis] // FRACTIONS) for axis in range(3)]


def select_fractions(bits: int) -> tuple[int, int, int]:
    """Return the grid steps per bin on each array axis. Finer grids suit only longer reports."""
    return (2, 4, 2) if bits < 20 else (2, 8, 4) if bits < 64 else (4, 8, 8) if bits < 160 else (8, 16, 8)


@cache
def compute_bin_overlaps(direction_count: int) -> IntArray:
    """Return [direction, bin]: how much of each of the priors' bins is nearest to each direction."""
    bins = np.roll(np.arange(DIRECTION_BINS).repeat(direction_count), DIRECTION_BINS // 2).reshape(
        direction_count, -1
    )
    return np.array([np.bincount(row, minlength=DIRECTION_BINS) for row in bins])


@cache
def list_layouts(ports: int) -> tuple[ArrayLayout, ...]:
    """Return the candidates if the config names no layout. Two rows alone count as two polarisations."""
    return tuple(
        (ports // polarisations // rows, rows, polarisations)
        for polarisations in (2, 1)
        for rows in range(1, max(2, ports // polarisations // 2 + 1))
        if ports % (polarisations * rows) == 0 and (rows, polarisations) != (2, 1)
    )
