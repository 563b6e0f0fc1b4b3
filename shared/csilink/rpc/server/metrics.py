"""A service's Prometheus metrics. Every label has a bounded set of values, whatever clients send."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from multiprocessing import active_children
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.registry import Collector

from csilink.v1.report_pb2 import Report, ReportConfig

type ReportOutcomes = Sequence[tuple[Report, str]]
"""Each report of a call, with the name of its outcome."""

# Five buckets per decade, from 10 µs to 10 s: the default buckets start above most of these latencies.
_SECONDS = [float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 1.6, 2.5, 4, 6.3)] + [10.0]
_SIZES = [round(2 ** (step / 2)) for step in range(8, 33)]
_COUNTS = [2**power for power in range(11)]
_UNSUMMED_METRICS = "process_start_time_seconds", "process_max_fds"


class Metrics:
    """A labelled metric is an attribute that maps label values to a series, with a cache.

    Args:
        model_ids: The values of the label `model`. Any other id is labelled "other".
    """

    def __init__(self, model_ids: Collection[str]) -> None:
        self._model_ids = model_ids
        self.registry = CollectorRegistry()
        self.registry.register(_ProcessTotals())

        def declare_metric(metric_type: Any, name: str, help: str, *labels: str, **options: Any) -> Any:
            metric = metric_type(f"csilink_{name}", help, labels, registry=self.registry, **options)
            return cache(metric.labels) if labels else metric

        counter, gauge, histogram = (partial(declare_metric, each) for each in (Counter, Gauge, Histogram))
        self.requests = counter("requests", "Requests, by gRPC status.", "method", "code")
        self.reports = counter("reports", "Reports, by outcome.", "model", "outcome")
        self.uplink_reports = counter(
            "uplink_reports", "Reports, by SNR to the nearest dB.", "model", "uplink", "snr_db", "outcome"
        )
        self.precoder_reports = counter("precoder_reports", "Decoded precoders, by rank.", "model", "rank")
        self.stage_seconds = histogram(
            "stage_seconds", "Time per report in one stage.", "stage", "model", "c", buckets=_SECONDS
        )
        self.payload_bits = histogram("payload_bits", "Size of bit payloads.", "model", "c", buckets=_SIZES)
        self.channel_uses = histogram("channel_uses", "Channel uses per report.", "model", buckets=_SIZES)
        self.decoded_together = histogram(
            "decoded_together", "Reports in the batch that a call was decoded in.", "model", buckets=_COUNTS
        )
        self.queue_seconds = histogram("queue_seconds", "Time that a call was queued.", buckets=_SECONDS)
        self.queue_length = gauge("queue_length", "Queued calls.")
        self.open_streams = gauge("open_streams", "Open streams.")

    def get_model_label(self, model_id: str) -> str:
        """Return the value of the label `model` for an id that a client sent."""
        return model_id if model_id in self._model_ids else "other"

    def record_reports(
        self,
        model_id: str,
        config: ReportConfig,
        stage_seconds: Mapping[str, float],
        outcomes: ReportOutcomes,
    ) -> None:
        """Count each report by its outcome, and record the stage times and the size of those with a payload.

        Args:
            config: Applies to each report that has no config of its own.
            stage_seconds: The time per report, by stage.
        """
        model, stages = self.get_model_label(model_id), list(stage_seconds.items())
        for report, outcome in outcomes:
            self.reports(model, outcome).inc()
            if payload_field := report.WhichOneof("payload"):
                c = _format_c_label(report.config if report.HasField("config") else config)
                for stage, seconds in stages:
                    self.stage_seconds(stage, model, c).observe(seconds)
                if payload_field == "bits":
                    self.payload_bits(model, c).observe(report.bits.num_bits)


def _format_c_label(config: ReportConfig) -> str:
    return f"{abs(config.c):.1f}" if config.HasField("c") and 0 <= config.c <= 1 else ""


class _ProcessTotals(Collector):
    """The standard `process_*` metrics, summed over the service and its worker processes."""

    def collect(self) -> Iterable[Metric]:
        totals: dict[str, Metric] = {}
        for pid in os.getpid(), *(child.pid or 0 for child in active_children()):
            for metric in ProcessCollector(pid=partial(int, pid), registry=None).collect():
                total = totals.setdefault(metric.name, metric)
                if total is not metric and metric.name not in _UNSUMMED_METRICS:
                    (subtotal,), (sample,) = total.samples, metric.samples
                    total.samples = [subtotal._replace(value=subtotal.value + sample.value)]
        return totals.values()
