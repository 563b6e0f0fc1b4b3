"""The single declaration of each metric, from which summaries, intervals, labels and the reference follow."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from csilink.csi.arrays import FloatArray
from csilink.csi.quality import nmse_db

type Scope = Literal["feedback", "single-user", "multi-user"]
type ReportValues = Mapping[str, NDArray[Any]]
"""Arrays [report] or [report, layer], by `Metric.source`. An entry is NaN where it does not apply."""

_UNBOUNDED, _FRACTION = (-math.inf, math.inf), (0.0, 1.0)


@dataclass(frozen=True)
class Metric:
    """One key of a run's summary.

    Attributes:
        source: The name of the per-report array that it is computed from.
        help: Its definition, for the reference.
        label: Its name on a plot axis, without the unit.
        unit: Empty for a dimensionless metric.
        statistic: Reduces the entries of `source` that are not NaN.
        bounds: The range of its values, to which a confidence interval is clipped.
        interval: The method of its confidence interval: a block bootstrap, the same clipped to the highest
            observed value (for a percentile, which can jump), Clopper-Pearson, or none for a count.
        better: Which direction is better, if it measures the quality of the feedback. Sweeps chart these.
        reference: The metric that gives the same quantity for ideal CSI.
        scope: What it describes: the feedback itself, or the downlink of one user or of several.
    """

    source: str
    help: str
    label: str
    unit: str = ""
    statistic: Callable[[FloatArray], Any] = np.mean
    bounds: tuple[float, float] = (0.0, math.inf)
    interval: Literal["bootstrap", "clipped-bootstrap", "binomial", "none"] = "bootstrap"
    better: Literal["lower", "higher"] | None = None
    reference: str | None = None
    scope: Scope = "feedback"

    def compute_value(self, values: NDArray[Any]) -> Any:
        """Reduce `values` [report] to a number, or [report, layer] to a list; None if there are none."""
        if values.ndim == 2:
            return [self.compute_value(column) for column in values.T] or None
        present = values[~np.isnan(values)]
        result = self.statistic(present) if len(present) else None
        return result if result is None or self.interval == "none" else float(result)


def _declare_count(source: str, help: str, label: str) -> Metric:
    return Metric(source, help, label, statistic=lambda flags: int(flags.sum()), interval="none")


def _declare_nmse(source: str, help: str, label: str, statistic: Any = nmse_db, **fields: Any) -> Metric:
    return Metric(source, help, label, "dB", statistic, _UNBOUNDED, **fields)


def _compute_nmse_percentile_db(ratios: FloatArray, percentile: float) -> float:
    return nmse_db(np.percentile(ratios, [percentile]))


def _declare_rates(name: str, help: str, label: str, scope: Scope = "single-user") -> dict[str, Metric]:
    """Declare the mean and the 5th percentile of a rate, for the fed-back CSI and for ideal CSI."""
    metrics, unit = {}, "bit/s/Hz per user" if scope == "multi-user" else "bit/s/Hz"
    for source, text in (name, help), (f"{name}_ideal", f"`{name}` with ideal CSI in the same slot."):
        is_ideal = source != name
        title = f"{label} with ideal CSI" if is_ideal else label
        declare = partial(Metric, source, unit=unit, scope=scope, better=None if is_ideal else "higher")
        metrics[source] = declare(text, title, reference=None if is_ideal else f"{name}_ideal")
        metrics[f"{source}_p5"] = declare(
            f"The 5th percentile of `{source}` over reports.",
            f"{title}, 5th pct.",
            statistic=partial(np.percentile, q=5),
            interval="clipped-bootstrap",
            reference=None if is_ideal else f"{name}_ideal_p5",
        )
    return metrics


METRICS: dict[str, Metric] = {
    "samples": _declare_count("is_sent", "The number of reports that were sent.", "reports sent"),
    "skipped": _declare_count("is_skipped", "The number of all-zero reports, which are not sent.", "skipped"),
    "nmse_db": _declare_nmse(
        "error_ratio",
        "Channel feedback: 10·log10 of the mean of ‖H − Ĥ‖²/‖H‖². A lost report, and one whose errors the "
        "CRC missed, scores 0 dB.",
        "NMSE",
        better="lower",
    ),
    **{
        f"nmse_db_p{percentile}": _declare_nmse(
            "error_ratio",
            f"The {percentile}th percentile of the error ratios of `nmse_db`.",
            f"NMSE, {percentile}th pct.",
            partial(_compute_nmse_percentile_db, percentile=percentile),
            interval="clipped-bootstrap",
            better="lower",
        )
        for percentile in (50, 90)
    },
    "truncation_nmse_db": _declare_nmse(
        "truncated_fraction",
        "The mean fraction of the energy in delay taps that the model or the data set dropped, if any.",
        "NMSE of the delay truncation",
        lambda fractions: nmse_db(fractions) if fractions.any() else None,
    ),
    "sgcs": Metric(
        "sgcs",
        "The squared generalised cosine similarity between the true CSI and what the BS uses, averaged over "
        "subcarriers or subbands and over receive antennas or layers. It is 0 where the BS has nothing.",
        "SGCS",
        bounds=_FRACTION,
        better="higher",
    ),
    "sgcs_per_layer": Metric(
        "layer_sgcs", "Eigenvector feedback: a list of each layer's `sgcs`.", "SGCS", bounds=_FRACTION
    ),
    "mean_rank": Metric("rank", "Eigenvector feedback: the mean rank that the BS uses.", "mean rank"),
    "payload_bits": Metric(
        "payload_bits",
        "The mean size of a report that is sent, with everything that depends on the channel.",
        "payload",
        "bits per report",
    ),
    "bits_per_slot": Metric(
        "bits_per_slot",
        "The mean payload per user and slot, in which a slot without a report counts as 0.",
        "payload",
        "bits per slot",
    ),
    "overhead_bits": Metric(
        "overhead_bits", "The mean of the uplink's CRCs and size signalling.", "overhead", "bits per report"
    ),
    "side_bits": Metric(
        "side_bits", "The mean of SemCSINet's error-free bits.", "side information", "bits per report"
    ),
    "channel_uses": Metric(
        "channel_uses", "The mean number of complex symbols on the uplink.", "channel uses per report"
    ),
    "report_loss_rate": Metric(
        "is_lost",
        "The fraction of sent reports that the BS did not accept.",
        "fraction of reports lost",
        bounds=_FRACTION,
        interval="binomial",
    ),
    "crc_missed_rate": Metric(
        "is_crc_missed",
        "The fraction of sent reports whose bit errors the CRC missed.",
        "fraction of reports with undetected errors",
        bounds=_FRACTION,
        interval="binomial",
    ),
    "delivered_nmse_db": _declare_nmse(
        "delivered_error_ratio",
        "`nmse_db` over the slots whose due report arrived without errors.",
        "NMSE of delivered reports",
    ),
    "delivered_sgcs": Metric(
        "delivered_sgcs",
        "`sgcs` over the slots whose due report arrived without errors.",
        "SGCS of delivered reports",
        bounds=_FRACTION,
    ),
    "csi_age_slots": Metric(
        "age_slots", "Moving users: the mean age of the report that the BS uses.", "age of the CSI", "slots"
    ),
    **_declare_rates(
        "su_se", "The Shannon rate of a user that is served alone, over the true channel.", "single-user SE"
    ),
    **_declare_rates(
        "mu_se",
        "The Shannon rate per user when the scheduler serves groups of `users` users by zero-forcing.",
        "multi-user SE",
        "multi-user",
    ),
    **_declare_rates(
        "throughput",
        "What the reported rank, precoder and CQI deliver to a user that is served alone, after MCS "
        "selection and block errors. It needs `report_cqi` or channel feedback.",
        "throughput",
    ),
    "bler": Metric(
        "bler",
        "The mean block error rate behind `throughput`.",
        "downlink block error rate",
        scope="single-user",
        bounds=_FRACTION,
    ),
}


def summarise_reports(values: ReportValues) -> dict[str, Any]:
    """Return the value of each of `METRICS`, in order. It is None where `values` lacks its source."""
    return {
        name: metric.compute_value(values[metric.source]) if metric.source in values else None
        for name, metric in METRICS.items()
    }
