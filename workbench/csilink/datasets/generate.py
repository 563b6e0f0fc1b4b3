"""Generation of a data set from a `Scenario`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray, IntArray
from csilink.csi.errors import InputError
from csilink.csi.quality import nmse_db
from csilink.csi.transform import to_angle_delay
from csilink.datasets.files import open_csi_writer
from csilink.datasets.rays import read_rays, sum_rays
from csilink.datasets.scenario import Scenario
from csilink.execution.parallel import parallel_map

type _BatchSampler = Callable[[Scenario, Any], ComplexArray]

_RAY_BATCH_SIZE = 128


class GeneratedBatch(NamedTuple):
    """Consecutive reports of a scenario.

    Attributes:
        csi: complex64 [report, *scenario.shape].
        first_taps: [report]. Row r of `csi` is delay tap (`first_taps` + r) mod `scenario.subcarriers`.
        truncated_fractions: [report]. The fraction of the channel's energy that lies outside those taps.
    """

    csi: ComplexArray
    first_taps: IntArray
    truncated_fractions: FloatArray


def generate_csi(
    scenario: Scenario, *, workers: int | None = 1, scheduler: str | None = None
) -> ComplexArray:
    """Return all reports of `scenario`: complex64 [report, *scenario.shape], in `scenario.domain`.

    Args:
        scenario: The channel model and its parameters.
        workers: The number of local processes; None starts one for each core.
        scheduler: The address of a Dask scheduler, which replaces `workers`.
    """
    try:
        csi = np.empty((scenario.report_count, *scenario.shape), np.complex64)
    except MemoryError, ValueError:
        raise InputError(f"samples={scenario.samples} does not fit in memory; reduce it") from None
    start = 0
    for batch in generate_batches(scenario, workers=None if scheduler else workers, scheduler=scheduler):
        csi[start : start + len(batch.csi)] = batch.csi
        start += len(batch.csi)
    return csi


def generate_file(
    path: Path,
    scenario: Scenario,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    on_progress: Callable[[int], None] = lambda report_count: None,
) -> None:
    """Write the reports of `scenario` to the .npz file `path`, with its settings and the truncation error.

    `workers` and `scheduler` are those of `generate_csi`. `on_progress` receives the size of each batch.
    """
    settings = scenario.model_dump(mode="json", exclude_none=True)
    if scenario.ray_file and "carrier_hz" not in scenario.model_fields_set:
        del settings["carrier_hz"]  # The rays do not record it.
    first_taps, fractions, has_energy = [], [], []
    with open_csi_writer(path, (scenario.report_count, *scenario.shape), scenario.domain, settings) as writer:
        for batch in generate_batches(scenario, workers=workers, scheduler=scheduler):
            writer.append_reports(batch.csi)
            first_taps.append(batch.first_taps)
            fractions.append(batch.truncated_fractions)
            has_energy.append(batch.csi.reshape(len(batch.csi), -1).any(1))
            on_progress(len(batch.csi))
        if (truncated := np.concatenate(fractions)).any():
            writer.settings["truncation_nmse_db"] = nmse_db(truncated[np.concatenate(has_energy)])
            writer.arrays.update(first_taps=np.concatenate(first_taps), truncated_fractions=truncated)


def generate_batches(
    scenario: Scenario, *, workers: int | None = None, scheduler: str | None = None
) -> Iterator[GeneratedBatch]:
    """Yield the reports of `scenario` in batches. They do not depend on `workers` or `scheduler`."""
    sample_batch, tasks = _create_tasks(scenario)
    remaining_count = scenario.report_count
    run_task = partial(_run_task, sample_batch, scenario)
    with closing(parallel_map(run_task, tasks, workers=workers, scheduler=scheduler)) as batches:
        for batch in batches:
            if len(batch.csi):
                yield GeneratedBatch._make(values[:remaining_count] for values in batch)
            if (remaining_count := remaining_count - len(batch.csi)) <= 0:
                return


def _create_tasks(scenario: Scenario) -> tuple[_BatchSampler, Iterable[Any]]:
    """Return the function that computes the frequency response for a task, and the tasks."""
    if scenario.scenario == "san-francisco":
        from csilink.datasets.generators.san_francisco import sample_sites, trace_site

        return trace_site, sample_sites(scenario)
    if scenario.ray_file:
        rays = read_rays(Path(scenario.ray_file), scenario.polarisations, scenario.rx)
        if scenario.samples > len(rays):
            raise InputError(
                f"samples={scenario.samples} exceeds the {len(rays)} users of {scenario.ray_file}"
            )
        starts = range(0, scenario.samples, _RAY_BATCH_SIZE)
        return sum_rays, (rays[start : start + _RAY_BATCH_SIZE] for start in starts)
    from csilink.datasets.generators.tr38901 import iterate_random_states, sample_batch

    return sample_batch, iterate_random_states(scenario)


def _run_task(sample_batch: _BatchSampler, scenario: Scenario, task: Any) -> GeneratedBatch:
    csi = sample_batch(scenario, task)
    batch = GeneratedBatch(csi, np.zeros(len(csi), np.int32), np.zeros(len(csi)))
    if scenario.taps:
        channel_shape = scenario.slots or 1, scenario.rx, scenario.subcarriers, scenario.port_count
        batch = _truncate_taps(to_angle_delay(csi).reshape(-1, *channel_shape), scenario.taps)
    return batch._replace(csi=batch.csi.reshape(len(csi), *scenario.shape))


def _truncate_taps(channels: ComplexArray, tap_count: int) -> GeneratedBatch:
    """Keep the strongest circular window of each user in `channels` [user, slot, rx, delay, angle].

    A user's slots and receive antennas share one window, so their relative delays and phases are preserved.
    """
    _, slot_count, _, delay_count, _ = channels.shape
    energies = np.vecdot(channels, channels).real.sum(2, np.float64)
    profiles = energies / np.maximum(energies.sum(2, keepdims=True), np.finfo(np.float64).tiny)
    cumulative = np.tile(profiles.sum(1), 2).cumsum(1)
    # Entry i sums the taps from i + 1 to i + tap_count, so rolling by one indexes windows by their first tap.
    window_sums = np.roll(cumulative[:, tap_count:][:, :delay_count] - cumulative[:, :delay_count], 1, 1)
    first_taps = window_sums.argmax(1) * (tap_count < delay_count)
    order = (first_taps[:, None] + np.arange(delay_count)) % delay_count
    csi = np.take_along_axis(channels, order[:, None, None, :tap_count, None], 3)
    fractions = np.take_along_axis(profiles, order[:, None, tap_count:], 2).sum(2)
    return GeneratedBatch(csi, first_taps.astype(np.int32).repeat(slot_count), fractions.ravel())
