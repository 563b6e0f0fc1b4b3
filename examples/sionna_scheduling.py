"""A cell of moving UEs on Sionna's scheduler and link adaptation, with csilink's feedback in the loop.

Every scheme gets the same channels and the same uplink grant. In each slot the BS allocates subbands by
proportional fairness, precodes with what it holds, and selects each MCS from the CQI and an outer loop.

Usage: python examples/sionna_scheduling.py [--ues 8] [--slots 200] [--speed-kmh 3] [--out throughput.png]
"""

import argparse
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from sionna.phy import config
from sionna.phy.channel import cir_to_ofdm_channel, gen_single_sector_topology, subcarrier_frequencies
from sionna.phy.channel.tr38901 import AntennaArray, UMa
from sionna.sys import (
    EESM,
    InnerLoopLinkAdaptation,
    OuterLoopLinkAdaptation,
    PFSchedulerSUMIMO,
    PHYAbstraction,
)

from csilink.csi.cqi import EFFICIENCIES, SHANNON_GAP_DB, compute_efficiency
from csilink.csi.precoders import to_precoders
from csilink.csi.sinr import compute_layer_sinr
from csilink.evaluation.throughput import compute_max_throughput
from csilink.link import Link

CARRIER_HZ, SLOT_S, REPORT_PERIOD_SLOTS = 2e9, 1e-3, 5
PRB_COUNT, SUBBAND_COUNT, PRB_HZ = 52, 13, 180e3  # 10 MHz; the channel is sampled once per PRB.
DATA_SYMBOL_COUNT = 12  # Of a slot's 14.
RESOURCE_ELEMENTS_PER_PRB = 12 * DATA_SYMBOL_COUNT
COLUMNS, ROWS, RX_COUNT = 8, 2, 4
DOWNLINK_SNR_RANGE_DB, UPLINK_SNR_RANGE_DB = (-10, 10), (0, 10)  # From the cell edge to the centre.
GRANT_CHANNEL_USES = 250
PDSCH = {"mcs_table_index": 1, "mcs_category": 1}
# Each codebook has its best setting for this grant.
SCHEMES: dict[str, tuple[str, dict[str, Any]]] = {
    "Type I": ("type1", {"codebook_mode": 1}),
    "eType II": ("etype2", {"param_combination": 4}),
    "context": ("context", {}),
}


class Cell(NamedTuple):
    channels: np.ndarray  # [slot, ue, rx, PRB, port]
    downlink_snr_db: np.ndarray  # [slot, ue], at one receive antenna if one port sent with all the power


class BsKnowledge(NamedTuple):
    precoders: np.ndarray  # [ue, layer, subband, port], zero beyond the rank
    ranks: np.ndarray  # [ue]
    efficiencies: np.ndarray  # [ue, subband], bits per symbol and layer


def sample_cell(ue_count: int, slot_count: int, speed_kmh: float) -> Cell:
    """Sample TR 38.901 UMa channels. Path loss and interference are summarised in each UE's mean SNR."""
    ue_array = AntennaArray(1, RX_COUNT // 2, "dual", "VH", "omni", CARRIER_HZ)
    bs_array = AntennaArray(ROWS, COLUMNS, "dual", "cross", "38.901", CARRIER_HZ)
    frequencies, speed = subcarrier_frequencies(PRB_COUNT, PRB_HZ), speed_kmh / 3.6
    responses = []
    for _ in range(ue_count):  # One UE at a time bounds the memory of Sionna's rays.
        model = UMa(CARRIER_HZ, "low", ue_array, bs_array, "downlink")
        model.set_topology(
            *gen_single_sector_topology(1, 1, "uma", min_ut_velocity=speed, max_ut_velocity=speed)
        )
        response = cir_to_ofdm_channel(frequencies, *model(slot_count, 1 / SLOT_S), normalize=True)
        # Sionna's row index varies fastest along the ports, and csilink's column index does.
        response = response.reshape(RX_COUNT, 2, COLUMNS, ROWS, slot_count, PRB_COUNT)
        responses.append(response.permute(4, 0, 5, 1, 3, 2).flatten(3))
    channels = torch.stack(responses, 1).cpu().numpy()
    fading_db = 10 * np.log10((np.abs(channels) ** 2).mean((2, 3, 4)))
    return Cell(channels, np.linspace(*DOWNLINK_SNR_RANGE_DB, ue_count) + fading_db)


def feed_back_csi(cell: Cell, model: str, options: dict[str, Any]) -> tuple[list[BsKnowledge], float]:
    """Return what the BS holds in each slot, and the mean payload. A report is used one period later."""
    knowledge, payload_bits = [], []
    with Link.local(model) as link:  # Or Link.remote(model, ue=..., channel=..., bs=...).
        session = link.session(
            rank="auto",
            report_cqi="subband",
            layout=(COLUMNS, ROWS, 2),
            subbands=SUBBAND_COUNT,
            snr_db=np.linspace(*UPLINK_SNR_RANGE_DB, cell.channels.shape[1]),
            channel_uses=GRANT_CHANNEL_USES,
            delay_slots=1,
            seed=0,
            **options,
        )
        for slot in range(0, len(cell.channels), REPORT_PERIOD_SLOTS):
            feedback = session.report(cell.channels[slot], downlink_snr_db=cell.downlink_snr_db[slot])
            efficiencies = np.r_[0, EFFICIENCIES][feedback.cqi]
            knowledge += [BsKnowledge(feedback.csi, feedback.rank, efficiencies)] * REPORT_PERIOD_SLOTS
            payload_bits.append(feedback.payload_bits)
    return knowledge[: len(cell.channels)], float(np.mean(payload_bits))


def compute_ideal_csi(cell: Cell) -> Iterator[BsKnowledge]:
    """Yield each slot's true eigenvectors at the best rank, with unquantised efficiencies and no delay."""
    for channels, snr_db in zip(*cell, strict=True):
        eigenvectors, ue_count = to_precoders(channels, "frequency", RX_COUNT, SUBBAND_COUNT), len(channels)
        candidates = np.tri(RX_COUNT)[:, None, :, None, None] * eigenvectors  # [rank - 1, ue, layer, ...]
        sinr = np.array([compute_layer_sinr(channels, precoders, snr_db) for precoders in candidates])
        throughputs = compute_max_throughput(
            np.concatenate(sinr), np.arange(1, RX_COUNT + 1).repeat(ue_count)
        )
        best = throughputs.reshape(RX_COUNT, ue_count).argmax(0), np.arange(ue_count)
        ranks = best[0] + 1
        by_prb = compute_efficiency(sinr[best]).sum(1) / ranks[:, None]
        yield BsKnowledge(candidates[best], ranks, by_prb.reshape(ue_count, SUBBAND_COUNT, -1).mean(2))


def simulate_downlink(
    cell: Cell, knowledge: Iterable[BsKnowledge], is_ideal: bool
) -> tuple[np.ndarray, float]:
    """Return each UE's throughput in Mbit/s, and the fraction of transport blocks in error.

    If `is_ideal`, the MCS follows the true SINR. The first quarter of the slots is a warm-up for the
    scheduler's averages and the outer loop, and is not counted.
    """
    config.seed = 1  # Every scheme gets the same random numbers for its block errors.
    ue_count, prbs_per_subband = cell.channels.shape[1], PRB_COUNT // SUBBAND_COUNT
    phy_abstraction, eesm = PHYAbstraction(), EESM()
    scheduler = PFSchedulerSUMIMO(ue_count, SUBBAND_COUNT, num_ofdm_sym=1, beta=0.95)
    inner_loop = InnerLoopLinkAdaptation(phy_abstraction, bler_target=0.1)
    outer_loop = OuterLoopLinkAdaptation(phy_abstraction, ue_count, bler_target=0.1)
    decoded_bits, harq, history = torch.zeros(ue_count), None, []
    slots = zip(*cell, knowledge, strict=True)
    for channels, snr_db, held in islice(
        slots, REPORT_PERIOD_SLOTS, None
    ):  # From the first report's arrival.
        ranks, efficiencies = torch.tensor(held.ranks), torch.tensor(held.efficiencies).T
        rates = decoded_bits / (PRB_COUNT * RESOURCE_ELEMENTS_PER_PRB)
        is_scheduled = scheduler(rates, (ranks * efficiencies)[None])[0, :, :, 0]  # [subband, ue]
        subband_counts = is_scheduled.sum(0)
        resource_elements = ranks * subband_counts * prbs_per_subband * RESOURCE_ELEMENTS_PER_PRB

        # The true SINR [PRB, ue, layer], which Sionna expects to be zero on unused resources.
        sinr = torch.tensor(compute_layer_sinr(channels, held.precoders, snr_db)).permute(2, 0, 1)
        sinr *= torch.arange(sinr.shape[2]) < ranks[:, None]
        sinr *= is_scheduled.repeat_interleave(prbs_per_subband, 0)[..., None]
        if is_ideal:
            mcs = inner_loop(sinr=sinr.expand(DATA_SYMBOL_COUNT, -1, -1, -1), **PDSCH)
        else:
            mean_efficiency = (efficiencies * is_scheduled).sum(0) / subband_counts.clamp(min=1)
            reported_sinr = 10 ** (SHANNON_GAP_DB / 10) * (2**mean_efficiency - 1)
            mcs = outer_loop(resource_elements, harq_feedback=harq, sinr_eff=reported_sinr, **PDSCH)
        decoded_bits, harq, *_ = phy_abstraction(
            mcs, sinr_eff=eesm(sinr[None], mcs), num_allocated_re=resource_elements, **PDSCH
        )
        history.append([decoded_bits.numpy(), harq.numpy()])
    bits, acknowledgements = np.swapaxes(history[len(history) // 4 :], 0, 1)
    return bits.mean(0) / SLOT_S / 1e6, 1 - float(acknowledgements[acknowledgements >= 0].mean())


def plot_throughput(throughputs: dict[str, np.ndarray], title: str, path: str) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    total_axes, ue_axes = figure.subplots(1, 2)
    for (name, values), marker in zip(throughputs.items(), "osD^", strict=True):
        total_axes.bar_label(total_axes.bar(name, values.sum()), fmt="%.1f")
        ue_axes.plot(np.linspace(*DOWNLINK_SNR_RANGE_DB, len(values)), values, marker=marker, label=name)
    total_axes.set(ylabel="cell throughput (Mbit/s)", ymargin=0.1)
    total_axes.autoscale_view()
    ue_axes.set(xlabel="the UE's mean downlink SNR (dB)", ylabel="UE throughput (Mbit/s)", ylim=(0, None))
    ue_axes.grid(alpha=0.3)
    ue_axes.legend()
    figure.suptitle(title)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ues", type=int, default=8)
    parser.add_argument("--slots", type=int, default=200, help="of 1 ms each")
    parser.add_argument("--speed-kmh", type=float, default=3)
    parser.add_argument("--seed", type=int, default=0, help="of the channels")
    parser.add_argument("--out", default="throughput.png")
    arguments = parser.parse_args()
    if arguments.ues < 1 or arguments.slots <= REPORT_PERIOD_SLOTS:
        parser.error(f"--ues must be at least 1, and --slots more than {REPORT_PERIOD_SLOTS}")

    config.device, config.seed = "cpu", arguments.seed
    cell = sample_cell(arguments.ues, arguments.slots, arguments.speed_kmh)
    throughputs = {}
    for name in *SCHEMES, "ideal CSI":
        knowledge, bits = (
            feed_back_csi(cell, *SCHEMES[name]) if name in SCHEMES else (compute_ideal_csi(cell), 0)
        )
        throughputs[name], bler = simulate_downlink(cell, knowledge, is_ideal=name not in SCHEMES)
        payload = f", {bits:.0f} bits per report" if bits else ""
        print(f"{name}: {throughputs[name].sum():.1f} Mbit/s, BLER {bler:.2f}{payload}")
    title = (
        f"{arguments.ues} UEs at {arguments.speed_kmh:g} km/h, {GRANT_CHANNEL_USES} channel uses per report"
    )
    plot_throughput(throughputs, title, arguments.out)


if __name__ == "__main__":
    main()
