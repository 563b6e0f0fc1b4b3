"""`csilink demo`"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

from csilink.cli.run import BsOption, ChannelOption, UeOption, collect_addresses
from csilink.cli.terminal import print_notice, print_table

if TYPE_CHECKING:
    from csilink.link import Link

type Connect = Callable[[str], Link]

TCLNET, SEMCSINET, CONTEXT = "tclnet-uma-cr16", "semcsinet-sf-cr16", "context"
C_VALUES = 0.0, 0.2, 0.4, 0.6, 0.8, 1.0
SNRS_DB = -10, -5, 0, 10
CHANNEL_USES = 104, 416, 1664
QUANTISER_BITS = 5
UE_SNRS_DB, UE_GRANT, BS_ANTENNAS = (-15, -5, 0, 5, 10), 104, 4
REPORT_COUNT, COMPARED_REPORT_COUNT = 24, 16


def run_demo(ue: UeOption = None, channel: ChannelOption = None, bs: BsOption = None) -> None:
    """Send bundled CSI through the three services. Without addresses, it starts and stops its own."""
    from csilink.execution.local_services import start_local_services
    from csilink.link import Link

    with ExitStack() as stack:
        keywords: dict[str, Any] = collect_addresses(ue, channel, bs)
        if not keywords:
            print_notice("Starting the UE, channel and BS services. The first start compiles their kernels.")
            services = stack.enter_context(start_local_services(models=[TCLNET, SEMCSINET, CONTEXT]))
            print_notice(
                "  ".join(f"{name} {address}" for name, address in services.addresses.items()) + "\n"
            )
            keywords = services.keywords
        connect = partial(Link.remote, **keywords)
        _print_latency_against_c(connect)
        _print_schemes_against_snr(connect)
        _print_session_slot(connect)


def _print_latency_against_c(connect: Connect) -> None:
    from csilink.datasets.bundled import read_sample

    sample = read_sample("uma")
    rows = []
    with connect(TCLNET) as link:
        for c in C_VALUES:
            result = link.run(sample.csi[:REPORT_COUNT], domain=sample.domain, c=c)
            summary = result.summary()
            times = (
                result.compute_median_ms(stage)
                for stage in ("lm_decode", "fm_decode", "lossless_decode", "lossy_decode", "total")
            )
            rows.append(
                [
                    f"{c:.1f}",
                    f"{summary['payload_bits']:.1f}",
                    f"{summary['nmse_db']:.2f}",
                    *map(_format_ms, times),
                ]
            )
    print_table(
        f"{TCLNET} on {REPORT_COUNT} TR 38.901 UMa channels, over a perfect uplink",
        [
            "c",
            "bits",
            "NMSE\n(dB)",
            "LM\n(ms)",
            "FM\n(ms)",
            "lossless\ndecode (ms)",
            "lossy\ndecode (ms)",
            "whole\nreport (ms)",
        ],
        rows,
        "c is the fraction of symbols that the FM codes in place of the serial LM. Bits are means and "
        "include gain, alignment and framing; times are medians, one report a call.",
    )


def _print_schemes_against_snr(connect: Connect) -> None:
    from csilink.datasets.bundled import read_sample
    from csilink.experiments.equal_uses import run_with_total_grant

    csi = read_sample("san-francisco").csi[:COMPARED_REPORT_COUNT]
    rows = []
    with (
        connect(SEMCSINET) as semcsinet,
        connect(TCLNET) as tclnet,
        connect(CONTEXT) as context,
    ):
        schemes = (semcsinet, None), (tclnet, QUANTISER_BITS), (context, None)
        for channel_uses, snr_db in product(CHANNEL_USES, SNRS_DB):
            free = semcsinet.run(
                csi, seed=0, snr_db=snr_db, channel_uses=channel_uses, batch_size=len(csi)
            ).summary()
            charged = (
                run_with_total_grant(link, csi, snr_db, channel_uses, quantiser_bits=bits, seed=0).summary()
                for link, bits in schemes
            )
            rows.append([str(channel_uses), str(snr_db), *map(_format_nmse, (free, *charged))])
    print_table(
        f"NMSE (dB) on {len(csi)} ray-traced San Francisco channels, at equal channel uses",
        ["channel\nuses", "SNR\n(dB)", "SemCSINet,\nfree side bits", "SemCSINet", "TCLNet", "context"],
        rows,
        f"SemCSINet's {free['side_bits']:.0f} side bits are first free, as in its paper, and then take "
        f"their part of the channel uses. TCLNet (c = 0, {QUANTISER_BITS}-bit latents) and the context "
        "codec use the polar code. A lost report counts as 0 dB; * marks that some were lost.",
    )


def _print_session_slot(connect: Connect) -> None:
    from csilink.csi.precoders import to_precoders
    from csilink.csi.quality import sgcs
    from csilink.datasets.bundled import read_sample

    csi = read_sample("san-francisco").csi[[0] * len(UE_SNRS_DB)]
    with connect(CONTEXT) as link:
        session = link.session(
            rank=1, report_cqi="wideband", channel_uses=UE_GRANT, uplink="tdl-c", bs_antennas=BS_ANTENNAS
        )
        feedback = session.report(csi, snr_db=UE_SNRS_DB, downlink_snr_db=[snr - 5 for snr in UE_SNRS_DB])
    similarity = sgcs(to_precoders(csi, "frequency", *feedback.csi.shape[1:3]), feedback.csi, "precoder")
    columns = UE_SNRS_DB, feedback.outcomes, feedback.payload_bits, feedback.cqi, similarity.round(3)
    print_table(
        f"One slot of a session: {len(csi)} UEs with the same channel report a precoder and a CQI",
        ["uplink\nSNR (dB)", "outcome", "bits", "CQI", "SGCS"],
        [list(map(str, row)) for row in zip(*columns, strict=True)],
        f"Each UE sizes its payload to {UE_GRANT} channel uses of a TDL-C uplink with {BS_ANTENNAS} BS "
        "antennas. Its downlink SNR is 5 dB below its uplink SNR. The slot takes one call to each service.",
    )


def _format_nmse(summary: dict[str, Any]) -> str:
    if summary["report_loss_rate"] == 1:
        return "lost"
    return f"{'*' if summary['report_loss_rate'] else ''}{summary['nmse_db']:.1f}"


def _format_ms(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"
