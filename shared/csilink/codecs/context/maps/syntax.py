"""A quantised map in the range coder's stream, written once for both directions.

Each ring is four fields at most: which cells are not zero, their real buckets, their imaginary buckets, and
their offsets in buckets of more than one integer.
"""

from collections.abc import Iterator

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.context.maps.budget import compute_nonzero_cost, deduct_zero_cost
from csilink.codecs.context.maps.mixture import fill_imaginary_frequencies, fill_real_frequencies
from csilink.codecs.context.maps.ring_model import (
    CODING_SIZES,
    CachedDistributions,
    Networks,
    Workspace,
    allocate_workspace,
    predict_ring,
    read_cell_mixture,
)
from csilink.codecs.context.maps.state import (
    BORDER,
    REMAINING_BITS,
    CoefficientState,
    MapGeometry,
    create_state,
    get_first_ring,
    list_ring,
    store_ring,
)
from csilink.codecs.context.scales import BUCKET_STARTS, find_bucket
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import FloatArray, IntArray
from csilink.entropy.range_coder import Coder

_FLAGS, _RE, _IM, _OFFSETS, _WIDTHS = range(5)


def code_map(
    coder: Coder,
    networks: Networks,
    geometry: MapGeometry,
    sent: CoefficientState,
    cached: CachedDistributions,
    clock: StageClock,
) -> CoefficientState:
    """Code the map `sent`, which a decoder ignores. Returns the map in the stream."""
    state, workspace = create_state(geometry), allocate_workspace(geometry, CODING_SIZES)
    # No part of a map is beyond the scale, rounded up.
    frequencies = np.empty((len(workspace.cells), 2 * find_bucket((geometry.scale >> 4) + 1) + 1))
    symbols = np.empty((5, 2 * len(workspace.cells)), np.int32)
    for field, count in _generate_fields(
        networks, geometry, state, workspace, sent.values, cached, symbols, frequencies
    ):
        clock.check_cancelled()
        field_symbols = symbols[field, :count]
        if field == _OFFSETS:
            field_symbols[:] = coder.code_uniform(field_symbols, symbols[_WIDTHS, :count])
        else:
            field_symbols[:] = coder.code(
                field_symbols, (workspace.flag_frequencies if field == _FLAGS else frequencies)[:count]
            )
    return state


@compile_kernel
def _generate_fields(
    networks: Networks,
    geometry: MapGeometry,
    state: CoefficientState,
    workspace: Workspace,
    sent: IntArray,
    cached: CachedDistributions,
    symbols: IntArray,
    frequencies: FloatArray,
) -> Iterator[tuple[int, int]]:
    """Yield each field and its size once its frequencies are ready; resume with the symbols in its row.

    As a generator it unpacks its arguments once, which would otherwise cost as much as the network.
    """
    middle, is_cached = frequencies.shape[1] // 2, len(cached.flag_frequencies) > 0
    cells_before = values_before = 0
    for ring in range(get_first_ring(geometry), geometry.rings):
        if is_cached:
            cells = list_ring(geometry, ring, workspace.cells)
            _copy_frequencies(
                cached.flag_frequencies[cells_before : cells_before + cells], workspace.flag_frequencies
            )
        else:
            cells = predict_ring(networks, geometry, state, ring, workspace)
        if not deduct_zero_cost(geometry, state, workspace.flag_frequencies[:cells]):
            break
        _set_flags(workspace, sent, symbols[_FLAGS, :cells])
        if cells:
            yield _FLAGS, cells
        count = _gather_nonzero_cells(workspace, symbols, cells, middle, is_cached)
        if count:
            mixtures = cached.mixtures[values_before:] if is_cached else workspace.mixtures
            fill_real_frequencies(mixtures, networks.tails, frequencies[:count])
            yield _RE, count
            fill_imaginary_frequencies(mixtures, networks.tails, symbols[_RE], frequencies[:count])
            yield _IM, count
            wide = _list_wide_buckets(workspace.values[:count], symbols, middle)
            if wide:
                yield _OFFSETS, wide
            _read_values(workspace.values[:count], symbols, middle)
            for cell in range(count if geometry.budget else 0):
                state.counters[REMAINING_BITS] -= compute_nonzero_cost(
                    networks.tails, workspace.flag_frequencies[cell], mixtures[cell], workspace.values[cell]
                )
        store_ring(state, workspace.cells[:count], workspace.values)
        cells_before, values_before = cells_before + cells, values_before + count


@compile_kernel
def _copy_frequencies(source: FloatArray, target: FloatArray) -> None:
    for cell in range(len(source)):
        target[cell, 0], target[cell, 1] = source[cell, 0], source[cell, 1]


@compile_kernel
def _set_flags(workspace: Workspace, sent: IntArray, flags: IntArray) -> None:
    """Fetch the ring's values from `sent`, and flag those that are not zero."""
    for cell in range(len(flags)):
        row, column = workspace.cells[cell, 0] + BORDER, workspace.cells[cell, 1] + BORDER
        workspace.values[cell, 0], workspace.values[cell, 1] = sent[row, column, 0], sent[row, column, 1]
        flags[cell] = sent[row, column, 0] != 0 or sent[row, column, 1] != 0


@compile_kernel
def _gather_nonzero_cells(
    workspace: Workspace, symbols: IntArray, cells: int, middle: int, is_cached: bool
) -> int:
    """Move the flagged cells to the front, with their mixtures and buckets. Returns how many there are."""
    count = 0
    for cell in range(cells):
        if symbols[_FLAGS, cell]:
            if not is_cached:
                read_cell_mixture(workspace, cell, workspace.mixtures[count])
            for part in range(2):
                workspace.cells[count, part] = workspace.cells[cell, part]
                workspace.values[count, part] = workspace.values[cell, part]
                workspace.flag_frequencies[count, part] = workspace.flag_frequencies[cell, part]
                symbols[_RE + part, count] = middle + find_bucket(workspace.values[count, part])
            count += 1
    return count


@compile_kernel
def _list_wide_buckets(values: IntArray, symbols: IntArray, middle: int) -> int:
    """List the offset and bucket width of each of `values` whose bucket holds several integers."""
    count = 0
    for cell in range(len(values)):
        for part in range(2):
            bucket = abs(symbols[_RE + part, cell] - middle)
            start, end = BUCKET_STARTS[bucket], BUCKET_STARTS[bucket + 1]
            symbols[_OFFSETS, count], symbols[_WIDTHS, count] = abs(values[cell, part]) - start, end - start
            count += end - start > 1
    return count


@compile_kernel
def _read_values(values: IntArray, symbols: IntArray, middle: int) -> None:
    count = 0
    for cell in range(len(values)):
        for part in range(2):
            bucket = symbols[_RE + part, cell] - middle
            size, end = BUCKET_STARTS[abs(bucket)], BUCKET_STARTS[abs(bucket) + 1]
            if end - size > 1:
                size, count = size + symbols[_OFFSETS, count], count + 1
            values[cell, part] = size if bucket >= 0 else -size
