"""Many UEs report at once from one asyncio program.

Usage: python examples/asyncio_client.py UE CHANNEL BS, each as host:port
"""

import asyncio
import sys

from csilink.codecs import ReportConfig
from csilink.csi.quality import error_ratios, nmse_db
from csilink.datasets.bundled import read_sample
from csilink.link.asynchronous import AsyncLink
from csilink.phy.uplink import UplinkConfig

UE_COUNT = 16


async def main(ue: str, channel: str, bs: str) -> None:
    sample = read_sample("uma")
    config = ReportConfig(shape=sample.csi.shape[1:], domain=sample.domain)

    async def send_report(ue_index: int) -> str:
        csi, snr_db = sample.csi[ue_index : ue_index + 1], ue_index - 5
        responses = await link.feed_back(csi, config, UplinkConfig(snr_db=snr_db), first_index=ue_index)
        return (
            f"UE {ue_index} at {snr_db} dB: {responses.outcomes[0]} "
            f"in {responses.carried.costs[0].channel_uses} channel uses, "
            f"NMSE {nmse_db(error_ratios(csi, responses.csi)):.2f} dB, "
            f"one of {responses.decoded.decoded_together} decoded together"
        )

    async with AsyncLink.connect("tclnet-uma-cr16", ue=ue, channel=channel, bs=bs) as link:
        print(*await asyncio.gather(*map(send_report, range(UE_COUNT))), sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
