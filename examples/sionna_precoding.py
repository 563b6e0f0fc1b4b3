"""Multi-user precoding in Sionna with the CSI that was fed back, and the sum rate that it reaches.

Usage: python examples/sionna_precoding.py
"""

import torch
from sionna.phy import config
from sionna.phy.channel import cir_to_ofdm_channel, gen_single_sector_topology, subcarrier_frequencies
from sionna.phy.channel.tr38901 import PanelArray, UMa
from sionna.phy.mimo import rzf_precoding_matrix

from csilink.link import Link

DROP_COUNT, USER_COUNT, SUBCARRIER_COUNT, SPACING_HZ, CARRIER_HZ = 4, 4, 52, 360e3, 3.5e9
DOWNLINK_SNR_DB, UPLINK_SNR_DB = 15, 5
PAYLOAD_SIZES = 64, 256, 1024
NOISE_POWER = 10 ** (-DOWNLINK_SNR_DB / 10)


def sample_channels() -> torch.Tensor:
    """Return channels [drop, user, subcarrier, antenna] of TR 38.901 UMa, with entries of unit mean power."""

    def create_array(rows: int, columns: int, pattern: str) -> PanelArray:
        return PanelArray(rows, columns, "single", "V", pattern, CARRIER_HZ)

    model = UMa(CARRIER_HZ, "low", create_array(1, 1, "omni"), create_array(4, 8, "38.901"), "downlink")
    model.set_topology(*gen_single_sector_topology(DROP_COUNT, USER_COUNT, "uma"))
    frequencies = subcarrier_frequencies(SUBCARRIER_COUNT, SPACING_HZ)
    h = cir_to_ofdm_channel(frequencies, *model(1, SPACING_HZ), normalize=True)
    # Sionna's axes are [drop, user, user's antenna, BS, BS's antenna, time, subcarrier].
    return h[:, :, 0, 0, :, 0].mT.cpu()


def compute_sum_rate(h: torch.Tensor, h_hat: torch.Tensor) -> float:
    """Return the sum rate in bit/s/Hz when the BS precodes for `h_hat` and the signal goes through `h`."""
    precoder = (
        rzf_precoding_matrix(h_hat.transpose(1, 2), alpha=USER_COUNT * NOISE_POWER).cpu() / USER_COUNT**0.5
    )
    power = (h.transpose(1, 2) @ precoder).abs() ** 2  # [drop, subcarrier, user, stream]
    signal = power.diagonal(dim1=-2, dim2=-1)
    return float(torch.log2(1 + signal / (power.sum(-1) - signal + NOISE_POWER)).sum(-1).mean())


def main() -> None:
    config.seed = 0
    h = sample_channels()
    with Link.local("context") as link:  # Or Link.remote("context", ue=..., channel=..., bs=...).
        for bits in PAYLOAD_SIZES:
            result = link.run(h.flatten(0, 1).numpy(), max_bits=bits, snr_db=UPLINK_SNR_DB)
            rate = compute_sum_rate(h, torch.from_numpy(result.csi).view(h.shape))
            print(f"{bits} bits per user, NMSE {result.summary()['nmse_db']:.1f} dB: {rate:.2f} bit/s/Hz")
    print(f"perfect CSI: {compute_sum_rate(h, h):.2f} bit/s/Hz")


if __name__ == "__main__":
    main()
