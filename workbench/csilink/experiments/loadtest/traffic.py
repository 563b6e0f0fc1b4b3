"""The three load generators: an open loop, a closed loop, and the periodic slots of a session."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

import numpy as np

from csilink.experiments.loadtest.options import Schedule
from csilink.experiments.loadtest.samples import Sample, Status, build_sample
from csilink.rpc.status import BusyError, DeadlineError, UnavailableError

type Sender = Callable[[int], Awaitable[list[Any]]]
"""Sends the report or slot with that index through the three services, and returns their responses."""

_STATUSES: dict[type[Exception], Status] = {
    BusyError: "refused",
    UnavailableError: "unavailable",
    DeadlineError: "timed_out",
    TimeoutError: "timed_out",
}


async def run_open_loop(send: Sender, rate: float, schedule: Schedule, seed: int) -> list[Sample]:
    """Send `rate` reports per second, as a Poisson process conditioned on its number of arrivals."""
    offsets = np.random.default_rng(seed).uniform(0, schedule.seconds, max(1, round(rate * schedule.seconds)))
    tasks = []
    async with asyncio.TaskGroup() as group:
        for index, due_time in enumerate((time.perf_counter() + np.sort(offsets)).tolist()):
            await asyncio.sleep(due_time - time.perf_counter())
            tasks.append(group.create_task(_measure_sample(send, index, due_time, schedule.timeout_s)))
    return [task.result() for task in tasks]


async def run_closed_loop(send: Sender, client_count: int, schedule: Schedule) -> list[Sample]:
    """Each client sends a report once its last has returned, so a stall delays only one report per client."""
    end_time, indices = time.perf_counter() + schedule.seconds, count()
    samples: list[Sample] = []

    async def run_client() -> None:
        while (now := time.perf_counter()) < end_time:
            samples.append(await _measure_sample(send, next(indices), now, schedule.timeout_s))

    async with asyncio.TaskGroup() as group:
        for _ in range(client_count):
            group.create_task(run_client())
    return samples


async def run_slots(send: Sender, schedule: Schedule) -> list[Sample]:
    """Send one slot per period. A session's slots are sequential, so a late one delays the next."""
    start_time, period_s, samples = time.perf_counter(), schedule.period_ms / 1e3, []
    for index in range(max(1, round(schedule.seconds / period_s))):
        due_time = start_time + index * period_s
        await asyncio.sleep(due_time - time.perf_counter())
        samples.append(await _measure_sample(send, index, due_time, schedule.timeout_s))
    return samples


async def _measure_sample(send: Sender, index: int, due_time: float, timeout_s: float) -> Sample:
    lag_s = max(0.0, time.perf_counter() - due_time)
    try:
        if lag_s >= timeout_s:
            raise TimeoutError
        async with asyncio.timeout(timeout_s - lag_s):
            responses = await send(index)
    except tuple(_STATUSES) as error:
        status = _STATUSES[type(error)]
        # A timeout's latency is at least this. Omitting it would hide the worst stalls.
        total = {"total": time.perf_counter() - due_time} if status == "timed_out" else {}
        return Sample(index, status, {"client_lag": lag_s, **total})
    return build_sample(index, responses, lag_s, time.perf_counter() - due_time)
