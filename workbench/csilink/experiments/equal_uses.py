"""Comparing schemes at equal channel uses and energy."""

from typing import Any

import numpy as np

from csilink.csi.arrays import ComplexArray, find_nonzero_reports
from csilink.link import Link, LinkResult
from csilink.phy.uplink import UplinkConfig, compute_min_channel_uses


def compute_remaining_channel_uses(channel_uses: int, side_channel_uses: int) -> int:
    """Return the grant that is left after the side bits: at least 1, the smallest valid one."""
    return max(1, channel_uses - side_channel_uses)


def run_with_total_grant(
    link: Link, csi: ComplexArray, snr_db: float, channel_uses: int, seed: int = 0, **settings: Any
) -> LinkResult:
    """Run `link` on an AWGN uplink, with `channel_uses` for everything that a report sends.

    Side bits first take the channel uses that they would need on the coded uplink, and are then assumed to
    arrive. A report that does not fit the remainder is lost.
    """
    side_bits = link.run(csi[find_nonzero_reports(csi)][:1], seed=seed, **settings).costs["side_bits"][0]
    if not np.isnan(side_bits):
        side_channel_uses = compute_min_channel_uses(int(side_bits), UplinkConfig(snr_db=snr_db))
        channel_uses = compute_remaining_channel_uses(channel_uses, side_channel_uses)
    settings |= {"batch_size": len(csi), "refuse_small_grant": False}
    return link.run(csi, snr_db=snr_db, channel_uses=channel_uses, seed=seed, **settings)
