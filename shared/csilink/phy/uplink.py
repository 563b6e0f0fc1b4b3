"""The uplink's public interface: sending a payload, and sizing payloads and grants."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from csilink.csi.arrays import ComplexArray
from csilink.csi.errors import InputError
from csilink.csi.payload import BitPayload, Payload, SymbolPayload
from csilink.phy.allocation import allocate_report, compute_grant_capacity
from csilink.phy.channel import Channel, is_erased
from csilink.phy.config import MAX_CHANNEL_USES, Modulation, UplinkConfig
from csilink.phy.effective_snr import compute_effective_snrs
from csilink.phy.transceiver import BitTransmission, CancellationCheck, SymbolTransmission, check_payload_bits

__all__ = [
    "Delivery",
    "Modulation",
    "UplinkConfig",
    "carry",
    "check_workload",
    "compute_max_payload_bits",
    "compute_min_channel_uses",
    "on_air",
    "uses_needed",
    "warm_up_uplink",
]

MAX_REQUEST_CHANNEL_USES = 2**28
"""The total of one request to the channel service: 32 reports of the maximum size."""


@dataclass(frozen=True)
class Delivery:
    """The result of sending one report.

    Attributes:
        payload: What reaches the BS; None if the report was lost. Delivered bits can still be wrong.
        loss: The reason for a loss.
        overhead_bits: The size header, the CRCs, the filler and the padding; None if nothing was coded.
        channel_uses: Without those that side bits would need. A lost report still counts its channel uses.
    """

    payload: Payload | None
    loss: Literal["crc-failed", "does-not-fit", "erased"] | None = None
    overhead_bits: int | None = None
    channel_uses: int | None = None


def carry(
    payload: Payload,
    uplink: UplinkConfig,
    report_index: int,
    *,
    block_bits: int | None = None,
    check_cancelled: CancellationCheck = lambda: None,
) -> Delivery:
    """Send one report over the uplink.

    Args:
        payload: Bits or symbols.
        uplink: The channel and the rate.
        report_index: In [0, 2**64). With `uplink.seed`, it alone determines noise, fading and erasure.
        block_bits: A size that both ends derive from their configs, such as `compute_max_payload_bits`. The
            payload is zero-padded to it and sent without a size header, and the BS receives the padded block.
            A perfect uplink ignores it.
        check_cancelled: Called regularly during a long report; it may raise to abort.

    Raises:
        InputError: The report exceeds a limit, or its payload type does not support an option.
    """
    _check_report_index(report_index)
    if uplink.snr_db is None:
        uses = len(payload.symbols) if isinstance(payload, SymbolPayload) else None
        if is_erased(uplink, report_index):
            return Delivery(None, "erased", channel_uses=uses)
        return Delivery(payload, channel_uses=uses)
    transmission = _create_transmission(payload, uplink, block_bits)
    if not transmission.fits:
        return Delivery(None, "does-not-fit", channel_uses=transmission.channel_uses)
    costs = transmission.overhead_bits, transmission.channel_uses
    if is_erased(uplink, report_index):
        return Delivery(None, "erased", *costs)
    check_cancelled()
    channel = Channel(uplink, uplink.snr_db, report_index)
    received = transmission.receive_payload(transmission.modulate_payload(), channel, check_cancelled)
    return Delivery(received, "crc-failed" if received is None else None, *costs)


def on_air(
    payload: Payload, uplink: UplinkConfig, report_index: int, *, block_bits: int | None = None
) -> tuple[ComplexArray, ComplexArray]:
    """Return the symbols that `carry` sends for the same arguments, and the BS's equalised symbols.

    Both are complex64 [channel use], without the size header, and empty if the report does not fit. Repeated
    symbols appear once, with their copies combined. `loss_rate` has no effect here.
    """
    _check_report_index(report_index)
    if uplink.snr_db is None:
        raise InputError("a perfect uplink has no noisy symbols; give snr_db")
    transmission = _create_transmission(payload, uplink, block_bits)
    if not transmission.fits:
        return np.empty(0, np.complex64), np.empty(0, np.complex64)
    return transmission.trace_symbols(Channel(uplink, uplink.snr_db, report_index))


def uses_needed(num_bits: int, snr_db: float, *, size_known: bool = False) -> int:
    """Return the channel uses that the automatic rate takes for `num_bits` on AWGN, all overhead included.

    With `size_known`, the BS knows `num_bits` in advance, so there is no size header.
    """
    check_payload_bits("num_bits", num_bits)
    allocation = allocate_report(num_bits, UplinkConfig(snr_db=snr_db), not size_known)
    return 0 if size_known and not num_bits else allocation.channel_uses


def compute_max_payload_bits(uplink: UplinkConfig) -> int | None:
    """Return the bits that the grant carries with no size header and a loss rate of at most 1%.

    The result is 0 if the grant can carry nothing, and None if `uplink` has no grant.
    """
    if uplink.channel_uses is None:
        return None
    return compute_grant_capacity(uplink.channel_uses, compute_effective_snrs(uplink, has_grant=True))


def compute_min_channel_uses(bit_count: int, uplink: UplinkConfig) -> int:
    """Return the smallest grant for which `compute_max_payload_bits` is at least `bit_count`.

    Args:
        bit_count: The payload's size.
        uplink: It needs an `snr_db`. Its `channel_uses` and `code_rate` are ignored.

    Raises:
        InputError: No grant within the limit carries `bit_count` bits.
    """
    check_payload_bits("bit_count", bit_count)
    if uplink.snr_db is None:
        raise InputError("a perfect uplink has no grant; give snr_db")
    snrs, grants = compute_effective_snrs(uplink, has_grant=True), range(MAX_CHANNEL_USES + 1)
    grant = bisect_left(grants, bit_count, key=lambda uses: compute_grant_capacity(uses, snrs))
    if grant not in grants:
        raise InputError(
            f"no grant of up to {MAX_CHANNEL_USES:,} channel uses carries {bit_count:,} bits; raise the SNR"
        )
    return grant


def check_workload(reports: Iterable[tuple[Payload, UplinkConfig, int | None]]) -> None:
    """Raise `InputError` if one request's `reports` would take more than 2**28 channel uses in total.

    Args:
        reports: The `payload`, `uplink` and `block_bits` of each call to `carry`.
    """
    total = 0
    for payload, uplink, block_bits in reports:
        if uplink.snr_db is not None:
            total += _create_transmission(payload, uplink, block_bits).channel_uses
        if total > MAX_REQUEST_CHANNEL_USES:
            raise InputError(
                f"the reports of one request may take at most {MAX_REQUEST_CHANNEL_USES:,} channel uses in "
                "total; send fewer reports per request"
            )


@cache
def warm_up_uplink() -> None:
    """Compile and run every kernel once, so that no report's latency includes compilation."""
    carry(BitPayload(bytes(8), 64), UplinkConfig(snr_db=30), 0)


def _check_report_index(report_index: int) -> None:
    if not 0 <= report_index < 2**64:
        raise InputError(f"report_index must be in [0, 2**64) (got {report_index})")


def _create_transmission(
    payload: Payload, uplink: UplinkConfig, block_bits: int | None
) -> BitTransmission | SymbolTransmission:
    if isinstance(payload, SymbolPayload):
        return SymbolTransmission(payload, uplink, block_bits)
    return BitTransmission(payload, uplink, block_bits)
