"""Training examples for the map format's networks, made by the codec's own kernels."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from csilink.codecs.context.maps.budget import compute_nonzero_cost, deduct_zero_cost
from csilink.codecs.context.maps.features import PREDICTOR_COUNT, REFINING_PREDICTOR_COUNT
from csilink.codecs.context.maps.ring_model import (
    CODING_SIZES,
    REFINING_SIZES,
    Networks,
    Workspace,
    allocate_workspace,
    extract_refining_ring_features,
    extract_ring_features,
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
    get_values,
    store_ring,
)
from csilink.common.jit import compile_allocating_kernel
from csilink.csi.arrays import ComplexArray, FloatArray, IntArray

_ACTIVE_CELLS, _INACTIVE_CELLS, _REFINED_CELLS = 100, 50, 80


class MapExamples(NamedTuple):
    """Cells sampled from many reports. The weights make every report count about equally."""

    features: Tensor
    predictors: Tensor
    targets: Tensor
    weights: Tensor


class MapCollector:
    """Samples the cells of quantised maps."""

    def __init__(self, networks: Networks, rng: np.random.Generator) -> None:
        self._networks, self._rng, self.map_count = networks, rng, 0
        self._coding: list[list[NDArray[Any]]] = []
        self._refining: list[list[NDArray[Any]]] = []

    def add_map(self, geometry: MapGeometry, values: ComplexArray, targets: ComplexArray) -> None:
        """Sample a map of quantised `values`, which refining should turn into `targets`, in steps."""
        networks, rng, self.map_count = self._networks, self._rng, self.map_count + 1
        state, importance = create_state(geometry), 1 / (8 + np.count_nonzero(values))
        pairs = _split_parts(values).astype(np.int32)
        workspace = allocate_workspace(geometry, CODING_SIZES)
        features, predictors, cells = extract_map_features(networks, geometry, state, workspace, pairs, False)
        is_active = features[:, 0] > 0
        is_active |= pairs[*cells.T].any(1)
        probabilities = np.where(
            is_active,
            _ACTIVE_CELLS / max(1, int(is_active.sum())),
            _INACTIVE_CELLS / max(1, int((~is_active).sum())),
        )
        self._coding.append(
            _sample_cells(features, predictors, pairs[*cells.T], probabilities, importance, rng)
        )

        errors = (_split_parts(targets) - get_values(state)).astype(np.float32)
        workspace = allocate_workspace(geometry, REFINING_SIZES)
        features, predictors, cells = extract_map_features(networks, geometry, state, workspace, pairs, True)
        probabilities = np.full(len(cells), _REFINED_CELLS / max(1, len(cells)))
        self._refining.append(
            _sample_cells(features, predictors, errors[*cells.T], probabilities, importance, rng)
        )

    def pop_examples(self) -> tuple[MapExamples, MapExamples]:
        """Return the examples for coding and for refining, and empty the collector."""
        return _pool_examples(self._coding, CODING_SIZES[0], PREDICTOR_COUNT), _pool_examples(
            self._refining, REFINING_SIZES[0], REFINING_PREDICTOR_COUNT
        )


def _split_parts(cells: ComplexArray) -> FloatArray:
    return np.stack([cells.real, cells.imag], -1)


@compile_allocating_kernel
def extract_map_features(
    networks: Networks,
    geometry: MapGeometry,
    state: CoefficientState,
    workspace: Workspace,
    values: IntArray,
    refining: bool,
) -> tuple[IntArray, IntArray, IntArray]:
    """Return the features, predictors and positions of a network's cells. Coding also fills `state`."""
    cell_count, kept = (
        geometry.rows * geometry.columns,
        REFINING_PREDICTOR_COUNT if refining else PREDICTOR_COUNT,
    )
    features = np.empty((cell_count, workspace.features.shape[1]), np.int16)
    predictors, cells = np.empty((cell_count, kept, 2), np.int32), np.empty((cell_count, 2), np.int32)
    done = 0
    for ring in range(0 if refining else get_first_ring(geometry), geometry.rings + BORDER * refining):
        if refining:
            count = extract_refining_ring_features(geometry, state, ring, workspace)
        elif geometry.budget:  # The remaining bits are a feature, and depend on the network itself.
            count = predict_ring(networks, geometry, state, ring, workspace)
            if not deduct_zero_cost(geometry, state, workspace.flag_frequencies[:count]):
                break
        else:
            count = extract_ring_features(geometry, state, ring, workspace)
        for cell in range(count):
            for index in range(features.shape[1]):
                features[done, index] = workspace.features[cell, index]
            for part in range(2):
                for predictor in range(kept):
                    predictors[done, predictor, part] = workspace.predictors[cell, predictor, part]
                cells[done, part] = workspace.cells[cell, part]
                workspace.values[cell, part] = values[
                    workspace.cells[cell, 0], workspace.cells[cell, 1], part
                ]
            done += 1
            value, mixture = workspace.values[cell], workspace.mixtures[cell]
            if geometry.budget and not refining and (value[0] or value[1]):
                read_cell_mixture(workspace, cell, mixture)
                state.counters[REMAINING_BITS] -= compute_nonzero_cost(
                    networks.tails, workspace.flag_frequencies[cell], mixture, value
                )
        if not refining:
            store_ring(state, workspace.cells[:count], workspace.values)
    return features[:done], predictors[:done], cells[:done]


def _sample_cells(
    features: IntArray,
    predictors: IntArray,
    targets: NDArray[Any],
    probabilities: FloatArray,
    importance: float,
    rng: np.random.Generator,
) -> list[NDArray[Any]]:
    """Keep each cell with the probability in `probabilities`, and weight it by the inverse."""
    kept = np.flatnonzero(rng.random(len(probabilities)) < probabilities)
    return [
        features[kept],
        predictors[kept],
        targets[kept],
        (importance / probabilities[kept].clip(max=1)).astype(np.float32),
    ]


def _pool_examples(
    reports: list[list[NDArray[Any]]], feature_count: int, predictor_count: int
) -> MapExamples:
    if not any(
        len(report[0]) for report in reports
    ):  # Under the lowest `max_bits`, a few maps may all be empty.
        return MapExamples(*map(torch.zeros, [(1, feature_count), (1, predictor_count, 2), (1, 2), (1,)]))
    features, predictors, targets, weights = (
        torch.from_numpy(np.concatenate(parts)) for parts in zip(*reports, strict=True)
    )
    weights *= len(weights) / len(reports)
    reports.clear()
    return MapExamples(features, predictors, targets, weights)
