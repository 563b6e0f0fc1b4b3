"""Values that are not a zero-mean channel: an offset from scaling to [0, 1], or magnitudes without phase."""

import math
from typing import NamedTuple

import numpy as np

from csilink.csi.arrays import FloatArray
from csilink.csi.structure.sampling import Sample, get_other_axes

CSINET_OFFSET = 0.5
MIN_MAX_DEFECT = (
    "each report has its own offset, as after min-max scaling, and those are not stored; "
    "save the values before they are scaled"
)
_EXACT_TOLERANCE, _LOOSE_TOLERANCE = 0.05, 0.4
"""On the distance between the median and `CSINET_OFFSET`, relative to the mean absolute deviation."""
_MIN_DISTINCT_VALUES, _MIN_VALUES = 16, 200


class OffsetAnalysis(NamedTuple):
    """What the distribution of a sample's values shows.

    Attributes:
        offset: What to subtract from the real and imaginary parts: `CSINET_OFFSET` or 0.
        is_certain: False if the values only centre near `CSINET_OFFSET`.
        defect: Why no offset turns the values into a channel, and the hint; empty if one does.
    """

    offset: float = 0.0
    is_certain: bool = True
    defect: str = ""


def analyse_offset(sample: Sample) -> OffsetAnalysis:
    """Compare the hypotheses of no offset, CsiNet's offset, and an offset that cannot be recovered."""
    values = sample.drop_zero_slices().values
    if not values.size:
        return OffsetAnalysis()
    is_complex = np.iscomplexobj(values)
    is_real = is_complex and not values.imag.any()
    parts = values.real if is_real or not is_complex else np.stack([values.real, values.imag], -1)
    centre = float(np.median(parts))
    if len(np.unique(parts.ravel()[:4096])) < _MIN_DISTINCT_VALUES and centre != CSINET_OFFSET:
        return OffsetAnalysis()
    deviation = float(np.abs(parts - centre).mean())
    slice_means = [parts.mean(get_other_axes(parts, axis)) for axis in range(parts.ndim)]
    drifts = [float(np.median(np.abs(means - centre))) for means in slice_means]
    has_one_sign = bool(parts.min() >= 0 or parts.max() <= 0)
    # A line of sight near broadside also has a mean, but rarely the same in both parts and all reports.
    is_uniform = max(drifts) < 0.2 * abs(centre) and parts.size >= _MIN_VALUES
    if not (is_uniform or (has_one_sign and (is_real or not is_complex or parts.size >= 10 * _MIN_VALUES))):
        return OffsetAnalysis(defect=_describe_polar_form(parts))
    if _has_offset_per_report(parts, drifts, deviation):
        return OffsetAnalysis(defect=MIN_MAX_DEFECT)
    if not is_real and (distance := abs(centre - CSINET_OFFSET)) <= _LOOSE_TOLERANCE * deviation:
        return OffsetAnalysis(CSINET_OFFSET, distance <= _EXACT_TOLERANCE * deviation)
    hint = f"they have an offset of about {centre:.4g}; subtract it from the real and imaginary parts"
    if not has_one_sign:
        return OffsetAnalysis(defect=f"its values do not centre on 0: {hint}")
    return OffsetAnalysis(
        defect=f"it has no {'negative' if parts.min() >= 0 else 'positive'} value, whereas the parts of a "
        "channel have both signs. If the values are amplitudes, the phase is missing; save the complex CSI. "
        f"Otherwise {hint}"
    )


def has_min_max_scaling(parts: FloatArray, axis: int) -> bool:
    """Return whether each slice of the real array `parts` along `axis` spans exactly [0, 1]."""
    others = get_other_axes(parts, axis)
    return bool((parts.min(others) == 0).all() and (parts.max(others) == 1).all())


def _has_offset_per_report(parts: FloatArray, drifts: list[float], deviation: float) -> bool:
    """In sparse values scaled to [0, 1], the reports' offsets explain most of the deviation."""
    return bool(parts.min() >= 0 and parts.max() <= 1) and any(
        size > 2 and (drifts[axis] > 0.8 * deviation or has_min_max_scaling(parts, axis))
        for axis, size in enumerate(parts.shape)
    )


def _describe_polar_form(parts: FloatArray) -> str:
    """Return the defect if an axis of size 2 holds a magnitude and a phase in radians."""
    for axis in np.flatnonzero(np.equal(parts.shape, 2)):
        magnitude, phase = np.moveaxis(parts, axis, 0)
        if magnitude.min() >= 0 and math.isclose(max(-phase.min(), phase.max()), math.pi, rel_tol=0.005):
            return (
                "its first part is never negative and its second spans ±π, so they are amplitude and phase; "
                "save amplitude * exp(1j * phase)"
            )
    return ""
