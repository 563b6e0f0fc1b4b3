"""The requests that carry a batch from the UE to the BS. Nothing here does I/O.

An `Exchange` is a generator that yields each request and is sent its response. `Endpoints.run_exchange`
drives one with blocking calls, and `AsyncLink` with asyncio.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Literal

from csilink.codecs.config import ReportConfig
from csilink.csi.arrays import ComplexArray
from csilink.csi.outcomes import Outcome
from csilink.link.conditions import Conditions
from csilink.phy.config import UplinkConfig
from csilink.rpc.serialisation import (
    deserialise_csi,
    get_outcome_name,
    serialise_csi,
    serialise_fields,
    serialise_states,
)
from csilink.v1 import bs_pb2, channel_pb2, report_pb2, ue_pb2

type Method = Literal["encode", "carry", "decode"]
type Exchange[T] = Generator[tuple[Method, Any], Any, T]


@dataclass(frozen=True)
class ReportParameters:
    """Everything that determines how one report is measured, coded and carried."""

    config: ReportConfig
    uplink: UplinkConfig
    conditions: Conditions


@dataclass(frozen=True)
class BatchResponses:
    """The three services' responses for one batch.

    Attributes:
        encoded: From the UE.
        carried: From the channel.
        decoded: From the BS.
        seconds: The wall-clock time of the three calls.
    """

    encoded: ue_pb2.EncodeResponse
    carried: channel_pb2.CarryResponse
    decoded: bs_pb2.DecodeResponse
    seconds: float = 0.0

    @property
    def csi(self) -> ComplexArray:
        """What the BS reconstructed, complex64 [report, ...]. It is zero for a lost report."""
        return deserialise_csi(self.decoded.csi)

    @property
    def outcomes(self) -> list[Outcome]:
        """One for each report."""
        return [get_outcome_name(verdict.outcome) for verdict in self.decoded.verdicts]


class ReportPipeline:
    """Builds the requests for a model and a set of parameters.

    Args:
        model: The model's id.
        parameters: One entry for all reports, or one for each report of the batch.
        refuse_small_grant: Raise `InputError` if no report of a batch fits its grant.
    """

    def __init__(
        self, model: str, parameters: Sequence[ReportParameters], *, refuse_small_grant: bool = True
    ) -> None:
        self._model, self._refuse_small_grant = model, refuse_small_grant
        config, config_overrides = _split_common_fields([vars(each.config) for each in parameters])
        uplink, uplink_overrides = _split_common_fields([vars(each.uplink) for each in parameters])
        self._downlink, downlink_overrides = _split_common_fields(
            [{"downlink_snr_db": each.conditions.downlink_snr_db} for each in parameters]
        )
        self._config = serialise_fields(config, report_pb2.ReportConfig)
        self._uplink = serialise_fields(uplink, channel_pb2.UplinkConfig)
        self._overrides = [
            channel_pb2.ReportParameters(
                config=serialise_fields(config, report_pb2.ReportConfig) if config else None,
                uplink=serialise_fields(uplink, channel_pb2.UplinkConfig) if uplink else None,
                **downlink,
            )
            for config, uplink, downlink in zip(
                config_overrides, uplink_overrides, downlink_overrides, strict=True
            )
            if config or uplink or downlink
        ]

    def exchange_batch(
        self,
        csi: ComplexArray,
        indices: Sequence[int],
        ue_states: Sequence[bytes] = (),
        bs_states: Sequence[bytes] = (),
    ) -> Exchange[BatchResponses]:
        """Send a batch through the three services, in one call to each.

        Args:
            csi: The encoder's input, complex [report, *config.input_shape].
            indices: With the seed, each determines its report's noise.
            ue_states: Each report's codec state at the UE; by default empty.
            bs_states: The same at the BS.
        """
        estimates = serialise_csi(csi)
        links: dict[str, Any] = {"uplink": self._uplink, "parameters": self._overrides}
        codec: dict[str, Any] = {"model": self._model, "config": self._config, **links}
        started = perf_counter()
        request = ue_pb2.EncodeRequest(
            csi=estimates,
            indices=indices,
            states=serialise_states(ue_states),
            allow_small_grant=not self._refuse_small_grant,
            **self._downlink,
            **codec,
        )
        encoded = yield "encode", request
        carried = yield "carry", channel_pb2.CarryRequest(batch=encoded.batch, **links)
        states = serialise_states(bs_states)
        decoded = yield "decode", bs_pb2.DecodeRequest(batch=carried.batch, states=states, **codec)
        return BatchResponses(encoded, carried, decoded, perf_counter() - started)


def _split_common_fields(records: Sequence[Mapping[str, Any]]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the fields on which all `records` agree, and each record's values of the other fields."""
    first = records[0]
    varying = [name for name in first if any(record[name] != first[name] for record in records)]
    common = {name: value for name, value in first.items() if name not in varying}
    return common, [{name: record[name] for name in varying} for record in records]
