"""Summaries from the declared metrics."""

import numpy as np
import pytest

from csilink.evaluation.metrics import METRICS, summarise_reports


def test_a_summary_ignores_nan_and_gives_none_for_missing_values():
    summary = summarise_reports(
        {
            "is_sent": np.array([True, False, True]),
            "payload_bits": np.array([10, np.nan, 30]),
            "layer_sgcs": np.array([[1, np.nan], [np.nan, np.nan], [0.5, np.nan]]),
            "truncated_fraction": np.zeros(3),
            "rank": np.full(3, np.nan),
        }
    )
    assert list(summary) == list(METRICS)
    present = {name: value for name, value in summary.items() if value is not None}
    assert present == {"samples": 2, "payload_bits": 20, "sgcs_per_layer": [0.75, None]}


def test_nmse_percentiles_are_those_of_the_per_report_errors():
    summary = summarise_reports({"error_ratio": 10 ** (-np.arange(11) / 10)})
    assert (summary["nmse_db_p50"], summary["nmse_db_p90"]) == pytest.approx((-5, -1))
    assert summary["nmse_db"] == pytest.approx(10 * np.log10((1 - 10**-1.1) / (1 - 10**-0.1) / 11))
