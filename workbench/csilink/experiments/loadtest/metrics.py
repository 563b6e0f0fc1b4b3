"""The statistics of each load point, and the choice of c for a latency budget."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, get_args

import numpy as np

from csilink.experiments.loadtest.options import Budget, Load
from csilink.experiments.loadtest.samples import BREAKDOWN_STAGES, COMPUTE_STAGES, Sample, Status
from csilink.link.result import LATENCIES
from csilink.rpc.descriptors import SERVICES

PERCENTILES = {"p50": 50, "p95": 95, "p99": 99}


@dataclass(frozen=True)
class LoadPoint:
    """The samples of one load at one c.

    Attributes:
        elapsed_s: The scheduled duration or, if longer, the time until the last response.
        period_ms: The report period of a session.
    """

    c: float | None
    load: Load
    samples: list[Sample]
    elapsed_s: float
    period_ms: float = math.nan

    @cached_property
    def answered(self) -> list[Sample]:
        """The samples with a response from all three services."""
        return [sample for sample in self.samples if sample.status == "answered"]

    @cached_property
    def unbatched_decodes(self) -> list[Sample]:
        """The samples whose lossless decoding shared no work with another report."""
        return [
            each for each in self.answered if each.decoded_together == 1 and "lossless_decode" in each.seconds
        ]

    @property
    def reports_per_s(self) -> float:
        """The rate of answered reports."""
        return sum(sample.report_count for sample in self.answered) / self.elapsed_s

    def compute_payload_bits(self, sample_count: float = math.inf) -> float | None:
        """Return the mean payload size over the first `sample_count` samples."""
        bits = [each.payload_bits for each in self.samples if each.payload_bits and each.index < sample_count]
        return fmean(bits) if bits else None

    def compute_latency_ms(self, stage: str) -> dict[str, float] | None:
        """Return the `PERCENTILES` of a stage's wall-clock time. Each is a measured value."""
        seconds = [sample.seconds[stage] for sample in self.samples if stage in sample.seconds]
        if not seconds:
            return None
        values_ms = 1e3 * np.percentile(seconds, list(PERCENTILES.values()), method="inverted_cdf")
        return dict(zip(PERCENTILES, values_ms.tolist(), strict=True))

    def compute_breakdown_ms(self) -> dict[str, dict[str, float | None]]:
        """Return the mean "wall" and "cpu" time of each stage and the "total", over answered samples."""
        if not self.answered:
            return {}
        wall, cpu = (
            {
                stage: 1e3 * fmean(getattr(each, name).get(stage, 0) for each in self.answered)
                for stage in stages
            }
            for name, stages in (("seconds", (*BREAKDOWN_STAGES, "total")), ("cpu_seconds", COMPUTE_STAGES))
        )
        cpu["total"] = sum(cpu.values())
        return {stage: {"wall": wall[stage], "cpu": cpu.get(stage)} for stage in wall}

    def compute_ues_per_core(self) -> dict[str, float] | None:
        """Return the period over the CPU time per report, for each service and for "all" three together."""
        report_count = sum(sample.report_count for sample in self.answered)
        cpu_s = {name: sum(each.cpu_seconds.get(name, 0) for each in self.answered) for name in SERVICES}
        if not (self.load.ues and all(cpu_s.values())):
            return None
        cpu_s["all"] = sum(cpu_s.values())
        return {name: self.period_ms / 1e3 * report_count / seconds for name, seconds in cpu_s.items()}

    def count_late_slots(self) -> int | None:
        """Return the number of a session's slots that were not answered within one period."""
        on_time_count = sum(1e3 * sample.seconds["total"] <= self.period_ms for sample in self.answered)
        return len(self.samples) - on_time_count if self.load.ues else None

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The point's entry in the JSON output."""
        status_counts = Counter(sample.status for sample in self.samples)
        return {
            "c": self.c,
            **self.load.serialise_fields(),
            "sent": len(self.samples),
            **{status: status_counts[status] for status in get_args(Status.__value__)},
            "lost": sum(sample.lost_count for sample in self.samples),
            "unbatched_decodes": len(self.unbatched_decodes),
            "reports_per_s": self.reports_per_s,
            "payload_bits": self.compute_payload_bits(),
            "late_slots": self.count_late_slots(),
            "ues_per_core": self.compute_ues_per_core(),
            **{f"{stage}_ms": self.compute_latency_ms(stage) for stage in (*list_stages([self]), *LATENCIES)},
            "breakdown_ms": self.compute_breakdown_ms(),
        }


def list_stages(points: Sequence[LoadPoint]) -> list[str]:
    """Return the stages that `points` have timed, in the order in which a report passes them."""
    sequences = {tuple(sample.seconds) for point in points for sample in point.samples}
    return list(
        dict.fromkeys(stage for stages in sorted(sequences, key=len, reverse=True) for stage in stages)
    )


def group_points(points: Sequence[LoadPoint]) -> dict[Load, list[LoadPoint]]:
    """Return `points` by load."""
    return {load: [each for each in points if each.load == load] for load in (point.load for point in points)}


class BudgetChoice(NamedTuple):
    """The c for one load.

    Attributes:
        is_met: Whether `point` answered every report within the budget.
        point: The smallest payload that meets it. Otherwise the closest: the one with the
            smallest fraction of unanswered reports, and then the lowest latency. None if none has a latency.
        latency_ms: That point's, at the budget's stage and percentile.
    """

    is_met: bool
    point: LoadPoint | None
    latency_ms: float | None


def select_point(points: Sequence[LoadPoint], budget: Budget) -> BudgetChoice:
    """Select among the `points` of one load."""
    candidates = [
        (1 - len(point.answered) / len(point.samples), latency[budget.budget_percentile], point)
        for point in points
        if (latency := point.compute_latency_ms(budget.budget_stage))
    ]
    if met := [each for each in candidates if each[0] == 0 and each[1] <= (budget.budget_ms or math.inf)]:
        # A closed loop sends more reports at a faster c. Bits are compared on those that every point sent.
        sample_count = min(len(point.samples) for *_, point in met)
        _, latency_ms, point = min(met, key=lambda each: each[2].compute_payload_bits(sample_count) or 0)
        return BudgetChoice(True, point, latency_ms)
    if not candidates:
        return BudgetChoice(False, None, None)
    _, latency_ms, point = min(candidates, key=lambda each: each[:2])
    return BudgetChoice(False, point, latency_ms)
