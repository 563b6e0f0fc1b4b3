"""TCLNet's Eq. 24 with an intercept, T = intercept + (1 − c)·Z·T_lm, fitted to lossless decoding times."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from csilink.experiments.loadtest.metrics import LoadPoint

_MIN_DECODES = 5
_MAX_RELATIVE_ERROR = 0.15
"""The limit on the interval's half-width, and on the difference between the wall-clock and the CPU slope."""
_BOOTSTRAP_COUNT = 1000
_MAX_BOOTSTRAP_DECODES = 2000


class LatencyFit(NamedTuple):
    """The field names are JSON keys.

    Attributes:
        t_lm_us: The time of one LM step.
        r_squared: None for two values of c, which any line fits.
        latents: Z.
        decodes: The number of decodes behind the fit.
        t_lm_interval_us: The 95% bootstrap interval.
        t_lm_cpu_us: The same slope in CPU time.
    """

    t_lm_us: float
    intercept_ms: float
    r_squared: float | None
    latents: int
    decodes: int
    t_lm_interval_us: tuple[float, float]
    t_lm_cpu_us: float

    def predict_decode_ms(self, c: float) -> float:
        """Return the fitted lossless decoding time at `c`."""
        return self.intercept_ms + (1 - c) * self.latents * self.t_lm_us / 1e3


def fit_decode_latency(points: Sequence[LoadPoint], latent_count: int) -> LatencyFit | str | None:
    """Fit a line through the median at each c, over the unbatched decodes: batched ones share LM steps.

    Returns:
        The fit, or the reason for withholding it, or None if `points` have fewer than two values of c.
    """
    times_by_c: dict[float, list[tuple[float, float]]] = {}
    for point in points:
        if point.c is not None:
            times_by_c.setdefault(point.c, []).extend(
                (each.seconds["lossless_decode"], each.cpu_seconds.get("lossless_decode", 0.0))
                for each in point.unbatched_decodes
            )
    if len(times_by_c) < 2:
        return None
    times_us = {c: 1e6 * np.array(times) for c, times in times_by_c.items() if len(times) >= _MIN_DECODES}
    if len(times_us) < 2:
        return f"it needs {_MIN_DECODES} unbatched decodes at two values of c; lower the load"

    step_counts = [(1 - c) * latent_count for c in times_us]
    medians_us = np.array([np.median(times, axis=0) for times in times_us.values()])
    (slope_us, cpu_slope_us), (intercept_us, _) = np.polyfit(step_counts, medians_us, 1).tolist()
    if not abs(slope_us - cpu_slope_us) < _MAX_RELATIVE_ERROR * cpu_slope_us:
        return (
            f"contention for the CPU has distorted it: an LM step took {slope_us:.0f} µs of wall-clock time "
            f"and {cpu_slope_us:.0f} µs of CPU time; repeat on an idle machine, at a low --rate"
        )
    rng = np.random.default_rng(0)
    resampled_us = [
        np.median(
            rng.choice(times[:, 0], (_BOOTSTRAP_COUNT, min(len(times), _MAX_BOOTSTRAP_DECODES))), axis=1
        )
        for times in times_us.values()
    ]
    low_us, high_us = np.percentile(np.polyfit(step_counts, resampled_us, 1)[0], [2.5, 97.5]).tolist()
    if high_us - low_us > 2 * _MAX_RELATIVE_ERROR * slope_us:
        return (
            f"the times vary too much, from contention or too few decodes: the 95% interval of T_lm is "
            f"{low_us:.0f} to {high_us:.0f} µs; repeat on an idle machine, for more --seconds"
        )
    r_squared = float(np.corrcoef(step_counts, medians_us[:, 0])[0, 1] ** 2) if len(times_us) > 2 else None
    decode_count = sum(map(len, times_us.values()))
    return LatencyFit(
        slope_us, intercept_us / 1e3, r_squared, latent_count, decode_count, (low_us, high_us), cpu_slope_us
    )
