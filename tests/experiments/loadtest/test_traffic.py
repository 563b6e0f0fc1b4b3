"""The load generators, with simulated services."""

import asyncio
import time

from csilink.experiments.loadtest.metrics import LoadPoint
from csilink.experiments.loadtest.options import Load, Schedule
from csilink.experiments.loadtest.traffic import run_closed_loop, run_open_loop, run_slots
from csilink.rpc.status import BusyError, UnavailableError
from csilink.v1.ue_pb2 import EncodeResponse

RESPONSES = [EncodeResponse(batch={"reports": [{"bits": {}, "sent_bits": 100}]})]


async def send_after_stall(index):
    time.sleep(0.5 if index == 0 else 0)
    return RESPONSES


def test_latency_counts_from_the_scheduled_time_when_the_client_is_late():
    samples = asyncio.run(run_open_loop(send_after_stall, 200, Schedule(seconds=0.1, timeout_s=60), seed=0))
    point = LoadPoint(None, Load(rate=200), samples, 1)
    assert len(point.answered) == 20 and point.compute_latency_ms("client_lag")["p50"] > 390
    assert min(sample.seconds["total"] for sample in samples) > 0.39


def test_a_late_slot_delays_the_following_slots():
    samples = asyncio.run(run_slots(send_after_stall, Schedule(seconds=0.2, timeout_s=60, period_ms=20)))
    assert LoadPoint(None, Load(ues=1), samples, 1, period_ms=20).count_late_slots() == len(samples) == 10


def test_refusals_are_counted_and_a_timeout_stays_in_the_latency():
    async def send_report(index):
        if index < 5:
            raise BusyError if index < 3 else UnavailableError
        await asyncio.sleep(3600 if index == 5 else 0)
        return RESPONSES

    samples = asyncio.run(run_open_loop(send_report, 100, Schedule(seconds=0.1, timeout_s=1), seed=0))
    summary = LoadPoint(None, Load(rate=100), samples, 2).summary
    assert [summary[status] for status in ("answered", "refused", "unavailable", "timed_out")] == [4, 3, 2, 1]
    assert summary["total_ms"]["p99"] > 990 and summary["reports_per_s"] == 2


def test_a_closed_loop_keeps_one_report_in_flight_for_each_client():
    in_flight, counts = set(), []

    async def send_report(index):
        in_flight.add(index)
        await asyncio.sleep(0.01)
        counts.append(len(in_flight))
        in_flight.remove(index)
        return RESPONSES

    samples = asyncio.run(run_closed_loop(send_report, 3, Schedule(seconds=0.3, timeout_s=60)))
    assert max(counts) == 3 and sorted(sample.index for sample in samples) == list(range(len(counts)))
