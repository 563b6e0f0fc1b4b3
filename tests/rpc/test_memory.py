"""The memory that many calls can make a service hold."""

from collections import Counter
from contextlib import ExitStack
from queue import SimpleQueue

import grpc
import numpy as np
import pytest
from grpc import StatusCode

from csilink.rpc.limits import MAX_OPEN_STREAMS, MESSAGE_OPTIONS
from csilink.rpc.serialisation import serialise_csi
from csilink.v1.bs_pb2 import DecodeStreamRequest
from csilink.v1.channel_pb2 import CarryStreamRequest
from csilink.v1.ue_pb2 import EncodeRequest, EncodeStreamRequest
from tests.rpc.conftest import REQUESTS, TIMEOUT_S, cancel_calls, wait_until
from tests.rpc.fake_service import LARGE_WORK, make_request

MIB = 2**20
ECHO = make_request(data=b"echo")


@pytest.fixture(scope="module")
def fake(start_module_service):
    return start_module_service("fake")


@pytest.fixture
def open_stream():
    """Opens a stream of `method`, and returns its request queue and its call."""
    with ExitStack() as stack:

        def open_stream(method):
            requests = SimpleQueue()
            call = method(iter(requests.get, None), timeout=5 * TIMEOUT_S)
            stack.callback(requests.put, None)
            stack.callback(call.cancel)
            return requests, call

        yield open_stream


def exchange_messages(stream, message):
    requests, call = stream
    requests.put(message)
    return next(call)


def test_large_responses_are_reserved_in_advance_and_small_requests_still_pass(fake):
    large = make_request("poll", LARGE_WORK, response_bytes=32 * MIB)
    calls = [fake.stub.Carry.future(large) for _ in range(10)]
    wait_until(lambda: sum(call.done() for call in calls) == 7)
    assert {call.code() for call in calls if call.done()} == {StatusCode.RESOURCE_EXHAUSTED}
    assert fake.stub.Carry(ECHO, timeout=TIMEOUT_S).batch == ECHO.batch
    cancel_calls(calls)
    fake.wait_for_metric(REQUESTS, 3, code="CANCELLED")


def test_an_idle_stream_holds_no_response(fake, open_stream):
    message = CarryStreamRequest(request=make_request(response_bytes=32 * MIB))
    initial_bytes = fake.read_memory_bytes()
    for _ in range(5):
        result = exchange_messages(open_stream(fake.stub.CarryStream), message)
        assert len(result.response.batch.reports[0].bits.data) == 32 * MIB
    wait_until(lambda: fake.read_memory_bytes() - initial_bytes < 100e6)


def test_streams_are_limited_and_a_client_then_uses_unary_calls(fake, open_stream):
    fake.wait_for_metric("csilink_open_streams", 0)
    streams = [open_stream(fake.stub.CarryStream) for _ in range(MAX_OPEN_STREAMS)]
    fake.wait_for_metric("csilink_open_streams", MAX_OPEN_STREAMS)
    assert open_stream(fake.stub.CarryStream)[1].code() == StatusCode.RESOURCE_EXHAUSTED
    assert fake.open_connection().send_request(ECHO).batch == ECHO.batch
    assert exchange_messages(streams[-1], CarryStreamRequest(request=ECHO)).response.batch == ECHO.batch


def test_unary_calls_that_never_send_their_request_block_no_other(fake, open_stream):
    for _ in range(4):
        open_stream(fake.channel.stream_unary(fake.descriptor.unary_method.path).future)
    assert fake.stub.Carry(ECHO, timeout=TIMEOUT_S).batch == ECHO.batch


def test_compressed_requests_are_refused(fake):
    request = make_request(data=bytes(MIB))
    assert (
        fake.stub.Carry.future(request, compression=grpc.Compression.Gzip).code() == StatusCode.UNIMPLEMENTED
    )


@pytest.mark.acceptance
@pytest.mark.parametrize("settings", [{"threads": 2}, {"threads": 16}, {"workers": 2}], ids=str)
@pytest.mark.parametrize("use_streams", [False, True])
def test_sixty_concurrent_calls_of_32_mib_add_under_500_mb(start_service, open_stream, settings, use_streams):
    service = start_service("ue", models="context", **settings)
    csi = serialise_csi(np.random.default_rng(0).random((1024, 128, 64), np.float32).view(np.complex64))
    request = EncodeRequest(model="context", config={"shape": (128, 32)}, csi=csi)
    channels = [
        grpc.insecure_channel(service.address, [*MESSAGE_OPTIONS, ("grpc.use_local_subchannel_pool", 1)])
        for _ in range(20)
    ] * 3
    initial_bytes = service.read_memory_bytes()
    if use_streams:  # They are all idle, with a read pending, before any request is sent.
        streams = [
            open_stream(each.stream_stream(service.descriptor.stream_method.path)) for each in channels
        ]
        service.wait_for_metric("csilink_open_streams", 60)
        data = EncodeStreamRequest(request=request).SerializeToString()
        for requests, _ in streams:
            requests.put(data)
        calls = [call for _, call in streams]
    else:
        path, data = service.descriptor.unary_method.path, request.SerializeToString()
        calls = [channel.unary_unary(path).future(data) for channel in channels]
    wait_until(lambda: service.read_metric(REQUESTS) >= 58)  # The last two are refused, or still running.
    added_bytes = service.read_memory_bytes("VmHWM") - initial_bytes
    codes = Counter(call.code().name for call in calls if call.done())
    cancel_calls(calls)
    print(f"{dict(codes)}; peak memory +{added_bytes / 1e6:.0f} MB")
    assert codes["RESOURCE_EXHAUSTED"] and added_bytes < 500e6 and service.is_healthy()


@pytest.mark.acceptance
def test_sixty_idle_decode_streams_add_under_500_mb(start_service, open_stream):
    service = start_service("bs", models="context")
    batch = {"reports": [{"outcome": "OUTCOME_CRC_FAILED"}] * 1024}
    message = DecodeStreamRequest(
        request={"model": "context", "config": {"shape": (128, 32)}, "batch": batch}
    )
    initial_bytes = service.read_memory_bytes()
    for _ in range(60):
        result = exchange_messages(open_stream(service.stub.DecodeStream), message)
        assert len(result.response.csi.data) == 32 * MIB
    added_bytes = service.read_memory_bytes("VmHWM") - initial_bytes
    print(f"peak memory +{added_bytes / 1e6:.0f} MB")
    assert added_bytes < 500e6 and service.read_metric("csilink_open_streams") == 60
