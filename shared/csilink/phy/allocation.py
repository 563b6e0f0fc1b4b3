"""The channel uses and modulation of a report's body, and of the header that signals the body's size.

As with Part 1 of an NR CSI report, the BS derives the header's allocation from the `UplinkConfig` alone, and
the body's from that and the decoded size. A payload that is sized to its grant has no header.
"""

import math
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple, Protocol

from csilink.phy import small_block
from csilink.phy.arrays import BitArray, LlrArray
from csilink.phy.config import MAX_CHANNEL_USES, Modulation, UplinkConfig
from csilink.phy.effective_snr import EffectiveSnrs, compute_effective_snrs
from csilink.phy.link_adaptation import find_min_polar_uses, find_min_small_block_uses
from csilink.phy.modulation import BITS_PER_SYMBOL
from csilink.phy.polar import segmentation

HEADER_BITS = 16
MAX_PAYLOAD_BITS = 2**HEADER_BITS - 1
MAX_CODED_BITS = 2 * MAX_CHANNEL_USES
"""Bounds the LLRs of one report to 64 MiB."""

MAX_EFFICIENCY: dict[Modulation, float] = {"qpsk": 1.75, "16qam": 3.7, "64qam": math.inf}
"""Bits per channel use, CRC included, about where the automatic rate switches to the next modulation."""


class ChannelCode(Protocol):
    """The functions that the modules `polar.segmentation` and `small_block` both define."""

    def encode_message(self, message: BitArray, coded_bits: int) -> BitArray: ...
    def decode_message(self, llrs: LlrArray, message_bits: int) -> BitArray | None: ...
    def count_protected_bits(self, message_bits: int, coded_bits: int) -> int: ...
    def can_encode(self, message_bits: int, coded_bits: int) -> bool: ...


class Allocation(NamedTuple):
    """How one message, a header or a body, is transmitted."""

    message_bits: int
    code: ChannelCode
    channel_uses: int
    modulation: Modulation

    @property
    def coded_bits(self) -> int:
        return self.channel_uses * BITS_PER_SYMBOL[self.modulation]

    @property
    def is_encodable(self) -> bool:
        return self.code.can_encode(self.message_bits, self.coded_bits)

    @property
    def protected_bits(self) -> int:
        """Message, filler and CRC bits."""
        return self.code.count_protected_bits(self.message_bits, self.coded_bits)


class ReportAllocation:
    """A report's messages and their totals. `header` is None if the BS knows the body's size."""

    def __init__(self, header: Allocation | None, body: Allocation) -> None:
        self.header, self.body = header, body
        parts = [header, body] if header else [body]
        self.channel_uses = sum(part.channel_uses for part in parts)
        self.protected_bits = sum(part.protected_bits for part in parts)
        self.is_encodable = all(part.is_encodable for part in parts)
        self.is_within_limits = self.channel_uses <= MAX_CHANNEL_USES and body.coded_bits <= MAX_CODED_BITS


@lru_cache(maxsize=4096)
def allocate_report(message_bits: int, uplink: UplinkConfig, has_header: bool) -> ReportAllocation:
    """Return the allocation of a body of `message_bits`, on an `uplink` that has an `snr_db`."""
    grant = uplink.channel_uses
    snrs = compute_effective_snrs(uplink, has_grant=grant is not None)
    header = _allocate_header(uplink, snrs) if has_header else None
    code = _select_code(message_bits) if grant or not header else segmentation
    if uplink.code_rate is not None:
        body = _allocate_for_rate(message_bits, code, uplink.code_rate, uplink.modulation)
    elif grant is not None:
        body = _allocate_for_grant(message_bits, code, grant - (header.channel_uses if header else 0), snrs)
    else:
        body = _allocate_for_snr(message_bits, code, snrs)
    return ReportAllocation(header, body)


@lru_cache(maxsize=16384)
def compute_grant_capacity(channel_uses: int, snrs: EffectiveSnrs) -> int:
    """Return the size of a body that `channel_uses` carry reliably, whereas one more bit would not fit."""
    max_bits = min(channel_uses * max(BITS_PER_SYMBOL.values()), MAX_PAYLOAD_BITS)

    def count_uses(message_bits: int) -> int:
        if message_bits > max_bits:
            return channel_uses + 1
        return _allocate_for_snr(message_bits, _select_code(message_bits), snrs).channel_uses

    # The cost is not strictly monotonic in the size. Bisecting one fixed range keeps the result monotonic in
    # `channel_uses` nonetheless.
    return bisect_right(range(1, MAX_PAYLOAD_BITS + 1), channel_uses, key=count_uses)


def _select_code(message_bits: int) -> ChannelCode:
    return small_block if 1 <= message_bits <= small_block.MAX_MESSAGE_BITS else segmentation


def _create_allocation(message_bits: int, code: ChannelCode, uses: int, modulation: Modulation) -> Allocation:
    is_qpsk_only = code is small_block and message_bits <= small_block.MAX_QPSK_ONLY_BITS
    return Allocation(message_bits, code, uses, "qpsk" if is_qpsk_only else modulation)


def _allocate_for_modulation(
    message_bits: int, code: ChannelCode, modulation: Modulation, snr_db: float
) -> Allocation:
    """Return the shortest reliable allocation."""
    allocation = _create_allocation(message_bits, code, 0, modulation)
    find_min_uses = find_min_small_block_uses if code is small_block else find_min_polar_uses
    return allocation._replace(channel_uses=find_min_uses(message_bits, allocation.modulation, snr_db))


def _allocate_for_snr(message_bits: int, code: ChannelCode, snrs: EffectiveSnrs) -> Allocation:
    candidates = (_allocate_for_modulation(message_bits, code, *snr) for snr in snrs)
    return min(candidates, key=lambda allocation: allocation.channel_uses)


def _allocate_for_rate(
    message_bits: int, code: ChannelCode, code_rate: float, modulation: Modulation | None
) -> Allocation:
    allocation = _create_allocation(message_bits, code, 1, modulation or "qpsk")
    while True:
        # More channel uses can mean more blocks, and so more CRC bits.
        uses = math.ceil(allocation.protected_bits / code_rate / BITS_PER_SYMBOL[allocation.modulation])
        if uses <= allocation.channel_uses and allocation.is_encodable:
            return allocation
        allocation = allocation._replace(channel_uses=max(uses, allocation.channel_uses + 1))


def _allocate_for_grant(message_bits: int, code: ChannelCode, uses: int, snrs: EffectiveSnrs) -> Allocation:
    """Select the lowest modulation order that is reliable, or failing that the one that suits the rate."""
    candidates = [_create_allocation(message_bits, code, uses, modulation) for modulation, _ in snrs]
    for allocation, snr in zip(candidates, snrs, strict=True):
        if _allocate_for_modulation(message_bits, code, *snr).channel_uses <= uses:
            return allocation
    for allocation in candidates:
        if (
            allocation.protected_bits <= MAX_EFFICIENCY[allocation.modulation] * uses
            and allocation.is_encodable
        ):
            return allocation
    return candidates[-1]


def _allocate_header(uplink: UplinkConfig, snrs: EffectiveSnrs) -> Allocation:
    if uplink.code_rate is not None:
        # So short a block needs twice the energy per bit to fail less often than the body does.
        return _allocate_for_rate(HEADER_BITS, segmentation, uplink.code_rate / 2, uplink.modulation)
    header = _allocate_for_snr(HEADER_BITS, segmentation, snrs)
    if uplink.channel_uses is None:
        return header
    # A large grant also strengthens the header, or the header's 0.1% would be a floor on the loss rate.
    uses = min(max(uplink.channel_uses // 10, header.channel_uses), 2 * header.channel_uses)
    return header._replace(channel_uses=min(uses, uplink.channel_uses // 2))
