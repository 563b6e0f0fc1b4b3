"""The breakdown, the fit and the budget, on constructed samples."""

import numpy as np
import pytest

from csilink.experiments.loadtest.fit import fit_decode_latency
from csilink.experiments.loadtest.metrics import LoadPoint, select_point
from csilink.experiments.loadtest.options import Budget, Load
from csilink.experiments.loadtest.samples import Sample, build_sample
from csilink.v1.bs_pb2 import DecodeResponse
from csilink.v1.channel_pb2 import CarryResponse
from csilink.v1.ue_pb2 import EncodeResponse


def make_point(c, bits=400, extra_samples=(), slowdowns=(1,) * 5):
    """Z = 100 and T_lm = 50 µs, after 1 ms. `slowdowns` are each sample's wall-clock over its CPU time."""
    cpu_seconds = dict.fromkeys(("lossless_decode", "total"), 1e-3 + (1 - c) * 100 * 50e-6)
    samples = [
        Sample(index, "answered", {k: v * slowdown for k, v in cpu_seconds.items()}, cpu_seconds, bits, 1)
        for index, slowdown in enumerate(slowdowns)
    ]
    return LoadPoint(c, Load(rate=10), [*samples, *extra_samples], 1)


def make_timing(queue_s, handler_s, **stages):
    """The CPU times are half the wall-clock times."""
    cpu_stages = {stage: seconds / 2 for stage, seconds in stages.items()}
    timing = {"queue_seconds": queue_s, "handler_seconds": handler_s, "cpu_seconds": handler_s / 2}
    return {"seconds_per_report": stages, "timing": timing | {"cpu_seconds_per_report": cpu_stages}}


def test_the_stages_add_up_to_the_total_even_in_a_dynamic_batch():
    responses = [
        EncodeResponse(batch={"reports": [{}]}, **make_timing(1, 6, lossy_encode=2, entropy_encode=3)),
        CarryResponse(costs=[{}], **make_timing(2, 5, uplink=4)),
        DecodeResponse(
            verdicts=[{"outcome": "OUTCOME_DELIVERED"}],
            decoded_together=4,
            **make_timing(3, 40, lossless_decode=7, lm_decode=6, lossy_decode=2),
        ),
    ]
    breakdown = LoadPoint(0, Load(rate=1), [build_sample(0, responses, 8, 100)], 1).compute_breakdown_ms()
    assert {stage: times["wall"] / 1e3 for stage, times in breakdown.items()} == {
        **{"client_lag": 8, "ue_queue": 1, "encode": 5, "channel_queue": 2, "uplink": 4, "bs_queue": 3},
        **{
            "lossless_decode": 7,
            "lossy_decode": 2,
            "handler_overhead": 1 + 1 + 31,
            "transport": 35,
            "total": 100,
        },
    }
    assert breakdown["total"]["cpu"] == 1e3 * (6 + 5 + 40 / 4) / 2


def test_the_fit_excludes_batched_decodes():
    batched = [Sample(5, "answered", {"lossless_decode": 1e-4}, decoded_together=8)] * 10
    points = [make_point(c, extra_samples=batched) for c in (0, 0.3, 1)]
    fit = fit_decode_latency(points, 100)
    assert (*fit[:5], *fit.t_lm_interval_us, fit.t_lm_cpu_us) == pytest.approx(
        (50, 1, 1, 100, 15, 50, 50, 50)
    )
    assert fit_decode_latency(points[:1], 100) is None


def test_the_interval_covers_the_true_slope_about_95_times_in_100():
    rng = np.random.default_rng(1)
    fits = [
        fit_decode_latency([make_point(c, slowdowns=rng.normal(1, 0.05, 30)) for c in (0, 0.5, 1)], 100)
        for _ in range(100)
    ]
    assert 88 <= sum(low < 50 < high for low, high in (fit.t_lm_interval_us for fit in fits)) < 100


@pytest.mark.parametrize(
    ("slowdowns", "reason"),
    [
        ([2] * 9, "100 µs of wall-clock time and 50 µs of CPU"),
        ([1, 1, 1, 3, 3], "vary too much"),
        ([1], "needs 5"),
    ],
)
def test_an_unreliable_fit_is_withheld(slowdowns, reason):
    assert reason in fit_decode_latency([make_point(c, slowdowns=slowdowns) for c in (0, 1)], 100)


def test_the_budget_selects_the_smallest_payload_or_else_the_closest_c():
    extra = Sample(5, "answered", {"total": 1e-3}, payload_bits=900)  # The other points never sent it.
    points = [make_point(0, 400), make_point(0.5, 460), make_point(0.8, 480), make_point(1, 470, [extra])]

    def select_c(budget_ms):
        choice = select_point(points, Budget(budget_ms=budget_ms))
        return choice.is_met, choice.point.c

    assert [select_c(ms) for ms in (7, 4, 3, 0.5)] == [(True, 0), (True, 0.5), (True, 1), (False, 1)]
    points[0] = make_point(0, 400, [Sample(5, "refused")])
    points[3] = make_point(1, 470, [Sample(5, "refused")])
    assert [select_c(ms) for ms in (7, 0.5)] == [(True, 0.5), (False, 0.8)]
