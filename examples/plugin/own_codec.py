"""A scheme of your own: send the strongest angle-delay bins, each as its index, level and phase."""

from collections.abc import Sequence

import numpy as np

from csilink.codecs import BitPayload, Codec, ReportConfig
from csilink.codecs.base import Decoded, noting_corruption
from csilink.codecs.clock import StageClock
from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import CorruptPayloadError, InputError
from csilink.csi.gain import GAIN_BITS, decode_gain, encode_gain
from csilink.csi.transform import to_angle_delay, to_frequency
from csilink.entropy.bits import BitReader, Bits, from_payload, join, to_payload

PHASE_BITS = 6
RADIANS_PER_STEP = 2 * np.pi / 2**PHASE_BITS


class StrongestBins(Codec[BitPayload]):
    payload_type = BitPayload
    settings = frozenset({"max_bits"})

    @property
    def native_config(self) -> ReportConfig:
        return ReportConfig(shape=(32, 32))

    def _resolve(self, config: ReportConfig) -> ReportConfig:
        config = config.model_copy(update={"max_bits": config.max_bits or 300})
        if not _get_field_sizes(config)[0]:
            raise InputError(f"{config.max_bits} bits cannot hold one bin; raise max_bits")
        return config

    def _encode(self, csi: ComplexArray, config: ReportConfig, clock: StageClock) -> list[BitPayload]:
        bin_count, index_bits = _get_field_sizes(config)
        with clock.timing("lossy_encode"):
            maps = to_angle_delay(csi) if config.domain == "frequency" else csi
            payloads = []
            for bins in maps.reshape(len(maps), -1):
                indices = np.argsort(-np.abs(bins))[:bin_count]
                levels = encode_gain(np.abs(bins[indices]).astype(float))
                phases = np.rint(np.angle(bins[indices]) / RADIANS_PER_STEP).astype(int) % 2**PHASE_BITS
                rows = np.stack([indices, levels, phases], 1).tolist()
                fields = (
                    field
                    for row in rows
                    for field in map(Bits, row, (index_bits, GAIN_BITS, PHASE_BITS), strict=True)
                )
                payloads.append(to_payload(join(*fields)))
            return payloads

    def _decode(self, payloads: Sequence[BitPayload], config: ReportConfig, clock: StageClock) -> Decoded:
        bin_count, index_bits = _get_field_sizes(config)
        maps, corrupt = np.zeros((len(payloads), *config.shape), np.complex64), {}
        with clock.timing("lossy_decode"):
            for report, payload in enumerate(payloads):
                with noting_corruption(corrupt, report):
                    reader = BitReader(from_payload(payload))
                    for _ in range(bin_count):
                        index, level, phase = (
                            reader.take(n).value for n in (index_bits, GAIN_BITS, PHASE_BITS)
                        )
                        if index >= maps[report].size:
                            raise CorruptPayloadError("a bin lies outside the map")
                        maps[report].flat[index] = decode_gain(np.array(level)) * np.exp(
                            1j * phase * RADIANS_PER_STEP
                        )
            return Decoded(to_frequency(maps) if config.domain == "frequency" else maps, corrupt)


def _get_field_sizes(config: ReportConfig) -> tuple[int, int]:
    """The number of bins that are sent, and the bits of a bin's index."""
    bins = config.shape[0] * config.shape[1]
    index_bits = (bins - 1).bit_length()
    return min(bins, (config.max_bits or 0) // (index_bits + GAIN_BITS + PHASE_BITS)), index_bits
