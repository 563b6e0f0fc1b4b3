"""The UE's quantiser: each cell takes the value that minimises D + λR.

Only the UE runs this, so floating point cannot affect decoding.
"""

import math
from typing import NamedTuple

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.context.maps.budget import compute_nonzero_cost, deduct_zero_cost
from csilink.codecs.context.maps.mixture import (
    compute_joint_frequency,
    compute_nonzero_frequency,
    get_bucket_width,
)
from csilink.codecs.context.maps.ring_model import (
    CODING_SIZES,
    CachedDistributions,
    Networks,
    Workspace,
    allocate_distributions,
    allocate_workspace,
    predict_ring,
    read_cell_mixture,
)
from csilink.codecs.context.maps.state import (
    REMAINING_BITS,
    CoefficientState,
    MapGeometry,
    create_state,
    get_first_ring,
    split_rings,
    store_ring,
)
from csilink.codecs.context.scales import find_bucket
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import ComplexArray, IntArray


class QuantisedMap(NamedTuple):
    """The result of one pass over a map."""

    state: CoefficientState
    cached: CachedDistributions
    bits: float
    """The ideal length of the map."""


def quantise_map(
    networks: Networks,
    geometry: MapGeometry,
    cells: ComplexArray,
    lagrange_multiplier: float,
    clock: StageClock,
    max_bits: float = math.inf,
) -> QuantisedMap:
    """Quantise complex64 `cells` [row, column], given in steps. It stops early beyond `max_bits`."""
    state, cached = create_state(geometry), allocate_distributions(geometry.rows * geometry.columns)
    workspace, cells = allocate_workspace(geometry, CODING_SIZES), np.ascontiguousarray(cells)
    # As ints, `lagrange_multiplier` and `max_bits` would make Numba compile a second kernel.
    limits, totals = (float(lagrange_multiplier), float(max_bits)), (0.0, 0, 0)
    for rings in split_rings(geometry, geometry.rings, clock):
        is_finished, totals = _quantise_rings(
            networks, geometry, state, workspace, cached, cells, rings, limits, totals
        )
        if is_finished:
            break
    return QuantisedMap(state, cached, totals[0])


@compile_kernel
def _quantise_rings(
    networks: Networks,
    geometry: MapGeometry,
    state: CoefficientState,
    workspace: Workspace,
    cached: CachedDistributions,
    cells: ComplexArray,
    rings: tuple[int, int],
    limits: tuple[float, float],
    totals: tuple[float, int, int],
) -> tuple[bool, tuple[float, int, int]]:
    """Returns whether the bits have run out, and the new `totals`: bits, cells and nonzero cells."""
    (lagrange_multiplier, max_bits), (bits, cells_done, values_done) = limits, totals
    for ring in range(max(rings[0], get_first_ring(geometry)), rings[1]):
        count = predict_ring(networks, geometry, state, ring, workspace)
        flag_frequencies = cached.flag_frequencies[cells_done : cells_done + count]
        for cell in range(count):
            flag_frequencies[cell, 0], flag_frequencies[cell, 1] = (
                workspace.flag_frequencies[cell, 0],
                workspace.flag_frequencies[cell, 1],
            )
        if not deduct_zero_cost(geometry, state, flag_frequencies):
            return True, (bits, cells_done, values_done)
        for cell in range(count):
            target = cells[workspace.cells[cell, 0], workspace.cells[cell, 1]]
            value, mixture = workspace.values[cell], cached.mixtures[values_done]
            bits += _choose_value(
                networks.tails, workspace, cell, mixture, target, lagrange_multiplier, ring == 0
            )
            if geometry.budget and (value[0] or value[1]):
                cost = compute_nonzero_cost(networks.tails, flag_frequencies[cell], mixture, value)
                if cost <= state.counters[REMAINING_BITS]:
                    state.counters[REMAINING_BITS] -= cost
                else:
                    value[0] = value[1] = 0
            values_done += value[0] != 0 or value[1] != 0
        if bits > max_bits:
            return True, (bits, cells_done, values_done)
        store_ring(state, workspace.cells[:count], workspace.values)
        cells_done += count
    return False, (bits, cells_done, values_done)


@compile_kernel
def _choose_value(
    tails: IntArray,
    workspace: Workspace,
    cell: int,
    mixture: IntArray,
    target: complex,
    lagrange_multiplier: float,
    is_peak: bool,
) -> float:
    """Set the cell's value to zero or to a corner of the square around `target`, and return its bits."""
    zero, other = workspace.flag_frequencies[cell, 0], workspace.flag_frequencies[cell, 1]
    chosen, bits = workspace.values[cell], math.log2(1 + other / zero)
    chosen[0] = chosen[1] = 0
    error = target.real**2 + target.imag**2
    # Without its peak a report would be all zero.
    cost = np.inf if is_peak else error + lagrange_multiplier * bits
    if (
        zero > other
        and not is_peak
        and (error < 0.25 or error < lagrange_multiplier * math.log2(zero / other))
    ):
        return bits
    read_cell_mixture(workspace, cell, mixture)
    base = math.log2((1 + zero / other) * (1 + compute_nonzero_frequency(mixture, tails)))
    for re in range(math.floor(target.real), math.floor(target.real) + 2):
        for im in range(math.floor(target.imag), math.floor(target.imag) + 2):
            if re or im:
                frequencies = 1 + compute_joint_frequency(mixture, tails, find_bucket(re), find_bucket(im))
                candidate_bits = base + math.log2(get_bucket_width(re) * get_bucket_width(im) / frequencies)
                candidate_cost = (
                    (target.real - re) ** 2 + (target.imag - im) ** 2 + lagrange_multiplier * candidate_bits
                )
                if candidate_cost < cost:
                    chosen[0], chosen[1], cost, bits = re, im, candidate_cost, candidate_bits
    return bits
