"""Reading requests, with a bound on the bytes that gRPC buffers before it delivers them.

HTTP/2 flow control admits only 64 KiB of a call until the server reads from it. A read then buffers a whole
message, whose size Python cannot learn in advance. So unary calls are read two at a time. An idle stream
always has a read pending, so for streams the sockets' byte counters show when too much has arrived.
"""

import asyncio
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc
from grpc import StatusCode

from csilink.rpc.limits import MAX_MESSAGE_BYTES
from csilink.rpc.server.allocator import release_free_memory
from csilink.rpc.status import Failure

type Context = grpc.aio.ServicerContext[bytes, bytes]

RECEIVE_OPTIONS = [
    ("grpc.http2.bdp_probe", 0),  # It would widen each call's window to many megabytes.
    ("grpc.http2.max_frame_size", 1 << 20),  # The probe would have raised this too.
    ("grpc.compression_enabled_algorithms_bitset", 1),  # No compression: it would evade the byte counters.
]
_CONCURRENT_READS = 2
_MAX_UNREAD_BYTES = MAX_MESSAGE_BYTES + (8 << 20)
"""One message of the maximum size never reaches it."""
_READ_LEASE_S = 1.0
"""A slow upload then stops counting against `_CONCURRENT_READS`, so that it cannot block other calls."""
_POLL_INTERVAL_S = 0.02
_LARGE_MESSAGE_BYTES = 16 << 20
_CALL_OVERHEAD_BYTES = 512
"""An upper estimate of a call's headers and control frames. Framing and TLS add less than 1%."""
_TCP_INFO = struct.Struct("128xQ")
"""`tcpi_bytes_received` in Linux's `struct tcp_info`."""
_OVERLOADED = Failure(
    StatusCode.RESOURCE_EXHAUSTED,
    f"the service is receiving more than {_MAX_UNREAD_BYTES >> 20} MiB of requests at once; retry later",
)


class Receiver:
    """Every request of a service is read through one of these, on the event loop.

    Args:
        on_refusal: Called for each read that is aborted to limit memory.

    Attributes:
        port: The service's gRPC port.
    """

    def __init__(self, on_refusal: Callable[[Failure], object]) -> None:
        self.port, self._on_refusal = 0, on_refusal
        self._abort_tasks: set[asyncio.Task[None]] = set()
        self._read_permits = asyncio.Semaphore(_CONCURRENT_READS)
        self._unary_reads: dict[Context, None] = {}  # Both are sets, ordered by age.
        self._stream_reads: dict[Context, None] = {}
        self._unread_bytes = 0.0
        self._byte_counters: dict[object, int] | None = None
        self._monitor: asyncio.Task[None] | None = None

    async def read_unary(self, context: Context) -> bytes | None:
        """Return the request of a unary call, or None if it has none."""
        await self._read_permits.acquire()
        lease = asyncio.get_running_loop().create_future()
        lease.add_done_callback(lambda _: self._read_permits.release())
        timer = asyncio.get_running_loop().call_later(_READ_LEASE_S, lease.cancel)
        try:
            return await self._read_message(context, self._unary_reads)
        finally:
            timer.cancel()
            lease.cancel()

    async def read_stream(self, context: Context) -> bytes | None:
        """Return the next request of a stream, or None at its end."""
        return await self._read_message(context, self._stream_reads)

    def abort_streams(self, failure: Failure) -> None:
        """End every stream that is between requests."""
        for context in list(self._stream_reads):
            self._abort_read(context, failure)

    async def _read_message(self, context: Context, reads: dict[Context, None]) -> bytes | None:
        reads[context] = None
        if self._monitor is None and self._count_reads() > _CONCURRENT_READS:
            self._monitor = asyncio.create_task(self._monitor_sockets())
        try:
            data: Any = await context.read()
        finally:
            reads.pop(context, None)
        if not isinstance(data, bytes) or context.done():
            return None
        self._unread_bytes -= 1.01 * len(data) + _CALL_OVERHEAD_BYTES
        if len(data) > _LARGE_MESSAGE_BYTES:
            self._limit_unread_bytes()  # Copying such messages keeps the event loop from its timers.
            release_free_memory()
        return data

    def _count_reads(self) -> int:
        return len(self._unary_reads) + len(self._stream_reads)

    async def _monitor_sockets(self) -> None:
        try:
            await asyncio.sleep(_POLL_INTERVAL_S)  # Most bursts of small requests are over by then.
            while self._count_reads() > _CONCURRENT_READS:
                self._limit_unread_bytes()
                await asyncio.sleep(_POLL_INTERVAL_S)
        finally:
            self._monitor = self._byte_counters = None

    def _limit_unread_bytes(self) -> None:
        """Refuse all pending reads but the oldest, if too many received bytes are still unread."""
        if self._monitor is None:
            return
        counters = _read_byte_counters(self.port)
        previous = counters if self._byte_counters is None else self._byte_counters
        received_bytes = sum(count - previous.get(peer, 0) for peer, count in counters.items())
        self._byte_counters, self._unread_bytes = counters, max(0.0, self._unread_bytes + received_bytes)
        if self._unread_bytes > _MAX_UNREAD_BYTES:
            self._unread_bytes = 0.0
            for context in [*self._unary_reads, *self._stream_reads][_CONCURRENT_READS:]:
                self._abort_read(context, _OVERLOADED)
                self._on_refusal(_OVERLOADED)

    def _abort_read(self, context: Context, failure: Failure) -> None:
        """The task starts at once, and is not awaited: a stalled client may never accept the status."""
        self._unary_reads.pop(context, None)
        self._stream_reads.pop(context, None)
        task = asyncio.Task(_abort_call(context, failure), loop=asyncio.get_running_loop(), eager_start=True)
        self._abort_tasks.add(task)
        task.add_done_callback(self._abort_tasks.discard)


async def _abort_call(context: Context, failure: Failure) -> None:
    with suppress(grpc.aio.BaseError):
        await context.abort(failure.code, failure.message)


def _read_byte_counters(port: int) -> dict[object, int]:
    """Return the bytes received so far on each TCP connection to the local `port`, by peer address."""
    counters: dict[object, int] = {}
    for descriptor in os.listdir("/proc/self/fd"):  # noqa: PTH208
        with suppress(OSError):  # It is not a connected socket.
            connection = socket.socket(fileno=int(descriptor))
            try:
                if (
                    connection.family in (socket.AF_INET, socket.AF_INET6)
                    and connection.getsockname()[1] == port
                ):
                    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                    (counters[connection.getpeername()],) = _TCP_INFO.unpack(info)
            finally:
                connection.detach()  # gRPC owns it.
    return counters
