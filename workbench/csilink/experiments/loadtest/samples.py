"""What one report, or one slot of a session, measured."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from csilink.csi.outcomes import LOST
from csilink.rpc.serialisation import get_outcome_name
from csilink.v1.bs_pb2 import DecodeResponse
from csilink.v1.ue_pb2 import EncodeResponse

type Status = Literal["answered", "refused", "timed_out", "unavailable"]

BREAKDOWN_STAGES = (
    "client_lag",
    "ue_queue",
    "encode",
    "channel_queue",
    "uplink",
    "bs_queue",
    "lossless_decode",
    "lossy_decode",
    "handler_overhead",
    "transport",
)
"""Disjoint parts of the total latency, which add up to it."""
COMPUTE_STAGES = "encode", "uplink", "lossless_decode", "lossy_decode", "handler_overhead"
"""Those that have a CPU time."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One report, or one slot.

    Attributes:
        index: Its position in the schedule.
        seconds: Wall-clock time by stage, and the "total" since it was due.
        cpu_seconds: CPU time by stage, and by service name.
        payload_bits: The mean over its bit payloads.
        decoded_together: The size of the batch that the BS decoded it in.
    """

    index: int
    status: Status
    seconds: dict[str, float] = field(default_factory=dict)
    cpu_seconds: dict[str, float] = field(default_factory=dict)
    payload_bits: float | None = None
    decoded_together: int = 0
    report_count: int = 1
    lost_count: int = 0


def build_sample(index: int, responses: list[Any], lag_s: float, total_s: float) -> Sample:
    """Return the sample of a report or slot that was answered.

    Args:
        responses: Those of Encode, Carry and Decode, for each batch in turn.
        lag_s: From the time at which it was due until it was sent.
        total_s: From that time until the last response.
    """
    wall: dict[str, float] = defaultdict(float, client_lag=lag_s)
    cpu: dict[str, float] = defaultdict(float)
    bits: list[int] = []
    report_count = lost_count = decoded_together = 0
    for response in responses:
        timing, cpu_fraction = response.timing, 1.0
        if isinstance(response, DecodeResponse):
            service, decoded_together = "bs", response.decoded_together
            count = min(len(response.verdicts), decoded_together)
            cpu_fraction = count / decoded_together if count else 1.0  # A dynamic batch has other calls too.
            lost_count += sum(get_outcome_name(verdict.outcome) in LOST for verdict in response.verdicts)
        elif isinstance(response, EncodeResponse):
            service, count = "ue", len(response.batch.reports)
            report_count += count
            bits += [report.sent_bits for report in response.batch.reports if report.HasField("bits")]
        else:
            service, count = "channel", len(response.costs)
        wall[f"{service}_queue"] += timing.queue_seconds
        cpu[service] += cpu_fraction * timing.cpu_seconds
        for totals, per_report, handler_s in (
            (wall, response.seconds_per_report, timing.handler_seconds),
            (cpu, timing.cpu_seconds_per_report, cpu_fraction * timing.cpu_seconds),
        ):
            stages = {stage: count * seconds for stage, seconds in sorted(per_report.items())}
            if service == "ue":
                stages["encode"] = sum(stages.values())
            for stage, seconds in stages.items():
                totals[stage] += seconds
            totals["handler_overhead"] += handler_s - sum(stages.get(stage, 0) for stage in COMPUTE_STAGES)
    wall["handler_overhead"] = wall.pop("handler_overhead", 0.0)  # Stages are listed in this order.
    wall["transport"] = total_s - sum(wall.get(stage, 0) for stage in BREAKDOWN_STAGES)
    payload_bits = sum(bits) / len(bits) if bits else None
    seconds_by_stage = {**wall, "total": total_s}
    return Sample(
        index,
        "answered",
        seconds_by_stage,
        dict(cpu),
        payload_bits,
        decoded_together,
        report_count,
        lost_count,
    )
