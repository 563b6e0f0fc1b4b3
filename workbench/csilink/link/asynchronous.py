"""The asyncio client of running services, for programs with many calls in flight."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from csilink.codecs.capabilities import Capabilities
from csilink.codecs.config import ReportConfig
from csilink.csi.arrays import validate_csi_batch
from csilink.csi.errors import InputError
from csilink.link.conditions import Conditions
from csilink.link.endpoints import build_targets, connect_services
from csilink.link.feedback import SlotFeedback
from csilink.link.noise import NoiseAllocator, UeId, add_estimation_noise
from csilink.link.pipeline import BatchResponses, Exchange, ReportParameters, ReportPipeline
from csilink.link.session import SlotPipeline
from csilink.link.tensors import convert_to_numpy
from csilink.phy.config import UplinkConfig
from csilink.rpc.client.async_connection import AsyncConnection
from csilink.rpc.limits import check_batch
from csilink.v1 import models_pb2

__all__ = ["AsyncLink", "AsyncSession", "BatchResponses"]


@dataclass(frozen=True)
class AsyncLink:
    """Create one with `connect`.

    Attributes:
        info: The model, as the BS lists it.
        ue: The connection to the UE service.
        channel: The connection to the channel service.
        bs: The connection to the BS service.
    """

    info: models_pb2.ModelInfo
    ue: AsyncConnection
    channel: AsyncConnection
    bs: AsyncConnection
    _noise: NoiseAllocator = field(default_factory=NoiseAllocator, repr=False)

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, model: str, *, ue: str, channel: str, bs: str, **settings: Any
    ) -> AsyncIterator[Self]:
        """Yield a connected link. The arguments are those of `Link.remote`."""
        targets = build_targets(ue, channel, bs, settings)
        with ExitStack() as checks:
            _, info = await asyncio.to_thread(connect_services, checks, model, targets)
        async with AsyncExitStack() as stack:
            connections = (aclosing(AsyncConnection(target)) for target in targets)
            to_ue, to_channel, to_bs = [await stack.enter_async_context(each) for each in connections]
            yield cls(info, to_ue, to_channel, to_bs)

    def session(self, **settings: Any) -> AsyncSession:
        """Start a slot loop, as `Link.session` does."""
        capabilities = Capabilities.from_settings(self.info.settings)
        return AsyncSession(SlotPipeline(self.info.id, capabilities, self._noise, **settings), self)

    async def feed_back(
        self,
        batch: ArrayLike,
        config: ReportConfig,
        uplink: UplinkConfig | None = None,
        first_index: int | None = None,
        conditions: Conditions | None = None,
    ) -> BatchResponses:
        """Send a batch through the three services, in one call to each. Cancelling stops their work.

        Args:
            batch: Complex [report, *config.input_shape], NumPy or torch.
            config: The reports' config.
            uplink: By default a perfect one.
            first_index: Report i gets the noise of (`uplink.seed`, `first_index` + i). With neither of the
                two given, the indices continue from the last such call on this link.
            conditions: Its `downlink_snr_db` applies. Its `estimation_snr_db` adds noise; that of `config`
                informs the codec of it.
        """
        csi, uplink = (
            validate_csi_batch(convert_to_numpy(batch), config.input_shape),
            uplink or UplinkConfig(),
        )
        check_batch(len(csi), config.input_shape)
        first_index = self._noise.allocate_indices(
            len(csi), first_index, has_seed="seed" in uplink.model_fields_set
        )
        indices, conditions = range(first_index, first_index + len(csi)), conditions or Conditions()
        if conditions.predict or conditions.report_every:
            raise InputError("predict and report_every need consecutive slots; use AsyncLink.session")
        if (snr_db := conditions.estimation_snr_db) is not None and len(csi):
            reports = zip(csi, indices, strict=True)
            csi = np.stack(
                [add_estimation_noise(each, snr_db, uplink.seed, index) for each, index in reports]
            )
        pipeline = ReportPipeline(self.info.id, [ReportParameters(config, uplink, conditions)])
        return await self.run_exchange(pipeline.exchange_batch(csi, indices))

    async def run_exchange[T](self, exchange: Exchange[T]) -> T:
        """Send each request of `exchange` to its service, and return the exchange's result."""
        connections, response = {"encode": self.ue, "carry": self.channel, "decode": self.bs}, None
        while True:
            try:
                method, request = exchange.send(response)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            response = await connections[method].send_request(request)


class AsyncSession:
    """A `Session` whose methods are coroutines. Concurrent calls run in the order in which they started."""

    def __init__(self, pipeline: SlotPipeline, link: AsyncLink) -> None:
        self._pipeline, self._link, self._lock = pipeline, link, asyncio.Lock()

    async def report(self, csi: Any, ue_ids: Sequence[UeId] | None = None, **settings: Any) -> SlotFeedback:
        """See `Session.report`. A cancelled call leaves the session unchanged."""
        async with self._lock:
            return await self._link.run_exchange(self._pipeline.exchange_slot(csi, ue_ids, settings))

    async def remove_ues(self, ue_ids: Sequence[UeId]) -> None:
        """See `Session.remove_ues`."""
        async with self._lock:
            self._pipeline.remove_ues(ue_ids)
