"""Random payloads, and error counts over the uplink."""

import numpy as np

from csilink.csi.payload import BitPayload, SymbolPayload
from csilink.entropy.bits import Bits, to_payload
from csilink.phy.uplink import UplinkConfig, carry


def draw_payload(num_bits: int, seed: int = 0) -> BitPayload:
    data = np.random.default_rng(seed).bytes(num_bits // 8 + 1)
    return to_payload(Bits(int.from_bytes(data) % 2**num_bits, num_bits))


def draw_symbols(count: int) -> SymbolPayload:
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, count)
    return SymbolPayload(np.exp(1j * phases).astype(np.complex64), draw_payload(9))


def count_errors(
    num_bits: int, uplink: UplinkConfig, report_count: int, *, size_known: bool = False
) -> tuple[int, int]:
    """Return the number of lost reports, and the number that were delivered with errors."""
    payloads = [draw_payload(num_bits, seed) for seed in range(32)]
    lost = missed = 0
    for index in range(report_count):
        sent = payloads[index % len(payloads)]
        received = carry(sent, uplink, index, block_bits=num_bits if size_known else None).payload
        lost += received is None
        missed += received is not None and received != sent
    return lost, missed
