"""Block fading on the uplink, as power gains after maximum-ratio combining.

A report occupies 16 resource blocks at a subcarrier spacing of 30 kHz. The channel is constant during a
report, and independent between reports and between BS antennas.
"""

import json
from functools import cache, lru_cache
from importlib.metadata import distribution
from typing import NamedTuple, Self

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray
from csilink.phy.config import DEFAULT_DELAY_SPREADS_NS, ChannelModel, UplinkConfig

SUBCARRIER_COUNT = 192
SUBCARRIER_SPACING_HZ = 30e3
SUBCARRIERS = np.arange(SUBCARRIER_COUNT) * 119 % SUBCARRIER_COUNT
"""The subcarrier of each channel use, cyclically. The stride is the coprime one nearest to the golden ratio,
so that any run of channel uses samples the band evenly and a short block has full frequency diversity."""
_MIN_GAIN = 1e-12  # Keeps the equalised noise finite in float32.


class FadingProfile(NamedTuple):
    """The options of an `UplinkConfig` that determine the distribution of its gains."""

    model: ChannelModel
    antenna_count: int
    delay_spread_ns: float

    @classmethod
    def from_config(cls, uplink: UplinkConfig) -> Self:
        """Return the profile of `uplink`, with its defaults filled in."""
        model, delay_spread_ns = uplink.uplink or "awgn", uplink.uplink_delay_spread_ns
        if delay_spread_ns is None:
            delay_spread_ns = DEFAULT_DELAY_SPREADS_NS.get(model, 0.0)
        return cls(model, uplink.bs_antennas or 1, delay_spread_ns)

    def draw_gains(self, rng: np.random.Generator, report_count: int) -> FloatArray:
        """Return Σ|h|² over the antennas: float32 [report, 192], or [report, 1] if the channel is flat."""
        if self.model == "awgn":
            return np.full((report_count, 1), self.antenna_count, np.float32)
        responses = _compute_tap_responses(self.model, self.delay_spread_ns)
        shape = report_count * self.antenna_count, 2 * len(responses)
        channels = rng.standard_normal(shape, np.float32).view(np.complex64) @ responses
        powers = (channels.real**2 + channels.imag**2).reshape(report_count, self.antenna_count, -1)
        return np.asarray(powers.sum(1).clip(min=_MIN_GAIN))


def draw_combined_gains(uplink: UplinkConfig, rng: np.random.Generator, report_count: int) -> FloatArray:
    """Draw the power gains of independent reports, for training through the uplink.

    Returns:
        float32 [report, 192], with mean `bs_antennas`. Channel use i has the gain g in column i mod 192, and
        the BS receives x + n / √g.
    """
    gains = FadingProfile.from_config(uplink).draw_gains(rng, report_count)
    return np.broadcast_to(gains, (report_count, SUBCARRIER_COUNT)).copy()


@lru_cache(maxsize=64)
def _compute_tap_responses(model: ChannelModel, delay_spread_ns: float) -> ComplexArray:
    """Return [tap, channel use], scaled for taps whose real and imaginary parts have unit variance."""
    if model == "rayleigh":
        return np.full((1, 1), 0.5**0.5, np.complex64)
    delays, powers = _read_delay_profile(model)
    cycles = np.outer(delays * delay_spread_ns * 1e-9, SUBCARRIERS * SUBCARRIER_SPACING_HZ)
    return np.asarray(np.sqrt(powers / 2)[:, None] * np.exp(-2j * np.pi * cycles), np.complex64)


@cache
def _read_delay_profile(model: ChannelModel) -> tuple[FloatArray, FloatArray]:
    """Return the normalised delays and powers of TR 38.901 Table 7.7.2-1 or -3."""
    # Read from Sionna's data file, because importing Sionna loads torch and takes seconds.
    path = f"sionna/phy/channel/tr38901/models/v19_2/{model.upper()}.json"
    table = json.loads(distribution("sionna-no-rt").locate_file(path).read_text())
    powers = 10 ** (np.array(table["powers"]) / 10)
    return np.array(table["delays"]), powers / powers.sum()
