"""The transmitter and the receiver of each type of payload."""

from collections.abc import Callable
from hashlib import shake_128

import numpy as np

from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import InputError
from csilink.csi.payload import BitPayload, SymbolPayload
from csilink.entropy.bits import Bits, from_payload, to_payload
from csilink.phy.allocation import HEADER_BITS, MAX_CODED_BITS, MAX_PAYLOAD_BITS, Allocation, allocate_report
from csilink.phy.channel import Channel
from csilink.phy.config import BIT_PAYLOAD_OPTIONS, MAX_CHANNEL_USES, UplinkConfig
from csilink.phy.modulation import demodulate_symbols, modulate_bits

type CancellationCheck = Callable[[], None]
"""Raises if the result is no longer needed."""

_CHUNK_CHANNEL_USES = 2**16  # About 20 ms of 64-QAM demapping between checks for cancellation.
_SCRAMBLING = int.from_bytes(shake_128().digest(2**HEADER_BITS // 8))
"""Pseudo-random bits. Unscrambled padding would put whole blocks on a QAM's least reliable point."""


def check_payload_bits(name: str, bit_count: int, minimum: int = 0) -> None:
    """Raise `InputError`, naming the parameter `name`, unless the coded uplink carries `bit_count` bits."""
    if not minimum <= bit_count <= MAX_PAYLOAD_BITS:
        raise InputError(
            f"{name}: the coded uplink carries {minimum} to {MAX_PAYLOAD_BITS:,} bits a report, "
            f"not {bit_count:,}"
        )


class BitTransmission:
    """A bit payload on the coded uplink: a size header unless `block_bits` is given, then the body."""

    def __init__(self, payload: BitPayload, uplink: UplinkConfig, block_bits: int | None) -> None:
        if block_bits is None:
            check_payload_bits("num_bits", payload.num_bits)
        else:
            check_payload_bits("block_bits", block_bits, 1)
        body_bits = block_bits or payload.num_bits
        self._payload, self._uplink = payload, uplink
        self._allocation = allocation = allocate_report(body_bits, uplink, block_bits is None)
        self.channel_uses = allocation.channel_uses
        if not allocation.is_within_limits:
            raise InputError(
                f"{body_bits:,} bits would take {self.channel_uses:,} channel uses and "
                f"{allocation.body.coded_bits:,} coded bits, above the limit of {MAX_CHANNEL_USES:,} or "
                f"{MAX_CODED_BITS:,}; {_get_limit_hint(uplink)}"
            )
        self.fits = payload.num_bits <= body_bits and allocation.is_encodable
        self.overhead_bits = allocation.protected_bits - payload.num_bits

    def modulate_payload(self) -> ComplexArray:
        """Return the transmitted symbols, complex64 [channel use]."""
        header, body = self._allocation.header, self._allocation.body
        if header is None:
            return _modulate_message(_scramble_block(self._payload, body.message_bits), body)
        size = BitPayload(body.message_bits.to_bytes(HEADER_BITS // 8), HEADER_BITS)
        return np.concatenate([_modulate_message(size, header), _modulate_message(self._payload, body)])

    def receive_payload(
        self, signal: ComplexArray, channel: Channel, check_cancelled: CancellationCheck
    ) -> BitPayload | None:
        """Return what the BS decodes, or None if a CRC fails or the header names an impossible size."""
        header, body = self._allocation.header, self._allocation.body
        if header is None:
            block = _receive_message(signal, 0, body, channel, check_cancelled)
            return block and _scramble_block(block, body.message_bits)
        size = _receive_message(signal, 0, header, channel, check_cancelled)
        if size is None:
            return None
        signalled = allocate_report(int.from_bytes(size.data), self._uplink, True)
        if not (signalled.is_within_limits and signalled.is_encodable):
            return None
        return _receive_message(signal, header.channel_uses, signalled.body, channel, check_cancelled)

    def trace_symbols(self, channel: Channel) -> tuple[ComplexArray, ComplexArray]:
        """Return the body's transmitted and received symbols."""
        signal, body = self.modulate_payload(), slice(-self._allocation.body.channel_uses, None)
        return signal[body], channel.transmit_symbols(signal).symbols[body]


class SymbolTransmission:
    """A symbol payload. Spare channel uses repeat the symbols, so that equal grants spend equal energy."""

    overhead_bits = None

    def __init__(self, payload: SymbolPayload, uplink: UplinkConfig, block_bits: int | None) -> None:
        unsupported = [name for name in BIT_PAYLOAD_OPTIONS if getattr(uplink, name) is not None]
        if block_bits is not None:
            unsupported.append("block_bits")
        if unsupported:
            raise InputError(f"this model sends symbols, not bits; omit {' and '.join(sorted(unsupported))}")
        if len(payload.symbols) > MAX_CHANNEL_USES:
            raise InputError(
                f"a payload has at most {MAX_CHANNEL_USES:,} symbols, not {len(payload.symbols):,}"
            )
        self._payload = payload
        self.channel_uses = uplink.channel_uses or len(payload.symbols)
        self.fits = len(payload.symbols) <= self.channel_uses

    def modulate_payload(self) -> ComplexArray:
        """Return one copy of the symbols."""
        return self._payload.symbols

    def receive_payload(
        self, signal: ComplexArray, channel: Channel, check_cancelled: CancellationCheck
    ) -> SymbolPayload:
        """Return the payload with the combiner's output in place of its symbols."""
        return SymbolPayload(channel.transmit_repeated(signal, self.channel_uses).symbols, self._payload.side)

    def trace_symbols(self, channel: Channel) -> tuple[ComplexArray, ComplexArray]:
        """Return the transmitted symbols and the combiner's output."""
        signal = self.modulate_payload()
        return signal, channel.transmit_repeated(signal, self.channel_uses).symbols


def _get_limit_hint(uplink: UplinkConfig) -> str:
    if uplink.channel_uses:
        return "lower channel_uses or the modulation order"
    return f"send fewer bits, or raise the {'code rate' if uplink.code_rate else 'SNR'}"


def _scramble_block(payload: BitPayload, block_bits: int) -> BitPayload:
    """Zero-pad `payload` to `block_bits` and scramble it. A second call undoes the scrambling."""
    padded = from_payload(payload).value << (block_bits - payload.num_bits)
    return to_payload(Bits(padded ^ (_SCRAMBLING & ((1 << block_bits) - 1)), block_bits))


def _modulate_message(payload: BitPayload, allocation: Allocation) -> ComplexArray:
    message = np.unpackbits(np.frombuffer(payload.data, np.uint8), count=payload.num_bits)
    return modulate_bits(
        allocation.code.encode_message(message, allocation.coded_bits), allocation.modulation
    )


def _receive_message(
    signal: ComplexArray,
    first_use: int,
    allocation: Allocation,
    channel: Channel,
    check_cancelled: CancellationCheck,
) -> BitPayload | None:
    """The BS does not know where `signal` ends: after a wrong header it may read noise beyond the end."""
    chunks, end = [], first_use + allocation.channel_uses
    for start in range(first_use, end, _CHUNK_CHANNEL_USES):
        check_cancelled()
        stop = min(start + _CHUNK_CHANNEL_USES, end)
        symbols = signal[start:stop]
        if len(symbols) < stop - start:
            symbols = np.pad(symbols, (0, stop - start - len(symbols)))
        reception = channel.transmit_symbols(symbols, start)
        chunks.append(demodulate_symbols(reception.symbols, allocation.modulation, reception.noise_variance))
    llrs = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
    chunks.clear()
    message = allocation.code.decode_message(llrs, allocation.message_bits)
    return None if message is None else BitPayload(np.packbits(message).tobytes(), allocation.message_bits)
