"""The header of a channel's map, written once for both directions.

    gain octave | level | rest of the gain | array layout | peak on each axis | rings

The layout is present only if the config has none. Under `quality` the level is implied, unless an escape
symbol precedes the octave. An all-zero report ends after its octave.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import floor, log2

import numpy as np

from csilink.codecs.config import ReportConfig
from csilink.codecs.context.maps.beams import Grid, get_axis_sizes, get_peak_cell, list_layouts
from csilink.codecs.context.maps.state import MapGeometry, count_rings
from csilink.codecs.context.rate import MAX_LEVEL, compute_scale_q4, count_grid_fractions, list_levels
from csilink.csi.arrays import FloatArray
from csilink.entropy.range_coder import Coder

MIN_OCTAVE, OCTAVES = -151, 292
"""These span the norms of all complex64 reports. Octave 0 stands for an all-zero one."""
_ESCAPE_OCTAVE = OCTAVES - 1  # Above the norm of any report.


@dataclass(frozen=True)
class ChannelPriors:
    """Integer frequencies from the model's training data."""

    octaves: FloatArray
    linear: int
    """Of a linear array, against 16 for all other layouts together."""


@dataclass(frozen=True)
class ChannelHeader:
    """The fields of a channel's header."""

    octave: int
    gain_step: int
    level: int
    grid: Grid
    rings: int

    @property
    def gain(self) -> float:
        """The report's quantised norm."""
        return float(2 ** (self.octave + MIN_OCTAVE + (self.gain_step + 0.5) / count_gain_steps(self.level)))

    def make_geometry(self, shape: tuple[int, int]) -> MapGeometry:
        """Return the geometry of the map that follows, for a report of `shape`."""
        columns = self.grid.layout[0]
        return MapGeometry(
            *shape,
            *get_peak_cell(shape[0], self.grid.layout),
            self.grid.shifts[0] // self.grid.fractions,
            columns if columns < shape[1] else 0,
            compute_scale_q4(self.level),
            self.rings,
        )


ZERO_HEADER = ChannelHeader(0, 0, 0, Grid((1, 1, 1), (0, 0, 0, 0), 1), 1)


def split_gain(norm: float, level: int) -> tuple[int, int]:
    """Return the octave of `norm`, and the gain step within it."""
    return divmod(floor((log2(norm) - MIN_OCTAVE) * count_gain_steps(level)), count_gain_steps(level))


def list_ring_counts(shape: tuple[int, int]) -> list[int]:
    """Return the ring counts that a header can name."""
    max_count = count_rings(*shape)
    return [1 << power for power in range((max_count // 2).bit_length())] + [max_count]


def code_header(
    coder: Coder, priors: ChannelPriors, config: ReportConfig, header: ChannelHeader
) -> ChannelHeader:
    """Code `header`, which a decoder ignores. Returns the header in the stream."""

    code_symbol = partial(code_choice, coder)

    def code_uniform_symbol(index: int, size: int) -> int:
        return (
            int(coder.code_uniform(np.array([index], np.int32), np.array([size], np.int32))[0])
            if size > 1
            else 0
        )

    levels = list_levels(config)
    needs_escape = header.octave and header.level not in levels
    if (
        octave := code_symbol(_ESCAPE_OCTAVE if needs_escape else header.octave, priors.octaves)
    ) == _ESCAPE_OCTAVE:
        octave, levels = code_symbol(header.octave, priors.octaves), range(MAX_LEVEL + 1)
    if not octave:
        return ZERO_HEADER
    level = levels[code_uniform_symbol((header.level - levels.start) // levels.step, len(levels))]
    gain_step = code_uniform_symbol(header.gain_step, count_gain_steps(level))

    rows, antennas = config.matrix_shape
    layouts = (config.layout,) if config.layout else list_layouts(antennas)
    layout_frequencies = np.array(
        [priors.linear * (len(layouts) - 1)] + [16] * (len(layouts) - 1), np.float64
    )
    layout = layouts[code_symbol(_find_index(header.grid.layout, layouts), layout_frequencies)]

    fractions = count_grid_fractions(config)
    tap, fraction = divmod(header.grid.shifts[0], fractions)
    shifts = [
        code_symbol(tap, _make_delay_frequencies(rows)) * fractions
        + code_uniform_symbol(fraction, fractions if rows > 1 else 1)
    ]
    for shift, size in zip(header.grid.shifts[1:], get_axis_sizes(rows, layout)[1:], strict=True):
        shifts.append(code_uniform_symbol(shift, size * fractions if size > 1 else 1))

    choices = list_ring_counts(config.matrix_shape)
    rings = choices[
        code_symbol(_find_index(header.rings, choices), _make_ring_frequencies(len(choices), level))
    ]
    return ChannelHeader(octave, gain_step, level, Grid(layout, tuple(shifts), fractions), rings)


def code_choice(coder: Coder, index: int, frequencies: FloatArray) -> int:
    """Code one symbol, which a decoder ignores. Returns the symbol in the stream."""
    return int(coder.code(np.array([index], np.int32), frequencies[None])[0]) if len(frequencies) > 1 else 0


def count_gain_steps(level: int) -> int:
    """Return the steps in an octave. They make the gain's error about that of one more cell."""
    return max(2, compute_scale_q4(level) // 26)


@cache
def _make_delay_frequencies(rows: int) -> FloatArray:
    """Receivers set their timing by the first path, so the peak is mostly among the first taps."""
    return ((1 << 16) // (2 + np.arange(rows)) + (1 << 15) // rows).astype(np.float64)


@cache
def _make_ring_frequencies(choice_count: int, level: int) -> FloatArray:
    """Few rings are likely only with coarse steps."""
    return ((1 + np.arange(choice_count)) ** ((level > 64) + (level > 96) + (level > 128))).astype(np.float64)


def _find_index(item: object, items: Sequence[object]) -> int:
    """Return the index of `item`, or 0 for the placeholder that a decoder passes."""
    return items.index(item) if item in items else 0
