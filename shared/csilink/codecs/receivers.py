"""Channel feedback from several receive antennas, for schemes that code one at a time. A payload is

    length of the first antenna's part | that part | ... | the last antenna's part

The lengths let the BS decode all parts in one batch. Symbols follow each other in the same order.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.config import MIN_LENGTH_FIELD_BITS, ReportConfig
from csilink.codecs.results import Decoded, Encoded, noting_corruption
from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import CorruptPayloadError
from csilink.csi.payload import BitPayload, Payload, SymbolPayload, get_payload_bits
from csilink.csi.quality import compute_energies
from csilink.entropy.bits import BitReader, Bits, from_payload, join, to_payload

if TYPE_CHECKING:
    from csilink.codecs.base import AnyCodec

_EXP_GOLOMB_ORDER = MIN_LENGTH_FIELD_BITS - 1  # A length takes 9 bits below 256, 11 below 768, and so on.
_MAX_PREFIX_BITS = 24


def get_per_antenna_config(config: ReportConfig) -> ReportConfig:
    """Return the config of each antenna's part. `max_bits` is allocated equally among them."""
    rx, max_bits = config.report_shape.rx, config.max_bits
    if max_bits is not None:
        max_bits = (max_bits - (rx - 1) * _encode_length(max_bits // rx).size) // rx
    return config.model_copy(update={"shape": config.matrix_shape, "max_bits": max_bits})


def encode_per_antenna(
    codec: AnyCodec, csi: ComplexArray, config: ReportConfig, clock: StageClock
) -> Encoded[Any]:
    """Encode each antenna of `csi` [report, rx, rows, ports] on its own, and join the parts."""
    rx, channels = config.report_shape.rx, csi.reshape(-1, *config.matrix_shape)
    parts = codec.encode_each(channels, get_per_antenna_config(config), clock)
    starts = range(0, len(channels), rx)
    payloads: list[Any] = [join_parts(parts.payloads[start : start + rx]) for start in starts]
    dropped = (parts.truncated * compute_energies(channels)).reshape(-1, rx).sum(1)
    return Encoded(payloads, dropped / compute_energies(csi).clip(min=np.finfo(np.float64).tiny))


def decode_per_antenna(
    codec: AnyCodec, payloads: Sequence[Any], config: ReportConfig, clock: StageClock, batch_invariant: bool
) -> Decoded:
    """Invert `encode_per_antenna`. A report with a corrupt part is corrupt."""
    rx, parts_by_index = config.report_shape.rx, {}
    decoded = Decoded(np.zeros((len(payloads), *config.shape), np.complex64), {})
    for index, payload in enumerate(payloads):
        with noting_corruption(decoded.corrupt, index):
            parts_by_index[index] = split_parts(payload, rx)
    indices = list(parts_by_index)
    parts = codec.decode_each(
        [part for index in indices for part in parts_by_index[index]],
        get_per_antenna_config(config),
        clock,
        batch_invariant=batch_invariant,
    )
    decoded.csi[indices] = parts.csi.reshape(-1, *config.shape)
    decoded.corrupt.update({indices[part // rx]: reason for part, reason in parts.corrupt.items()})
    return decoded


def join_parts(parts: Sequence[Payload]) -> Payload:
    """Return one payload of `parts`, each but the last preceded by its length."""
    *others, last = (from_payload(get_payload_bits(part)) for part in parts)
    bits = to_payload(join(*(join(_encode_length(other.size), other) for other in others), last))
    symbols = [part.symbols for part in parts if isinstance(part, SymbolPayload)]
    return SymbolPayload(np.concatenate(symbols), bits) if symbols else bits


def split_parts(payload: Payload, rx: int) -> Sequence[Payload]:
    """Invert `join_parts` for `rx` parts, or raise `CorruptPayloadError`."""
    reader = BitReader(from_payload(get_payload_bits(payload)))
    parts = [to_payload(reader.take(_decode_length(reader))) for _ in range(rx - 1)]
    parts.append(to_payload(reader.rest))
    if isinstance(payload, BitPayload):
        return parts
    if len(payload.symbols) % rx:
        raise CorruptPayloadError(f"{len(payload.symbols)} symbols do not split among {rx} antennas")
    return list(map(SymbolPayload, np.split(payload.symbols, rx), parts, strict=True))


def _encode_length(length: int) -> Bits:
    value = length + (1 << _EXP_GOLOMB_ORDER)
    return Bits(value, 2 * value.bit_length() - 1 - _EXP_GOLOMB_ORDER)


def _decode_length(reader: BitReader) -> int:
    for size in range(_EXP_GOLOMB_ORDER, _EXP_GOLOMB_ORDER + _MAX_PREFIX_BITS):
        if reader.take(1).value:
            return (1 << size) + reader.take(size).value - (1 << _EXP_GOLOMB_ORDER)
    raise CorruptPayloadError("the length of an antenna's part is out of range")
