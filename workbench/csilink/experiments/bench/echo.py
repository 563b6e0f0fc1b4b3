"""Bare gRPC echoes, the floor under the services: grpc.aio on uvloop, with no parsing, thread or metric."""

import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

import grpc
import uvloop

Echo = Callable[[int, int], object]
"""Sends the first number of bytes, and waits for a response of the second."""

_SIZE_BYTES = 4


@contextmanager
def start_echo_server() -> Iterator[dict[str, Echo]]:
    """A server in a child process, and a blocking call to it of each kind: "unary" and "stream"."""
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        address = f"127.0.0.1:{int(child.stdout.readline())}"
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            outbox: SimpleQueue[bytes] = SimpleQueue()
            unary: Any = channel.unary_unary("/Echo/Unary")
            stream: Any = channel.stream_stream("/Echo/Stream")
            responses: Iterator[bytes] = stream(iter(outbox.get, b""))

            def send_stream_echo(sent: int, response_size: int) -> bytes:
                outbox.put(_build_request(sent, response_size))
                return next(responses)

            yield {
                "unary": lambda sent, response_size: unary(_build_request(sent, response_size)),
                "stream": send_stream_echo,
            }
            outbox.put(b"")


def _build_request(sent: int, response_size: int) -> bytes:
    return response_size.to_bytes(_SIZE_BYTES).ljust(sent)


async def _handle_unary(request: bytes, _: object) -> bytes:
    return bytes(int.from_bytes(request[:_SIZE_BYTES]))


async def _handle_stream(requests: AsyncIterator[bytes], context: object) -> AsyncIterator[bytes]:
    async for request in requests:
        yield await _handle_unary(request, context)


async def _serve_until_stdin_closes() -> None:
    methods: dict[str, Any] = {
        "Unary": grpc.unary_unary_rpc_method_handler(_handle_unary),
        "Stream": grpc.stream_stream_rpc_method_handler(_handle_stream),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Echo", methods)])
    print(server.add_insecure_port("127.0.0.1:0"), flush=True)
    await server.start()
    await asyncio.to_thread(sys.stdin.read)
    await server.stop(None)


if __name__ == "__main__":
    uvloop.run(_serve_until_stdin_closes())
