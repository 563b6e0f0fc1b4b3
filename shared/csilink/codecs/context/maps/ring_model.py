"""The two integer networks, applied a ring at a time: one predicts cells, one refines the decoded map."""

from typing import NamedTuple

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.context.maps.features import (
    CODING_FEATURES,
    PREDICTOR_BITS,
    REFINING_FEATURES,
    REFINING_PREDICTOR_COUNT,
    extract_coding_features,
    extract_refining_features,
)
from csilink.codecs.context.maps.mixture import COMPONENTS, read_mixture
from csilink.codecs.context.maps.state import (
    BORDER,
    CoefficientState,
    MapGeometry,
    copy_cells,
    count_max_ring_cells,
    list_ring,
    split_rings,
)
from csilink.common.jit import compile_kernel
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.integer_nn.dense import DenseLayers, QuantisedInputs, apply_dense
from csilink.integer_nn.fixed_point import ONE, apply_relu, compute_negative_exp2_q20

HIDDEN = 128
CODING_SIZES = CODING_FEATURES, HIDDEN, HIDDEN, 64
"""Output 0 is the base-2 logit that the cell is not zero; the mixture's outputs follow."""
REFINING_SIZES = REFINING_FEATURES, HIDDEN, HIDDEN, 32
"""The outputs weight the predictors, each limited to one step, in a correction to the cell."""
CODING, REFINING = 0, 3
"""The first layer of each network."""
CORRECTION_GAIN = 0.25


class Networks(NamedTuple):
    """The layers of the coding network, then those of the refining network."""

    layers: DenseLayers
    tails: IntArray
    """The Gaussian Q function, for the mixtures."""


class CachedDistributions(NamedTuple):
    """The network's outputs during quantisation, in coding order, so that packing need not rerun it."""

    flag_frequencies: FloatArray
    mixtures: IntArray
    """Of the cells that are not zero."""


def allocate_distributions(cell_count: int) -> CachedDistributions:
    """Return an uninitialised cache for a map of `cell_count` cells."""
    return CachedDistributions(np.empty((cell_count, 2)), np.empty((cell_count, 4, COMPONENTS), np.int32))


NO_DISTRIBUTIONS = allocate_distributions(0)


class Workspace(NamedTuple):
    """Buffers for one ring. The first axis of each array is the cell."""

    cells: IntArray
    features: IntArray
    predictors: IntArray
    hidden: IntArray
    outputs: IntArray
    mixtures: IntArray
    flag_frequencies: FloatArray
    values: IntArray
    inputs: QuantisedInputs


def allocate_workspace(geometry: MapGeometry, sizes: tuple[int, ...]) -> Workspace:
    """Return buffers for the largest ring of a map, and a network with layers of `sizes`."""
    cells = count_max_ring_cells(geometry)

    def allocate_buffer(*shape: int) -> IntArray:
        return np.empty((cells, *shape), np.int32)

    return Workspace(
        cells=allocate_buffer(2),
        features=allocate_buffer(sizes[0]),
        predictors=allocate_buffer(REFINING_PREDICTOR_COUNT, 2),
        hidden=allocate_buffer(HIDDEN),
        outputs=allocate_buffer(sizes[-1]),
        mixtures=allocate_buffer(4, COMPONENTS),
        flag_frequencies=np.empty((cells, 2)),
        values=allocate_buffer(2),
        inputs=QuantisedInputs(
            np.empty((cells, max(sizes)), np.int8), np.empty(cells, np.int64), np.empty(cells, np.int64)
        ),
    )


@compile_kernel
def extract_ring_features(
    geometry: MapGeometry, state: CoefficientState, ring: int, workspace: Workspace
) -> int:
    """List a ring's cells with their coding inputs. Returns the number of cells."""
    count = list_ring(geometry, ring, workspace.cells)
    for cell in range(count):
        row, column = workspace.cells[cell, 0], workspace.cells[cell, 1]
        extract_coding_features(
            geometry, state, row, column, workspace.features[cell], workspace.predictors[cell]
        )
    return count


@compile_kernel
def predict_ring(
    networks: Networks, geometry: MapGeometry, state: CoefficientState, ring: int, workspace: Workspace
) -> int:
    """Run the network on a ring and fill in `flag_frequencies`. Returns the number of cells."""
    count = extract_ring_features(geometry, state, ring, workspace)
    _apply_network(networks.layers, CODING, count, workspace)
    for cell in range(count):
        logit = workspace.outputs[cell, 0]
        workspace.flag_frequencies[cell, 0] = 1 + compute_negative_exp2_q20(max(logit, 0))
        workspace.flag_frequencies[cell, 1] = 1 + compute_negative_exp2_q20(max(-logit, 0))
    return count


@compile_kernel
def read_cell_mixture(workspace: Workspace, cell: int, mixture: IntArray) -> None:
    """Fill `mixture` from the network's outputs for one cell of the ring."""
    read_mixture(
        workspace.outputs[cell, 1:], workspace.features[cell, 0], workspace.predictors[cell], mixture
    )


@compile_kernel
def extract_refining_ring_features(
    geometry: MapGeometry, state: CoefficientState, ring: int, workspace: Workspace
) -> int:
    """As `extract_ring_features`, for the cells with a nonzero neighbour on their row or column."""
    count = 0
    for cell in range(list_ring(geometry, ring, workspace.cells)):
        row, column = workspace.cells[cell, 0], workspace.cells[cell, 1]
        if _has_nonzero_neighbour(state, row + BORDER, column + BORDER):
            workspace.cells[count, 0], workspace.cells[count, 1] = row, column
            extract_refining_features(
                geometry, state, row, column, workspace.features[count], workspace.predictors[count]
            )
            count += 1
    return count


def compute_refined_cells(
    networks: Networks, geometry: MapGeometry, state: CoefficientState, clock: StageClock
) -> ComplexArray:
    """Return the BS's estimate of the map, in steps."""
    cells, workspace = copy_cells(state), allocate_workspace(geometry, REFINING_SIZES)
    for rings in split_rings(geometry, geometry.rings + BORDER, clock):
        refine_rings(networks.layers, geometry, state, workspace, rings, cells)
    return cells


@compile_kernel
def refine_rings(
    layers: DenseLayers,
    geometry: MapGeometry,
    state: CoefficientState,
    workspace: Workspace,
    rings: tuple[int, int],
    cells: ComplexArray,
) -> None:
    """Add to `cells` the expected quantisation error of each, above all the leakage that was rounded away."""
    for ring in range(rings[0], rings[1]):
        count = extract_refining_ring_features(geometry, state, ring, workspace)
        _apply_network(layers, REFINING, count, workspace)
        for cell in range(count):
            correction = 0j
            for predictor in range(REFINING_PREDICTOR_COUNT):
                re, im = workspace.predictors[cell, predictor, 0], workspace.predictors[cell, predictor, 1]
                if re or im:
                    size = np.sqrt(re * re + im * im + (1 << 2 * PREDICTOR_BITS))
                    correction += workspace.outputs[cell, predictor] / size * complex(re, im)
            cells[workspace.cells[cell, 0], workspace.cells[cell, 1]] += correction * (CORRECTION_GAIN / ONE)


@compile_kernel
def _has_nonzero_neighbour(state: CoefficientState, i: int, j: int) -> bool:
    """Return whether a cell within 2 on its row or column is not zero, or one within 8 is large."""
    for down, across, energy in (1, 0, state.column_energy[j]), (0, 1, state.row_energy[i]):
        for distance in range(9):
            min_energy = 1 if distance <= 2 else distance * distance // 2
            if energy < min_energy:
                break
            for step in -distance, distance:
                value = state.values[i + step * down, j + step * across]
                if value[0] * value[0] + value[1] * value[1] >= min_energy:
                    return True
    return False


@compile_kernel
def _apply_network(layers: DenseLayers, first: int, count: int, workspace: Workspace) -> None:
    hidden = workspace.hidden[:count]
    apply_dense(layers, first, workspace.features[:count], False, hidden, workspace.inputs, 0)
    for layer, out in (first + 1, hidden), (first + 2, workspace.outputs[:count]):
        for cell in range(count):
            apply_relu(hidden[cell])
        apply_dense(layers, layer, hidden, False, out, workspace.inputs, 0)
