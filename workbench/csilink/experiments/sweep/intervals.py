"""The 95% confidence interval of each metric, by the method that the metric declares."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from csilink.csi.arrays import FloatArray, IntArray
from csilink.evaluation.metrics import METRICS, Metric, ReportValues

_TAIL_PROBABILITY = 0.025
_MAX_BLOCK_COUNT, _RESAMPLE_COUNT = 20, 200


class MetricEstimate(NamedTuple):
    """A value, and the ends of its interval if it has one."""

    value: float
    low: float | None = None
    high: float | None = None


def estimate_metrics(values: ReportValues, groups: IntArray) -> dict[str, MetricEstimate]:
    """Return every metric that applies, except counts. A per-layer metric gives NAME_1, NAME_2 and so on.

    The bootstrap resamples blocks of consecutive groups, so that neither a repeated report nor a neighbour in
    the file counts as an independent sample.

    Args:
        values: As `LinkResult.get_report_values` returns them.
        groups: [report], ascending in the file's order, with one value for reports that belong together.
    """
    blocks = _split_blocks(values, groups)
    block_count = len(blocks)
    draws = np.random.default_rng(0).integers(block_count, size=(_RESAMPLE_COUNT, block_count))

    def estimate_metric(metric: Metric, column: FloatArray, value: float) -> MetricEstimate:
        if metric.interval == "binomial":
            return estimate_proportion(int(np.nansum(column)), int(np.isfinite(column).sum()))
        by_block = [column[block] for block in blocks]
        replicates = [metric.compute_value(np.concatenate([by_block[n] for n in draw])) for draw in draws]
        if block_count < 2 or None in replicates:
            return MetricEstimate(value)
        error = math.sqrt(block_count / (block_count - 1) * np.var(replicates))
        margin = float(stdtrit(block_count - 1, 1 - _TAIL_PROBABILITY)) * error
        low, high = metric.bounds
        if metric.interval == "clipped-bootstrap":
            high = metric.compute_value(np.nanmax(column, keepdims=True))
        return MetricEstimate(value, max(low, value - margin), min(high, value + margin))

    estimates = {}
    for name, metric in METRICS.items():
        if metric.interval != "none" and (array := values.get(metric.source)) is not None:
            for layer, column in enumerate(np.atleast_2d(array.T), 1):
                if (value := metric.compute_value(column)) is not None:
                    key = f"{name}_{layer}" if array.ndim == 2 else name
                    estimates[key] = estimate_metric(metric, column, value)
    return estimates


def compute_jackknife(values: ReportValues, groups: IntArray, names: Iterable[str]) -> dict[str, list[float]]:
    """Return each of the metrics `names` that applies, without each block of `estimate_metrics` in turn."""
    blocks, jackknife = _split_blocks(values, groups), {}
    for name in names:
        if (column := values.get(METRICS[name].source)) is not None:
            replicates = [METRICS[name].compute_value(np.delete(column, block)) for block in blocks]
            if None not in replicates:
                jackknife[name] = replicates
    return jackknife


def _split_blocks(values: ReportValues, groups: IntArray) -> list[IntArray]:
    """Return the indices of each block. Blocks have equal numbers of the groups that sent a report."""
    sent_groups = np.unique(groups[values["is_sent"]])
    block_count = min(_MAX_BLOCK_COUNT, len(sent_groups))
    block_indices = np.searchsorted(sent_groups, groups) * block_count // len(sent_groups)
    return [np.flatnonzero(block_indices == index) for index in range(block_count)]


def estimate_proportion(event_count: int, trial_count: int) -> MetricEstimate:
    """Return the proportion with its Clopper-Pearson interval."""
    other_count = trial_count - event_count
    low = betaincinv(event_count, other_count + 1, _TAIL_PROBABILITY) if event_count else 0.0
    high = betaincinv(event_count + 1, other_count, 1 - _TAIL_PROBABILITY) if other_count else 1.0
    return MetricEstimate(event_count / trial_count, float(low), float(high))
