"""An asyncio connection to one service, which raises csilink's errors."""

import asyncio
from typing import Any

import grpc

from csilink.rpc.client.channels import create_channel
from csilink.rpc.client.target import RETRYABLE_ERRORS, ServiceTarget


class AsyncConnection:
    """It makes unary calls, so any number may be in flight, each balanced and cancelled separately."""

    def __init__(self, target: ServiceTarget) -> None:
        self._target, method = target, target.service.unary_method
        self._channel: grpc.aio.Channel = create_channel(target.address, target.settings, grpc.aio)
        self._call_unary = self._channel.unary_unary(
            method.path, method.request_type.SerializeToString, method.response_type.FromString
        )

    async def send_request(self, request: Any) -> Any:
        """Return the response to `request`, retrying while the replicas are unavailable or busy."""
        delays = self._target.generate_backoff_delays()
        while True:
            try:
                return await self._send_once(request)
            except RETRYABLE_ERRORS:
                if (delay_s := next(delays, None)) is None:
                    raise
            await asyncio.sleep(delay_s)

    async def aclose(self) -> None:
        """Close the channel, which cancels the calls in flight."""
        await self._channel.close()

    async def _send_once(self, request: Any) -> Any:
        try:
            return await self._call_unary(request, timeout=self._target.settings.timeout_s)
        except grpc.aio.AioRpcError as error:
            raise self._target.make_error(error.code(), error.details()) from None
