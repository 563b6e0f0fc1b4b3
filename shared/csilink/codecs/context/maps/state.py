"""The coefficients that have been coded so far, and the coding order.

Cells are coded in rings around the peak: ring r holds those at a city-block distance of r. A ring
depends only on earlier rings, so all of it goes through the network and the range coder at once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import ComplexArray, IntArray

BORDER = 12
"""Zeros around the map, as wide as the largest neighbourhood."""
REMAINING_ENERGY, LAST_RING_COUNT, REMAINING_BITS = range(3)
_CELLS_PER_CALL = 16_384


class MapGeometry(NamedTuple):
    """What the header fixes. Rows and columns count from the map's corner."""

    rows: int
    columns: int
    peak_row: int
    peak_column: int
    peak_delay: int
    row_stride: int
    """Columns between beams that are neighbours on the array's next axis; 0 for a linear array."""
    scale: int
    """Quantiser steps in a channel's norm, or in twice a precoder's peak, in Q4."""
    rings: int
    peak: int = 0
    """The value of a precoder's peak, which its header gives. 0 for a channel."""
    budget: int = 0
    """The bits that `max_bits` leaves for a precoder's map, in Q12; otherwise 0."""
    level: int = 0
    """The level of a precoder's `quality`; otherwise 0."""


class CoefficientState(NamedTuple):
    """The coded values, and running sums over them."""

    values: IntArray
    """[row, column, re/im], within the border."""
    row_energy: IntArray
    column_energy: IntArray
    counters: IntArray


def create_state(geometry: MapGeometry) -> CoefficientState:
    """Return the state before the first ring, with only what the header carries."""
    rows, columns = geometry.rows + 2 * BORDER, geometry.columns + 2 * BORDER
    counters = np.array([geometry.scale**2 >> 8, 0, geometry.budget])
    state = CoefficientState(
        np.zeros((rows, columns, 2), np.int32),
        np.zeros(rows, np.int64),
        np.zeros(columns, np.int64),
        counters,
    )
    if geometry.peak:
        cell, value = np.array([[[geometry.peak_row, geometry.peak_column]], [[geometry.peak, 0]]], np.int32)
        store_ring(state, cell, value)
    return state


def get_values(state: CoefficientState) -> IntArray:
    """Return a view [row, column, re/im] of the values without the border."""
    return state.values[BORDER:-BORDER, BORDER:-BORDER]


def copy_cells(state: CoefficientState) -> ComplexArray:
    """Return the values as a new complex array, in steps."""
    return get_values(state).astype(np.float32).view(np.complex64)[..., 0]


def count_rings(rows: int, columns: int) -> int:
    """Return a ring count that covers the map from any peak cell."""
    return rows // 2 + columns


def count_max_ring_cells(geometry: MapGeometry) -> int:
    """Return an upper bound on the cells of one ring."""
    return 2 * min(geometry.rows, geometry.columns)


def split_rings(geometry: MapGeometry, ring_count: int, clock: StageClock) -> Iterator[tuple[int, int]]:
    """Yield ranges of rings that a kernel finishes within 0.1 s, and check for cancellation before each."""
    size = max(1, _CELLS_PER_CALL // count_max_ring_cells(geometry))
    for start in range(0, ring_count, size):
        clock.check_cancelled()
        yield start, min(start + size, ring_count)


@compile_kernel
def get_first_ring(geometry: MapGeometry) -> int:
    """Return 1 if the header carries the peak, and else 0."""
    return 1 if geometry.peak else 0


@compile_kernel
def list_ring(geometry: MapGeometry, ring: int, cells: IntArray) -> int:
    """Fill `cells` [n, 2] with the ring's rows and columns, and return n."""
    count = 0
    for column in range(
        max(0, geometry.peak_column - ring), min(geometry.columns, geometry.peak_column + ring + 1)
    ):
        radius = ring - abs(column - geometry.peak_column)
        for row in range(geometry.peak_row - radius, geometry.peak_row + radius + 1, max(1, 2 * radius)):
            if 0 <= row < geometry.rows:
                cells[count, 0], cells[count, 1] = row, column
                count += 1
    return count


@compile_kernel
def store_ring(state: CoefficientState, cells: IntArray, values: IntArray) -> None:
    """Store `values` [n, re/im] at `cells`, and update the running sums."""
    state.counters[LAST_RING_COUNT] = 0
    for index in range(len(cells)):
        row, column = cells[index, 0] + BORDER, cells[index, 1] + BORDER
        re, im = values[index, 0], values[index, 1]
        energy = re * re + im * im
        state.values[row, column, 0], state.values[row, column, 1] = re, im
        state.row_energy[row] += energy
        state.column_energy[column] += energy
        state.counters[REMAINING_ENERGY] -= energy
        state.counters[LAST_RING_COUNT] += energy > 0
