"""Long runs on loopback, each of a fixed length."""

import asyncio
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import numpy as np
import pytest

from csilink.codecs import ReportConfig
from csilink.datasets.bundled import read_sample
from csilink.link import Link
from csilink.link.asynchronous import AsyncLink
from csilink.phy.uplink import UplinkConfig
from csilink.rpc.descriptors import SERVICES
from csilink.rpc.status import BusyError
from csilink.v1 import bs_pb2

pytestmark = pytest.mark.acceptance

TCLNET, CONFIG = "tclnet-uma-cr16", ReportConfig(shape=(32, 32), domain="angle-delay")


def test_a_minute_at_five_times_the_capacity(start_service, services, uma, seconds=60):
    bs, latencies, memory, health_latencies = (
        start_service("bs", models=TCLNET),
        {"answered": [], "refused": []},
        [],
        [],
    )

    async def time_call(link, request, expected):
        start_time = time.perf_counter()
        try:
            assert (await link.bs.send_request(request)).csi == expected
            latencies["answered"].append(time.perf_counter() - start_time)
        except BusyError:
            latencies["refused"].append(time.perf_counter() - start_time)

    async def measure_capacity(link, cases):
        async def run_client():
            for case in islice(cycle(cases), 20):
                await time_call(link, *case)

        start_time = time.perf_counter()
        await asyncio.gather(*(run_client() for _ in range(48)))
        return 48 * 20 / (time.perf_counter() - start_time)

    async def monitor_service():
        for _ in range(seconds):
            await asyncio.sleep(1)
            start_time = time.perf_counter()
            assert await asyncio.to_thread(bs.is_healthy)
            health_latencies.append(time.perf_counter() - start_time)
            memory.append(bs.read_memory_bytes())

    async def overload_service():
        async with AsyncLink.connect(TCLNET, **services.keywords | {"bs": bs.address}, retry_s=0) as link:
            responses = [await link.feed_back(report[None], CONFIG) for report in uma[:16]]
            cases = [
                (
                    bs_pb2.DecodeRequest(
                        model=TCLNET, config=response.decoded.config, batch=response.carried.batch
                    ),
                    response.decoded.csi,
                )
                for response in responses
            ]
            before = await measure_capacity(link, cases)
            latencies["answered"].clear()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(monitor_service())
                start_time = time.perf_counter()
                for index, case in enumerate(islice(cycle(cases), round(5 * before * seconds))):
                    await asyncio.sleep(start_time + index / (5 * before) - time.perf_counter())
                    tasks.create_task(time_call(link, *case))
                offered = index / (time.perf_counter() - start_time)
            answered, refused = (np.array(latencies[name]) for name in ("answered", "refused"))
            return before, offered, answered, refused, await measure_capacity(link, cases)

    before, offered, answered, refused, after = asyncio.run(overload_service())
    print(
        f"\ncapacity {before:.0f}/s, offered {offered:.0f}/s, afterwards {after:.0f}/s;",
        f"{len(answered)} answered in a median {1e3 * np.median(answered):.0f} ms;",
        f"{len(refused)} refused in a median {1e3 * np.median(refused):.1f} ms,",
        f"99% within {1e3 * np.quantile(refused, 0.99):.0f} ms;",
        f"health within {1e3 * max(health_latencies):.0f} ms;",
        f"memory {memory[2] / 1e6:.0f} MB after 3 s, at most {max(memory) / 1e6:.0f} MB",
    )
    assert offered > 4.5 * before and len(refused) > len(answered) > 0
    assert np.median(refused) < np.median(answered) / 5  # A refusal does not wait for the queue.
    assert max(memory) < 1.05 * memory[2]
    assert len(latencies["refused"]) == len(refused)  # None since the overload ended.


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_every_report_is_decoded_once_and_correctly_when_one_of_two_bs_replicas_stops(
    start_service, services, uma, stop
):
    surviving, stopped = (start_service("bs", log_level="debug", models=TCLNET) for _ in range(2))
    csi, client_count = uma[:60], 8
    settings = {"domain": "angle-delay", "c": 0.8, "snr_db": 3}
    with Link.local(TCLNET) as local:
        expected = [local.run(csi, first_index=1000 * client, **settings) for client in range(client_count)]

    replicas = {"bs": f"{surviving.address},{stopped.address}"}
    with (
        Link.remote(TCLNET, **services.keywords | replicas) as link,
        ThreadPoolExecutor(client_count) as pool,
    ):
        runs = [
            pool.submit(link.run, csi, first_index=1000 * client, **settings)
            for client in range(client_count)
        ]
        while stopped.read_metric("csilink_reports_total") < 40:
            assert not all(run.done() for run in runs)
            time.sleep(0.02)
        stopped.process.send_signal(stop)
        assert not any(run.done() for run in runs)
        for run, reference in zip(runs, expected, strict=True):
            assert np.array_equal(run.result().csi, reference.csi)
            assert np.array_equal(run.result().outcomes, reference.outcomes)

    status = stopped.process.wait(30)
    decoded = Counter(
        line["report_id"]
        for bs in (surviving, stopped)
        for line in bs.read_log()
        if line["event"] == "report"
    )
    assert len(decoded) == client_count * len(csi)
    if stop == signal.SIGTERM:  # Nothing that it had accepted was dropped, or had to be decoded again.
        assert status == 0 and set(decoded.values()) == {1}
        assert "not answered" not in {line["event"] for line in stopped.read_log()}


def test_100_000_reports_grow_memory_by_under_5_percent(start_service, uma, round_count=100):
    processes = {name: start_service(name) for name in SERVICES}
    addresses = {name: each.address for name, each in processes.items()}
    ray_traced = read_sample("san-francisco").csi
    small = np.resize(ray_traced[:, :8, :4], (500, 8, 4))

    async def send_concurrently(model, csi, config, seed):
        async with AsyncLink.connect(model, **addresses) as link:
            uplink = UplinkConfig(snr_db=5, seed=seed)
            await asyncio.gather(*(link.feed_back(report[None], config, uplink) for report in csi))

    def send_1000_reports(seed):
        """New connections and settings each time, over streams and unary calls, alone and in batches."""
        uplink = {"snr_db": seed / 10, "seed": seed}
        with Link.remote("context", **addresses) as link:
            link.run(small[:150], quality=20 + seed / 10, **uplink)
            link.run(small, max_bits=64 + seed, batch_size=20, **uplink)
            link.run(ray_traced[:20], **uplink)
        with Link.remote("semcsinet-sf-cr16", **addresses) as link:
            link.run(np.resize(ray_traced, (270, *ray_traced.shape[1:])), batch_size=30, **uplink)
        asyncio.run(send_concurrently("context", small[:40], ReportConfig(shape=(8, 4)), seed))
        asyncio.run(
            send_concurrently(TCLNET, uma[:20], CONFIG.model_copy(update={"c": seed % 10 / 10}), seed)
        )

    send_1000_reports(0)
    before = {name: each.read_memory_bytes() for name, each in processes.items()}
    for seed in range(1, round_count + 1):
        send_1000_reports(seed)
    after = {name: each.read_memory_bytes() for name, each in processes.items()}
    print({name: f"{before[name] / 1e6:.0f} to {after[name] / 1e6:.0f} MB" for name in processes})
    assert {each.read_metric("csilink_reports_total") for each in processes.values()} == {
        1000 * (round_count + 1)
    }
    assert all(after[name] < 1.05 * before[name] for name in processes)
