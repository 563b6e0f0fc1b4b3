"""Logarithmic scales in integer arithmetic, for network features and for the alphabets of large values."""

import numpy as np

from csilink.common.jit import compile_kernel
from csilink.integer_nn.fixed_point import ONE

LOG_SCALE = 8
"""A logarithmic feature of 1 stands for this many doublings."""
BUCKET_STARTS = np.array(
    [*range(4), *((4 + step) << octave for octave in range(13) for step in range(4)), 1 << 15]
)
"""Below 8 a bucket holds one integer, and from 8 on a quarter of an octave."""

_LOGS = np.array([((1 + x) ** 64).bit_length() - 1 for x in range(1024)], np.int32) * (ONE // 64 // LOG_SCALE)


@compile_kernel
def compute_log_feature(value: int) -> int:
    """Return log2(1 + `value`) / `LOG_SCALE` in Q12, for `value` >= 0."""
    doublings = 0
    while value >= len(_LOGS):
        value, doublings = value >> 2, doublings + 2
    logarithm: int = _LOGS[np.uint64(value)] + doublings * (ONE // LOG_SCALE)
    return logarithm


@compile_kernel
def find_bucket(value: int) -> int:
    """Return the index in `BUCKET_STARTS` of |`value`|, with the sign of `value`."""
    magnitude, octave = abs(value), 0
    while magnitude >> octave >= 8:
        octave += 1
    bucket = 4 * octave + (magnitude >> octave)
    return bucket if value >= 0 else -bucket
