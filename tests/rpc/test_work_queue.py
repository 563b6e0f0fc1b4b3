"""The queue's limits, deadlines, cancellation, and small requests behind large ones."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import grpc
import numpy as np
import psutil
import pytest
from grpc import StatusCode

from csilink.channel.handler import handle_carry
from csilink.rpc.client.async_connection import AsyncConnection
from csilink.rpc.client.target import ServiceTarget
from csilink.rpc.descriptors import CHANNEL
from csilink.rpc.serialisation import serialise_csi
from csilink.rpc.settings import ClientSettings
from csilink.rpc.status import BusyError, DeadlineError
from csilink.v1.channel_pb2 import CarryRequest
from csilink.v1.ue_pb2 import EncodeRequest
from tests.rpc.conftest import QUEUE_LENGTH, REQUESTS, TIMEOUT_S, cancel_calls, wait_until
from tests.rpc.fake_service import LARGE_WORK, make_request

ECHO, POLL = make_request(data=b"echo"), make_request("poll", LARGE_WORK)


def make_carry_request(report_count, **uplink):
    report = {"bits": {"data": bytes(range(25)), "num_bits": 200}}
    return CarryRequest(uplink={"snr_db": 1} | uplink, batch={"reports": [report] * report_count})


@pytest.fixture(scope="module")
def single_threaded(start_module_service):
    return start_module_service("fake", threads=1, queue=3)


def test_a_full_queue_refuses_requests_stays_healthy_and_recovers(single_threaded):
    service = single_threaded
    blocking_calls = service.occupy_workers(POLL)
    queued_calls = [service.stub.Carry.future(ECHO, timeout=TIMEOUT_S) for _ in range(2)]
    service.wait_for_metric(QUEUE_LENGTH, 3)
    assert service.stub.Carry.future(ECHO).code() == StatusCode.RESOURCE_EXHAUSTED
    with pytest.raises(BusyError, match="queue is full"):
        service.open_connection(retry_s=0).send_request(ECHO)
    assert service.is_healthy() and service.read_metric(REQUESTS, code="RESOURCE_EXHAUSTED") == 2
    with ThreadPoolExecutor() as executor:
        retried = executor.submit(service.open_connection(retry_s=TIMEOUT_S).send_request, ECHO)
        wait_until(lambda: service.read_metric(REQUESTS, code="RESOURCE_EXHAUSTED") > 2)
        cancel_calls(blocking_calls)
        assert retried.result().batch == ECHO.batch
    assert [call.result().batch for call in queued_calls] == [ECHO.batch] * 2
    assert all(call.result().timing.queue_seconds > 0 for call in queued_calls)


def test_a_call_that_expires_in_the_queue_is_never_processed(single_threaded):
    service = single_threaded
    report_count, blocking_calls = service.read_metric("csilink_reports_total"), service.occupy_workers(POLL)
    assert service.stub.Carry.future(ECHO, timeout=0.1).code() == StatusCode.DEADLINE_EXCEEDED
    service.wait_for_metric(QUEUE_LENGTH, 1)
    cancel_calls(blocking_calls)
    service.stub.Carry(ECHO, timeout=TIMEOUT_S)
    assert service.read_metric("csilink_reports_total") == report_count + 1


def test_deadlines_and_cancellation_of_both_clients_free_the_worker(single_threaded):
    with pytest.raises(DeadlineError, match=r"no answer within 0\.2 s"):
        single_threaded.open_connection(timeout_s=0.2).send_request(POLL)

    async def cancel_and_send():
        target = ServiceTarget(CHANNEL, single_threaded.address, ClientSettings(timeout_s=TIMEOUT_S))
        async with aclosing(AsyncConnection(target)) as connection:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(connection.send_request(POLL), 0.2)
            return await connection.send_request(ECHO)

    assert asyncio.run(cancel_and_send()).batch == ECHO.batch


def test_a_thread_that_never_checks_for_cancellation_is_interrupted(single_threaded):
    for _ in range(2):
        cancel_calls(single_threaded.occupy_workers(make_request("spin")))
        assert single_threaded.stub.Carry(ECHO, timeout=TIMEOUT_S).batch == ECHO.batch


def test_a_call_above_the_message_limit_is_refused_by_its_size(single_threaded):
    with grpc.insecure_channel(single_threaded.address) as channel, pytest.raises(grpc.RpcError) as error:
        channel.unary_unary(CHANNEL.unary_method.path)(bytes(64 * 2**20 + 1))
    assert error.value.code() == StatusCode.RESOURCE_EXHAUSTED and "larger than max" in error.value.details()


def test_small_requests_pass_large_ones_that_fill_the_threads_and_the_queue(start_service):
    service = start_service("channel", threads=2, queue=1)
    small = make_carry_request(1, code_rate=0.5)
    blocking_calls = service.occupy_workers(make_carry_request(1024, channel_uses=2**18), worker_count=2)
    assert service.stub.Carry(small, timeout=TIMEOUT_S).batch == handle_carry(small).batch
    assert not any(call.done() for call in blocking_calls)
    cancel_calls(blocking_calls)
    large = make_carry_request(100, code_rate=0.5)
    response = service.open_connection(timeout_s=TIMEOUT_S).send_request(large)
    assert response.batch == handle_carry(large).batch
    assert 0 < response.timing.cpu_seconds_per_report["uplink"] * 100 < response.timing.cpu_seconds
    assert response.seconds_per_report["uplink"] * 100 < response.timing.handler_seconds


def test_a_small_request_passes_ones_that_are_slower_than_their_estimate(start_service):
    service = start_service("fake", threads=2)
    blocking_calls = [service.stub.Carry.future(make_request("poll")) for _ in range(2)]
    for _ in range(3):
        assert service.stub.Carry(ECHO, timeout=TIMEOUT_S).batch == ECHO.batch
    assert not any(call.done() for call in blocking_calls)


@pytest.mark.acceptance
@pytest.mark.parametrize("workers", [1, 2])
def test_the_largest_context_request_stops_at_its_deadline_and_at_sigterm(start_service, workers):
    service = start_service("ue", models="context", workers=workers, drain_s=1)
    noise = np.random.default_rng(0).standard_normal((4, 4, 1024, 512), np.float32).view(np.complex64)
    config = {"shape": noise.shape[1:], "feedback": "FEEDBACK_EIGENVECTOR", "rank": 4, "subbands": 1024}
    request = EncodeRequest(model="context", config=config, csi=serialise_csi(noise))
    processes = [psutil.Process(service.process.pid), *service.list_workers()]
    assert service.stub.Encode.future(request, timeout=2).code() == StatusCode.DEADLINE_EXCEEDED
    start_cpu_s = sum(sum(process.cpu_times()[:2]) for process in processes)
    psutil.wait_procs(processes, timeout=5)
    cpu_s = sum(sum(process.cpu_times()[:2]) for process in processes) - start_cpu_s
    print(f"{cpu_s:.2f} s of CPU time after the deadline")
    assert cpu_s < 1

    calls = [service.stub.Encode.future(request) for _ in range(2)]
    wait_until(lambda: sum(sum(each.cpu_times()[:2]) for each in processes) > start_cpu_s + cpu_s + 1.5)
    start_time = time.monotonic()
    service.process.terminate()
    assert service.process.wait(TIMEOUT_S) == 0
    print(f"exit {time.monotonic() - start_time:.2f} s after SIGTERM: {[call.code().name for call in calls]}")
    assert time.monotonic() - start_time < 1 + 3
