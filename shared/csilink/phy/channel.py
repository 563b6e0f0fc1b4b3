"""The channel that one report crosses. Bits and symbols share it."""

from typing import NamedTuple

import numpy as np

from csilink.csi.arrays import ComplexArray, FloatArray
from csilink.phy.awgn import add_noise, compute_noise_variance, create_report_rng
from csilink.phy.config import UplinkConfig
from csilink.phy.fading import FadingProfile

_FADING_STREAM, _ERASURE_STREAM = 1, 2  # The link's estimation noise uses child 0 of a report's generator.


class Reception(NamedTuple):
    """The output of the BS's maximum-ratio combiner, scaled to unit gain.

    Attributes:
        symbols: complex64 [channel use]: the transmitted symbols plus noise.
        noise_variance: N0 over the combined gain: [channel use], or one value if the channel is flat.
    """

    symbols: ComplexArray
    noise_variance: float | FloatArray


class Channel:
    """One report's fading and noise, which depend on `uplink.seed` and `report_index` alone.

    The BS knows the fading exactly. Combining antennas whose power gains sum to g is then equivalent to one
    antenna with noise variance N0 / g, so the cost of a channel use does not grow with the antenna count.
    """

    def __init__(self, uplink: UplinkConfig, snr_db: float, report_index: int) -> None:
        self._noise_rng = create_report_rng(uplink.seed, report_index)
        self._noise_variance = compute_noise_variance(snr_db)
        if uplink.uplink in (None, "awgn"):
            self._gains: float | FloatArray = uplink.bs_antennas or 1
        else:
            rng = _create_stream_rng(uplink.seed, report_index, _FADING_STREAM)
            gains = FadingProfile.from_config(uplink).draw_gains(rng, 1)[0]
            self._gains = gains if len(gains) > 1 else float(gains[0])

    def transmit_symbols(self, symbols: ComplexArray, first_use: int = 0) -> Reception:
        """Send complex64 `symbols` [channel use] on consecutive channel uses, starting at `first_use`."""
        if not isinstance(self._gains, np.ndarray):
            return self._add_noise(symbols, self._gains)
        gains = np.tile(np.roll(self._gains, -first_use), len(symbols) // len(self._gains) + 1)
        return self._add_noise(symbols, gains[: len(symbols)])

    def transmit_repeated(self, symbols: ComplexArray, channel_uses: int) -> Reception:
        """Send `symbols` cyclically on `channel_uses` ≥ len(symbols), and combine each symbol's copies."""
        if len(symbols) in (0, channel_uses):
            return self.transmit_symbols(symbols)
        if not isinstance(self._gains, np.ndarray):
            copies = np.arange(channel_uses + len(symbols) - 1, channel_uses - 1, -1) // len(symbols)
            return self._add_noise(symbols, self._gains * copies)
        gains = np.tile(self._gains, -(-channel_uses // len(self._gains)))[:channel_uses]
        gains = np.pad(gains, (0, -channel_uses % len(symbols))).reshape(-1, len(symbols))
        return self._add_noise(symbols, gains.sum(0, dtype=np.float64))

    def _add_noise(self, symbols: ComplexArray, gains: float | FloatArray) -> Reception:
        variance = self._noise_variance / gains
        return Reception(add_noise(symbols, variance, self._noise_rng), variance)


def is_erased(uplink: UplinkConfig, report_index: int) -> bool:
    """Return whether `uplink.loss_rate` erases a report. It does not affect noise or fading."""
    if not uplink.loss_rate:
        return False
    return _create_stream_rng(uplink.seed, report_index, _ERASURE_STREAM).random() < uplink.loss_rate


def _create_stream_rng(seed: int, report_index: int, stream: int) -> np.random.Generator:
    # Three 32-bit words, so that the key cannot equal the one or two words of any report's noise.
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(*divmod(report_index, 2**32), stream))
    )
