"""Examples and header priors for the maps of precoders."""

from collections.abc import Iterable

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.context.maps.precoders.header import FRACTIONS, compute_bin_overlaps
from csilink.codecs.context.maps.precoders.layers import PrecoderMapStages
from csilink.codecs.context.maps.precoders.search import QUICK_EFFORT
from csilink.codecs.context.maps.state import copy_cells
from csilink.codecs.context.maps.tables import PRECODER_PRIORS, read_precoder_tables
from csilink.csi.arrays import FloatArray, IntArray
from csilink.training.context.maps.examples import MapCollector
from csilink.training.context.tasks import TrainingReport, sample_precoder_task

ROUNDS = (0.05, 5e-3), (0.08, 5e-3), (0.12, 4e-3), (0.15, 3e-3), (0.2, 2e-3), (0.2, 1.5e-3), (0.2, 1e-3)
"""More than for channels: under `max_bits`, what the UE sends depends more on what the network expects."""
_UNIFORM_HEIGHTS, _UNIFORM_DIRECTIONS = 0.03, 0.1  # These fractions of each prior are kept for other data.


def initialise_priors(reports: Iterable[TrainingReport]) -> dict[str, IntArray]:
    """Return uniform priors."""
    return {name: np.ones(shape, np.int32) for name, shape in PRECODER_PRIORS.items()}


def collect_examples(
    reports: Iterable[TrainingReport],
    tensors: dict[str, IntArray],
    is_trained: bool,
    rng: np.random.Generator,
) -> tuple[MapCollector, dict[str, IntArray]]:
    """Encode each report at a random rank and rate. Returns the examples, and priors that fit the headers."""
    stages = PrecoderMapStages(read_precoder_tables(tensors))
    collector = MapCollector(stages.tables.networks, rng)
    heights, directions = (np.zeros(shape) for shape in PRECODER_PRIORS.values())
    for report in reports:
        for _, code, candidate in stages.search_layers(
            *sample_precoder_task(report, rng), QUICK_EFFORT, StageClock()
        ):
            if candidate:
                collector.add_map(
                    candidate.geometry, copy_cells(candidate.quantised.state), candidate.next_target
                )
                heights[code.rate_class, candidate.header.height] += 1
                grid = candidate.header.grid
                for axis, (size, steps) in enumerate(zip(grid.layout[::-1], code.fractions, strict=True)):
                    shift = grid.shifts[1 + axis] - (code.first.shifts[1 + axis] if code.first else 0)
                    if size > 1:
                        overlaps = compute_bin_overlaps(size * steps)[shift * steps // FRACTIONS]
                        directions[int(code.first is not None), axis] += overlaps / overlaps.sum()
    priors = _smooth_counts(heights, _UNIFORM_HEIGHTS), _smooth_counts(directions, _UNIFORM_DIRECTIONS)
    return collector, dict(zip(PRECODER_PRIORS, priors, strict=True))


def _smooth_counts(counts: FloatArray, uniform: float) -> IntArray:
    """Return integer frequencies along the last axis. Rows with few counts stay near uniform."""
    smoothed = counts + 4 / counts.shape[-1]
    probabilities = (1 - uniform) * smoothed / smoothed.sum(-1, keepdims=True) + uniform / counts.shape[-1]
    return np.asarray(np.ceil(probabilities * (1 << 15)), np.int32)
