"""A service's unary and streaming RPC: admission, the queue, metrics and logs around each request."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast

import grpc
from grpc import StatusCode

from csilink.csi.errors import CsilinkError
from csilink.rpc.limits import MAX_MESSAGE_BYTES, MAX_OPEN_STREAMS, MAX_OPEN_UNARY_CALLS
from csilink.rpc.parsing import parse_request
from csilink.rpc.server.logs import format_report_id, is_level_enabled, log_event
from csilink.rpc.server.metrics import Metrics
from csilink.rpc.server.receiver import Context, Receiver
from csilink.rpc.server.service import MAX_SMALL_WORK, Service
from csilink.rpc.server.work_queue import Job, WorkQueue
from csilink.rpc.server.worker import Response
from csilink.rpc.status import CANCELLED, BusyError, Failure
from csilink.v1.report_pb2 import Refusal

type _Result = bytes | Failure
type _OpenCalls = dict[asyncio.Task[Any], int]
"""gRPC's task for each call, which lasts until its last message is sent, and the bytes reserved for it."""

_STOPPING = Failure(StatusCode.UNAVAILABLE, "the service is stopping")
_MAX_SMALL_BYTES = 8 * MAX_SMALL_WORK
_CANCELLATION_GRACE_S = 0.8
"""A worker that has not reached a cancellation check by then is interrupted."""


class RequestHandler:
    """Serves the RPCs of `service` from `queue`. All its methods but one run on the event loop.

    Args:
        max_reserved_bytes: The limit on the total size of large requests, from admission until their
            responses are sent.
    """

    def __init__(self, service: Service, queue: WorkQueue, metrics: Metrics, max_reserved_bytes: int) -> None:
        self.receiver = Receiver(lambda failure: self._record_failure(None, failure))
        self._service, self._queue, self._metrics = service, queue, metrics
        self._unary, self._stream = service.descriptor.unary_method, service.descriptor.stream_method
        self._max_reserved_bytes = max_reserved_bytes
        self._unary_calls: _OpenCalls = {}
        self._streams: _OpenCalls = {}
        self._is_draining = False
        metrics.open_streams.set_function(self._streams.__len__)

    def get_routes(self) -> dict[str, grpc.RpcMethodHandler[bytes, bytes]]:
        """Return the handlers by method name.

        They take bytes, because gRPC would answer UNKNOWN to a request that it cannot parse. The unary RPC is
        registered as client-streaming, which is the same on the wire, so that gRPC does not read it early.
        """
        return {
            self._unary.name: grpc.stream_unary_rpc_method_handler(self._handle_unary),
            self._stream.name: grpc.stream_stream_rpc_method_handler(self._handle_stream),
        }

    async def drain_calls(self, timeout_s: float) -> None:
        """End each stream after its current response, and wait up to `timeout_s` for all calls to end."""
        self._is_draining = True
        self.receiver.abort_streams(_STOPPING)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while tasks := [*self._unary_calls, *self._streams]:
                    await asyncio.wait(tasks)

    # The traceback of an abort keeps its frames until a garbage collection, and an idle stream keeps its
    # frame indefinitely. So no local variable of these two methods may refer to a request or a response.

    async def _handle_unary(self, _: AsyncIterator[bytes], context: Context) -> bytes:
        await self._open_call(context, self._unary_calls, MAX_OPEN_UNARY_CALLS, "unary calls")
        result = await self._process_request(context, is_stream=False)
        if not isinstance(result, bytes):
            failure = result or Failure(StatusCode.INVALID_ARGUMENT, "the call has no request")
            await context.abort(failure.code, failure.message)
        return result

    async def _handle_stream(self, _: AsyncIterator[bytes], context: Context) -> None:
        task = await self._open_call(context, self._streams, MAX_OPEN_STREAMS, "streams")
        while not self._is_draining:
            if not await self._write_result(context, await self._process_request(context, is_stream=True)):
                return
            self._streams[task] = 0
        await context.abort(_STOPPING.code, _STOPPING.message)

    async def _write_result(self, context: Context, result: _Result | None) -> bool:
        if isinstance(result, Failure):
            refusal = Refusal(code=result.code.value[0], message=result.message)
            result = self._stream.response_type(refusal=refusal).SerializeToString()
        if result is not None:
            await context.write(result)
        return result is not None

    async def _open_call(
        self, context: Context, calls: _OpenCalls, limit: int, noun: str
    ) -> asyncio.Task[Any]:
        if len(calls) >= limit:
            error = BusyError(f"the service has {limit} open {noun}, which is its limit; retry later")
            failure = self._record_failure(None, Failure.from_error(error))
            await context.abort(failure.code, failure.message)
        task = _get_current_task()
        calls[task] = 0
        task.add_done_callback(calls.pop)
        return task

    async def _process_request(self, context: Context, is_stream: bool) -> _Result | None:
        """Read the call's next request, and return its serialised response. None means that it has none."""
        data = await (self.receiver.read_stream if is_stream else self.receiver.read_unary)(context)
        if data is None:
            return None
        loop, request = asyncio.get_running_loop(), None
        future: asyncio.Future[_Result] = loop.create_future()

        def on_response(response: Response, queue_s: float) -> None:
            result = self._finish_response(request, response, queue_s, is_stream)
            loop.call_soon_threadsafe(_set_result, future, result)

        try:
            self._reserve_bytes(len(data), is_stream)
            request = parse_request((self._stream if is_stream else self._unary).request_type, data)
            request = request.request if is_stream else request
            del data
            cost = self._service.estimate_cost(request)
            # CSI above half a message is invalid, and the worker reports that.
            self._reserve_bytes(min(cost.csi_bytes, MAX_MESSAGE_BYTES // 2), is_stream)
            self._queue.submit_job(job := Job(request, cost.work, on_response))
        except CsilinkError as error:
            return self._record_failure(request, Failure.from_error(error))
        try:
            result = await future
        except asyncio.CancelledError:
            if self._queue.cancel_job(job):
                loop.call_later(_CANCELLATION_GRACE_S, self._interrupt_job, job)
            self._record_failure(request, CANCELLED)
            raise
        if isinstance(result, Failure):
            return self._record_failure(request, result)
        self._metrics.requests(self._unary.name, "OK").inc()
        return result

    def _reserve_bytes(self, byte_count: int, is_stream: bool) -> None:
        """Raise the call's reservation to `byte_count`. Small requests need none: their number is bounded."""
        calls, task = self._streams if is_stream else self._unary_calls, _get_current_task()
        if byte_count <= max(_MAX_SMALL_BYTES, calls[task]):
            return
        calls[task] = 0
        if (
            byte_count + sum([*self._unary_calls.values(), *self._streams.values()])
            > self._max_reserved_bytes
        ):
            raise BusyError(
                f"the service's queue is full ({self._max_reserved_bytes >> 20} MiB of large requests); "
                "lower the load, or add workers or replicas"
            )
        calls[task] = byte_count

    def _interrupt_job(self, job: Job) -> None:
        if self._queue.interrupt_job(job):
            asyncio.get_running_loop().call_later(_CANCELLATION_GRACE_S, self._interrupt_job, job)

    def _finish_response(self, request: Any, response: Any, queue_s: float, is_stream: bool) -> _Result:
        """Record and serialise `response`. This can be slow, so it runs on the worker's thread."""
        self._metrics.queue_seconds.observe(queue_s)
        if isinstance(response, Failure):
            return response
        try:
            response.timing.queue_seconds = queue_s
            outcomes = self._service.record_metrics(self._metrics, request, response)
            if is_level_enabled(logging.DEBUG):
                seconds = {"queue": queue_s, **response.seconds_per_report}
                for report, outcome in outcomes:
                    report_id = format_report_id(report)
                    log_event(logging.DEBUG, "report", report_id=report_id, outcome=outcome, seconds=seconds)
            message = self._stream.response_type(response=response) if is_stream else response
            return cast(bytes, message.SerializeToString())
        except Exception as error:
            return Failure.from_error(error)

    def _record_failure(self, request: Any, failure: Failure) -> Failure:
        self._metrics.requests(self._unary.name, failure.code.name).inc()
        level = logging.ERROR if failure.trace else logging.DEBUG
        if is_level_enabled(level):
            reports = () if request is None else self._service.get_reports(request)
            fields = {"code": failure.code.name, "cause": failure.message, "trace": failure.trace or None}
            log_event(
                level, "not answered", report_id=format_report_id(reports[0]) if reports else None, **fields
            )
        return failure


def _set_result(future: asyncio.Future[_Result], result: _Result) -> None:
    if not future.cancelled():
        future.set_result(result)


def _get_current_task() -> asyncio.Task[Any]:
    return cast(asyncio.Task[Any], asyncio.current_task())
