"""Bjøntegaard's delta rate: the mean difference in bits between two schemes at equal quality."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import stdtrit

_MIN_OVERLAP, _MIN_RELATIVE_RANGE = 0.1, 0.005

type RatePoint = tuple[float, float]
"""Bits, and a quality of which more is better."""


class BdRate(NamedTuple):
    """A BD-rate, negative if the scheme needs fewer bits, and the range of quality that it covers."""

    percent: float
    min_quality: float
    max_quality: float


def find_pareto_front(points: Iterable[RatePoint]) -> list[RatePoint]:
    """Return the points that are better than all points with as few bits, in order of bits."""
    front: list[RatePoint] = []
    for bits, quality in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or quality > front[-1][1]:
            front.append((bits, quality))
    return front


def compute_bd_rate(reference: Iterable[RatePoint], scheme: Iterable[RatePoint]) -> BdRate | None:
    """Return the BD-rate over the qualities that both curves reach, or None if that range is degenerate.

    It is degenerate if it covers less than a tenth of the shorter curve, or less than 0.5% of the quality.
    """
    curves = find_pareto_front(reference), find_pareto_front(scheme)
    low, high = max(curve[0][1] for curve in curves), min(curve[-1][1] for curve in curves)
    shorter_span = min(curve[-1][1] - curve[0][1] for curve in curves)
    if high - low <= max(_MIN_OVERLAP * shorter_span, _MIN_RELATIVE_RANGE * max(abs(low), abs(high))):
        return None
    reference_mean, scheme_mean = (_compute_mean_log_bits(curve, low, high) for curve in curves)
    return BdRate(100 * math.expm1(scheme_mean - reference_mean), low, high)


def compute_bd_rate_interval(
    percent: float, references: list[list[RatePoint]], schemes: list[list[RatePoint]]
) -> tuple[float, float] | None:
    """Return the paired 95% jackknife interval of a BD-rate, or None if a replicate has no BD-rate.

    Args:
        percent: The BD-rate on all reports.
        references: The reference's curve without each block of reports in turn.
        schemes: The scheme's, without the same blocks, so that variation common to both cancels.
    """
    count = len(references)
    if count < 2 or len(schemes) != count:
        return None
    replicates = [each for each in map(compute_bd_rate, references, schemes, strict=True) if each]
    if len(replicates) < count:
        return None
    error = math.sqrt((count - 1) * np.var([math.log1p(each.percent / 100) for each in replicates]))
    factor = math.exp(stdtrit(count - 1, 0.975) * error)
    return (100 + percent) / factor - 100, (100 + percent) * factor - 100


def _compute_mean_log_bits(curve: list[RatePoint], low: float, high: float) -> float:
    log_bits = [math.log(bits) for bits, _ in curve]
    # Bjøntegaard's single cubic through all points overshoots where a curve saturates.
    spline = PchipInterpolator([quality for _, quality in curve], log_bits)
    return float(spline.integrate(low, high) / (high - low))
