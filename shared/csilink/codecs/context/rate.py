"""What `quality`, `max_bits`, `target_nmse_db` and `estimation_snr_db` mean for the quantiser.

A level is the quantiser's resolution: 2**(level / 32) steps span the norm of a report. Whatever both ends
derive from the config is exact on any CPU.
"""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from csilink.codecs.config import ReportConfig
from csilink.csi.arrays import FloatArray
from csilink.integer_nn.fixed_point import FREQUENCY_BITS, ONE, compute_negative_exp2_q20

LEVELS_PER_OCTAVE = 32
LEVELS_PER_DB = 5.315
DEFAULT_QUALITY = 40.0
MAX_LEVEL = 472  # Keeps every value below 2**15.
LAGRANGE_MULTIPLIER = 0.15
"""λ in D + λR: the squared error, in steps, that one bit must remove."""

_MIN_QUALITY_LEVEL = 56
_NOISE_STEP_DB = 6.4  # The ratio of squared step to noise variance at which a map's true error is lowest.
_MAX_CELL_ERROR = 0.28  # In squared steps: about the mean error of a dense map.


class RateGoal(NamedTuple):
    """The UE's goal for a report of unit norm.

    Attributes:
        level: The level to use if it reaches `max_error`.
        max_level: The finest level to use, whatever the error.
        max_error: The squared error to reach, against the UE's estimate. Infinite under `max_bits`.
        noise_energy: The energy of the estimation noise.
    """

    level: int
    max_level: int
    max_error: float
    noise_energy: float

    def rescale(self, energy: float) -> Self:
        """Return the goal with the same step for a part of the report that has `energy` > 0."""
        offset = round(LEVELS_PER_OCTAVE / 2 * math.log2(energy))
        level, max_level = (min(max(level + offset, 0), MAX_LEVEL) for level in self[:2])
        return type(self)(level, max_level, self.max_error / energy, self.noise_energy / energy)


@cache
def compute_scale_q4(level: int) -> int:
    """Return the steps in a report's norm at `level`, in Q4."""
    octaves, rest = divmod(-level, LEVELS_PER_OCTAVE)
    return (
        int(compute_negative_exp2_q20(rest * (ONE // LEVELS_PER_OCTAVE))) << (4 - octaves) >> FREQUENCY_BITS
    )


def compute_level(quality: float, shape: tuple[int, int]) -> int:
    """Return the level of `quality`. All reports of a shape share it, and so one rate-distortion slope."""
    # Larger maps add up more rounding errors, and need finer steps for the same NMSE at the top.
    max_level = 212 + 12 * (shape[0] * shape[1] - 1).bit_length()
    return round(_MIN_QUALITY_LEVEL + (max_level - _MIN_QUALITY_LEVEL) * quality / 100)


def list_levels(config: ReportConfig) -> range:
    """Return the levels that a map's header can name without an escape symbol."""
    if config.target_nmse_db is not None:
        return range(0, MAX_LEVEL + 1, 2)
    if config.max_bits is None:
        level = compute_level(config.quality or 0, config.matrix_shape)
        return range(level, level + 1)
    # An octave costs several bits on even the sparsest channel, so a small limit excludes fine levels.
    return range(0, min(4 * config.max_bits - 40, MAX_LEVEL) + 1, 8)


def count_grid_fractions(config: ReportConfig) -> int:
    """Return the steps in a bin of a map's DFT grids. Finer ones suit only longer reports."""
    if config.target_nmse_db is not None:
        return 4 << sum(config.target_nmse_db < limit for limit in (-7, -16))
    if config.max_bits is None:
        return 4 << sum(list_levels(config)[0] > level for level in (96, 160))
    bits_after_peak = config.max_bits - (config.shape[0] * config.shape[1] - 1).bit_length()
    return 1 << sum(bits_after_peak >= bits for bits in (22, 44, 90, 300))


def compute_goal(config: ReportConfig) -> RateGoal:
    """Return the goal of a whole channel, or of one layer, under a resolved `config`."""
    _, rx, rows, ports = config.report_shape
    shape = config.precoder_shape[1:] if config.reports_eigenvectors else (rows, ports)
    antenna_count = 1 if config.reports_eigenvectors else rx
    level, max_level, max_error, noise_energy = 0, MAX_LEVEL, math.inf, 0.0
    if config.quality is not None:
        level = compute_level(config.quality, shape) + round(LEVELS_PER_OCTAVE / 2 * math.log2(antenna_count))
        # The level alone gives a dense channel almost no bits. This bound is 7 to 13 dB above the usual NMSE.
        max_error = 10 ** ((3 - 0.3 * config.quality) / 10)
    elif config.target_nmse_db is not None:
        max_error = 10 ** (config.target_nmse_db / 10)
    if config.estimation_snr_db is not None:
        snr = 10 ** (config.estimation_snr_db / 10)
        if config.reports_eigenvectors and config.domain != "precoder":
            snr *= rx * rows / shape[0] / config.precoder_shape[0]  # An eigenvector averages over these.
        noise_energy = 1 / (1 + snr)
        variance_db = 10 * math.log10(noise_energy / (antenna_count * math.prod(shape)))
        max_level = min(max(round(-LEVELS_PER_DB * (variance_db + _NOISE_STEP_DB)), 0), MAX_LEVEL)
        max_error = noise_energy + (1 - noise_energy) * max_error
    return RateGoal(level, max_level, max_error, noise_energy)


def estimate_level(energies: FloatArray, max_error: float) -> int:
    """Return about the coarsest level at which cells of `energies`, which sum to 1, reach `max_error`."""
    if max_error >= 1:
        return 0
    ordered = np.sort(energies, axis=None).astype(np.float64)
    # Reverse water-filling: the error if each cell keeps at most the energy of cell i.
    errors = np.cumsum(ordered) + ordered * np.arange(len(ordered))[::-1]
    cell_error = np.interp(max_error, np.r_[0, errors], np.r_[0, ordered])
    level = LEVELS_PER_OCTAVE / 2 * math.log2(_MAX_CELL_ERROR / max(cell_error, 1e-30))
    return min(max(round(level), 0), MAX_LEVEL)
