"""A blocking connection to one service, which raises csilink's errors."""

import time
import weakref
from collections import deque
from queue import SimpleQueue
from typing import Any

import grpc
from grpc import StatusCode

from csilink.csi.errors import ServiceError
from csilink.rpc.client.channels import create_channel, is_serving
from csilink.rpc.client.target import RETRYABLE_ERRORS, ServiceTarget
from csilink.v1 import models_pb2, models_pb2_grpc

_MAX_STREAM_REQUESTS, _MAX_STREAM_AGE_S = 32, 1.0
_MAX_STREAM_REQUEST_BYTES = 1 << 20
_STATUS_CODES = {code.value[0]: code for code in StatusCode}


class Connection:
    """Threads may share it.

    Small requests use streams, which have half the overhead of unary calls. Large requests are unary, because
    the service can then read them in turn. So are retries, which the limit on open streams must not block.
    """

    def __init__(self, target: ServiceTarget) -> None:
        self._target = target
        self._channel: grpc.Channel = create_channel(target.address, target.settings)
        unary, stream = target.service.unary_method, target.service.stream_method
        self._stream_request_type = stream.request_type
        self._call_unary = self._channel.unary_unary(
            unary.path, unary.request_type.SerializeToString, unary.response_type.FromString
        )
        self._open_stream = self._channel.stream_stream(
            stream.path, stream.request_type.SerializeToString, stream.response_type.FromString
        )
        self._idle_streams: deque[_Stream] = deque()

    def check_ready(self) -> None:
        """Connect, and raise `ServiceError` unless a replica of the expected service is SERVING."""
        target = self._target
        try:
            is_ready = is_serving(self._channel, target.settings, target.service.full_name)
        except grpc.RpcError as error:
            if error.code() in (StatusCode.NOT_FOUND, StatusCode.UNIMPLEMENTED):
                raise ServiceError(
                    f"{target.address} is not a {target.service.name} service; check the addresses"
                ) from None
            raise target.make_unavailable_error(error.details() or "") from None
        if not is_ready:
            raise target.make_unavailable_error("unhealthy")

    def list_models(self) -> dict[str, models_pb2.ModelInfo]:
        """Return the models that the service offers, by id."""
        stub = models_pb2_grpc.ModelServiceStub(self._channel)
        try:
            response = stub.ListModels(
                models_pb2.ListModelsRequest(), timeout=self._target.settings.timeout_s
            )
        except grpc.RpcError as error:
            raise self._target.make_error(error.code(), error.details()) from None
        return {info.id: info for info in response.models}

    def send_request(self, request: Any) -> Any:
        """Return the response to `request`, retrying while the replicas are unavailable or busy."""
        delays = self._target.generate_backoff_delays()
        use_stream = request.ByteSize() <= _MAX_STREAM_REQUEST_BYTES
        while True:
            try:
                return self._send_once(request, use_stream)
            except RETRYABLE_ERRORS:
                if (delay_s := next(delays, None)) is None:
                    raise
            time.sleep(delay_s)
            use_stream = False

    def close(self) -> None:
        """Close the channel, which cancels the calls in flight."""
        self._idle_streams.clear()
        self._channel.close()

    def _send_once(self, request: Any, use_stream: bool) -> Any:
        try:
            if not use_stream:
                return self._call_unary(request, timeout=self._target.settings.timeout_s)
            stream = self._acquire_stream()
            result = stream.exchange_messages(self._stream_request_type(request=request))
        except grpc.RpcError as error:
            raise self._target.make_error(error.code(), error.details()) from None
        if result.HasField("refusal"):
            raise self._target.make_error(_STATUS_CODES[result.refusal.code], result.refusal.message)
        self._idle_streams.append(stream)
        return result.response

    def _acquire_stream(self) -> _Stream:
        try:
            while not (stream := self._idle_streams.pop()).is_reusable():
                pass
        except IndexError:
            return _Stream(self._open_stream, self._target.settings.timeout_s)
        return stream


class _Stream:
    """Carries one request at a time, and closes when it is garbage-collected.

    gRPC balances whole streams and gives each one deadline. Because a stream is soon replaced, requests still
    spread over the replicas, and each has a deadline at most 10% longer than `timeout_s`.
    """

    def __init__(self, open_stream: grpc.StreamStreamMultiCallable[Any, Any], timeout_s: float) -> None:
        max_age_s = min(_MAX_STREAM_AGE_S, timeout_s / 10)
        self._expiry_time, self._remaining_requests = time.monotonic() + max_age_s, _MAX_STREAM_REQUESTS
        self._requests: SimpleQueue[Any] = SimpleQueue()
        self._responses = open_stream(iter(self._requests.get, None), timeout=timeout_s + max_age_s)
        weakref.finalize(self, self._requests.put, None)

    def is_reusable(self) -> bool:
        return (
            self._remaining_requests > 0
            and time.monotonic() < self._expiry_time
            and self._responses.is_active()
        )

    def exchange_messages(self, message: Any) -> Any:
        self._remaining_requests -= 1
        self._requests.put(message)
        try:
            return next(self._responses)
        except KeyboardInterrupt:
            self._responses.cancel()
            raise
