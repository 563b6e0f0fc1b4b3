"""The result of a run, per report and in summary."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from csilink.codecs.config import ReportConfig
from csilink.csi.arrays import BoolArray, ComplexArray, FloatArray, IntArray
from csilink.csi.outcomes import CRC_MISSED, LOST, Outcome
from csilink.evaluation.metrics import summarise_reports
from csilink.link.pipeline import BatchResponses
from csilink.rpc.serialisation import is_lost

COSTS = "payload_bits", "overhead_bits", "side_bits", "channel_uses"
LATENCIES = "encode", "uplink", "lossless_decode", "lossy_decode", "total"
OUTCOME_DTYPE = np.dtype((np.str_, max(map(len, Outcome))))


@dataclass(frozen=True)
class LinkResult:
    """Each array has one entry for each report of the input. A float is NaN where it does not apply.

    Attributes:
        csi: What the BS uses: the channel at the input's scale, shape and domain, precoders, or zeros.
        outcomes: Values of `csi.outcomes.Outcome`.
        ranks: The layers of the precoder that the BS uses; 0 if it has none.
        cqi: [report, band], the CQI that the BS uses. It has no bands without `report_cqi`.
        error_ratios: ‖H − Ĥ‖² / ‖H‖²; 1 if the BS has nothing, or uses a report with undetected errors.
        sgcs: The mean over layers or receive antennas.
        layer_sgcs: [report, layer], with no layers in channel feedback.
        costs: By the names in `COSTS`.
        seconds: By the names in `LATENCIES`, and by stage. The reports of a call share its time equally.
        truncated: The fraction of the energy in delay taps that the model or the file dropped.
        is_delivered: Whether the report that was due in this slot reached the BS without errors.
        age_slots: Of the report that the BS uses, for moving users.
        efficiency: Downlink rates in bit/s/Hz, by metric name.
    """

    csi: ComplexArray
    outcomes: NDArray[np.str_]
    ranks: IntArray
    cqi: IntArray
    error_ratios: FloatArray
    sgcs: FloatArray
    layer_sgcs: FloatArray
    costs: dict[str, FloatArray]
    seconds: dict[str, FloatArray]
    truncated: FloatArray
    is_delivered: BoolArray
    age_slots: FloatArray
    efficiency: dict[str, FloatArray]

    @classmethod
    def create_empty(cls, report_count: int, config: ReportConfig) -> Self:
        """Return the result of `report_count` skipped reports under `config`."""
        create_nans = partial(np.full, report_count, np.nan)
        layer_count, subband_count, _ = config.precoder_shape
        band_count = {None: 0, "wideband": 1, "subband": subband_count}[config.report_cqi]
        return cls(
            csi=np.zeros((report_count, *config.reconstructed_shape), np.complex64),
            outcomes=np.full(report_count, Outcome.SKIPPED, OUTCOME_DTYPE),
            ranks=np.zeros(report_count, np.int64),
            cqi=np.zeros((report_count, band_count), np.int64),
            error_ratios=create_nans(),
            sgcs=create_nans(),
            layer_sgcs=np.full((report_count, layer_count if config.reports_eigenvectors else 0), np.nan),
            costs={name: create_nans() for name in COSTS},
            seconds=defaultdict(create_nans),
            truncated=create_nans(),
            is_delivered=np.zeros(report_count, bool),
            age_slots=create_nans(),
            efficiency=defaultdict(create_nans),
        )

    @classmethod
    def join_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the results of consecutive runs with the same settings."""

        def join_values(values: list[Any]) -> Any:
            if not isinstance(values[0], dict):
                return np.concatenate(values)
            absent = [np.full(len(part.outcomes), np.nan) for part in parts]
            return {
                name: np.concatenate(
                    [value.get(name, nans) for value, nans in zip(values, absent, strict=True)]
                )
                for name in dict.fromkeys(name for value in values for name in value)
            }

        if len(parts) == 1:
            return parts[0]
        return cls(*(join_values([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def record_responses(self, rows: Sequence[int], responses: BatchResponses) -> None:
        """Store what the services returned for the reports at `rows`."""
        encoded, carried, decoded = responses.encoded, responses.carried, responses.decoded
        self.csi[rows], self.outcomes[rows] = responses.csi, responses.outcomes
        always = {"total": responses.seconds / len(rows), "encode": sum(encoded.seconds_per_report.values())}
        always |= {**encoded.seconds_per_report, **carried.seconds_per_report}
        if_decoded = always | dict(decoded.seconds_per_report)
        for row, sent, received, cost, verdict in zip(
            rows, encoded.batch.reports, carried.batch.reports, carried.costs, decoded.verdicts, strict=True
        ):
            self.ranks[row] = verdict.rank
            if verdict.cqi:
                self.cqi[row] = verdict.cqi
            for stage, seconds in (always if is_lost(received) else if_decoded).items():
                self.seconds[stage][row] = seconds
            self.costs["side_bits" if sent.HasField("symbols") else "payload_bits"][row] = sent.sent_bits
            for field, value in cost.ListFields():
                self.costs[field.name][row] = value
            if sent.HasField("truncated_share"):
                self.truncated[row] = sent.truncated_share

    def get_report_values(self) -> dict[str, NDArray[Any]]:
        """Return the per-report arrays that `evaluation.metrics.METRICS` are computed from."""
        is_skipped, is_idle = self.outcomes == Outcome.SKIPPED, self.outcomes == Outcome.IDLE
        is_sent, bits = ~(is_skipped | is_idle), self.costs["payload_bits"]
        return {
            "is_sent": is_sent,
            "is_skipped": is_skipped,
            "bits_per_slot": bits if np.isnan(bits).all() else np.where(is_idle, 0, bits),
            "is_lost": np.where(is_sent, np.isin(self.outcomes, LOST), np.nan),
            "is_crc_missed": np.where(is_sent, np.isin(self.outcomes, CRC_MISSED), np.nan),
            "error_ratio": self.error_ratios,
            "delivered_error_ratio": np.where(self.is_delivered, self.error_ratios, np.nan),
            "truncated_fraction": self.truncated,
            "sgcs": self.sgcs,
            "delivered_sgcs": np.where(self.is_delivered, self.sgcs, np.nan),
            "layer_sgcs": self.layer_sgcs,
            "rank": np.where(self.ranks > 0, self.ranks, np.nan),
            "age_slots": self.age_slots,
            **self.costs,
            **self.efficiency,
        }

    def summary(self) -> dict[str, Any]:
        """Return each of `evaluation.metrics.METRICS`, and the median latencies as `latency_ms`."""
        latencies_ms = {stage: self.compute_median_ms(stage) for stage in LATENCIES}
        return summarise_reports(self.get_report_values()) | {"latency_ms": latencies_ms}

    def compute_median_ms(self, stage: str) -> float | None:
        """Return the median time of `stage` per report in ms, or None if no report went through it."""
        seconds = self.seconds.get(stage, np.array([np.nan]))
        return None if np.isnan(seconds).all() else 1e3 * float(np.nanmedian(seconds))
