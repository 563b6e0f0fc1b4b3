"""Examples and header priors for the maps of channels."""

import math
from collections.abc import Iterable

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.codecs.context.maps.beams import find_grid, to_map
from csilink.codecs.context.maps.header import MIN_OCTAVE, OCTAVES, split_gain
from csilink.codecs.context.maps.rate_control import MapQuantiser
from csilink.codecs.context.maps.state import copy_cells
from csilink.codecs.context.maps.tables import read_channel_tables
from csilink.codecs.context.rate import LAGRANGE_MULTIPLIER, compute_level, count_grid_fractions
from csilink.csi.arrays import IntArray
from csilink.csi.gain import normalise_reports
from csilink.csi.quality import compute_energies
from csilink.csi.transform import to_frequency
from csilink.training.context.maps.examples import MapCollector
from csilink.training.context.tasks import TrainingReport, sample_channel_task

ROUNDS = (0.1, 5e-3), (0.25, 5e-3), (0.3, 3e-3), (0.35, 1.5e-3)
"""Each round's fraction of the budget, and its learning rate."""
_DEAD_ZONE = 1.0  # In steps; it replaces the rate-aware quantiser until there is a model.
_TYPICAL_OCTAVES = slice(-32 - MIN_OCTAVE, 16 - MIN_OCTAVE)  # From deep path loss to raw ADC counts.


def initialise_priors(reports: Iterable[TrainingReport]) -> dict[str, IntArray]:
    """Return priors with half their weight on the data's gains, and the rest on any other scale."""
    energies = np.concatenate([compute_energies(csi.reshape(-1, *csi.shape[-2:])) for csi, _ in reports])
    octaves = [split_gain(math.sqrt(energy), 0)[0] for energy in energies if energy]
    frequencies = 4 + (1 << 15) * np.bincount(octaves, minlength=OCTAVES) // len(octaves)
    frequencies[_TYPICAL_OCTAVES] += 640
    frequencies[0] = 256
    return {"octave_odds": np.asarray(frequencies, np.int32), "linear_odds": np.array(16)}


def collect_examples(
    reports: Iterable[TrainingReport],
    tensors: dict[str, IntArray],
    is_trained: bool,
    rng: np.random.Generator,
) -> tuple[MapCollector, dict[str, IntArray]]:
    """Quantise each report at a random quality. Returns the examples, and priors that fit the headers."""
    tables, is_linear = read_channel_tables(tensors), []
    collector = MapCollector(tables.networks, rng)
    for report in reports:
        (unit,), _ = normalise_reports(sample_channel_task(report, rng, 1).csi)
        config = ReportConfig(shape=unit.shape, quality=100 * rng.beta(1.1, 2))
        response = unit if report.data.domain == "frequency" else to_frequency(unit)
        grid = find_grid(response, None, count_grid_fractions(config))
        quantiser = MapQuantiser(tables, to_map(response, grid), grid, 1.0, StageClock())
        # Under `max_bits` λ varies, and the level may differ a little from a quality's.
        multiplier = LAGRANGE_MULTIPLIER * (1 + rng.random() ** 4)
        level = compute_level(config.quality or 0, config.matrix_shape) - int(rng.integers(16))
        header = quantiser.make_header(level, multiplier)
        geometry = header.make_geometry(config.matrix_shape)
        in_steps = quantiser.cells * np.float32(geometry.scale / 16)
        values = (
            copy_cells(quantiser.quantise_report(header, multiplier)[0].state)
            if is_trained
            else np.round(in_steps) * (np.abs(in_steps) > _DEAD_ZONE)
        )
        collector.add_map(geometry, values, in_steps)
        is_linear.append(grid.layout[1:] == (1, 1))
    frequency = 16 * sum(is_linear) // (1 + len(is_linear) - sum(is_linear))
    return collector, {"linear_odds": np.array(np.clip(frequency, 4, 512))}
