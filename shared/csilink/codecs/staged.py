"""The four stages of a codec that sends bits, written once over batches."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol, Self

import numpy as np

from csilink.codecs.base import Codec, Decoded, Encoded, noting_corruption
from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.csi.arrays import ComplexArray, FloatArray
from csilink.csi.payload import BitPayload


class QuantisedBatch(Protocol):
    """The integers that a batch of payloads carries. A list with one item per report qualifies."""

    def __getitem__(self, reports: slice, /) -> Self: ...


class StagedCodec[Batch: QuantisedBatch](Codec[BitPayload]):
    """CSI → `analyse` → `pack` → payloads → `unpack` → `synthesise` → CSI, each stage timed.

    Every stage gets a resolved config and at least one report. One that can run for long calls
    `clock.check_cancelled` as it goes.
    """

    payload_type = BitPayload

    @abstractmethod
    def analyse(
        self, csi: ComplexArray, config: ReportConfig, clock: StageClock
    ) -> tuple[Batch, FloatArray | None]:
        """Quantise `csi` [report, ...].

        Returns:
            The batch, and the fraction of each report's energy in dropped delay taps, or None.
        """

    @abstractmethod
    def pack(self, batch: Batch, config: ReportConfig, clock: StageClock) -> Sequence[BitPayload]:
        """Return one payload for each report of `batch`."""

    @abstractmethod
    def unpack(
        self, payloads: Sequence[BitPayload], config: ReportConfig, clock: StageClock, corrupt: dict[int, str]
    ) -> Batch:
        """Invert `pack` exactly.

        A corrupt payload gets its reason in `corrupt`, under its index, and any valid entry in the batch.
        """

    @abstractmethod
    def synthesise(self, batch: Batch, config: ReportConfig, clock: StageClock) -> ComplexArray:
        """Reconstruct complex64 [report, ...], in the shape that `analyse` takes."""

    def _encode(self, csi: ComplexArray, config: ReportConfig, clock: StageClock) -> Encoded[BitPayload]:
        with clock.timing("lossy_encode"):
            batch, truncated = self.analyse(csi, config, clock)
        with clock.timing("entropy_encode"):
            payloads = self.pack(batch, config, clock)
        return Encoded(payloads, np.full(len(csi), np.nan) if truncated is None else truncated)

    def _decode(self, payloads: Sequence[BitPayload], config: ReportConfig, clock: StageClock) -> Decoded:
        return self._decode_in_slices(payloads, config, clock, len(payloads))

    def _decode_batch_invariant(
        self, payloads: Sequence[BitPayload], config: ReportConfig, clock: StageClock
    ) -> Decoded:
        # `unpack` is exact at any batch size, but the rounding of `synthesise` need not be.
        return self._decode_in_slices(payloads, config, clock, 1)

    def _decode_in_slices(
        self, payloads: Sequence[BitPayload], config: ReportConfig, clock: StageClock, slice_size: int
    ) -> Decoded:
        corrupt: dict[int, str] = {}
        with clock.timing("lossless_decode"):
            batch = self.unpack(payloads, config, clock, corrupt)
        with clock.timing("lossy_decode"):
            slices = (batch[start : start + slice_size] for start in range(0, len(payloads), slice_size))
            return Decoded(np.concatenate([self.synthesise(part, config, clock) for part in slices]), corrupt)


def unpack_each[Report](
    payloads: Sequence[BitPayload], unpack: Callable[[BitPayload], Report], corrupt: dict[int, str]
) -> list[Report | None]:
    """`StagedCodec.unpack` for a scheme that parses one payload at a time. A corrupt one gives None."""
    reports: list[Report | None] = [None] * len(payloads)
    for index, payload in enumerate(payloads):
        with noting_corruption(corrupt, index):
            reports[index] = unpack(payload)
    return reports
