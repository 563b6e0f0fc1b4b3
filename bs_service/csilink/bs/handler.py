"""The Decode handler: from reports to reconstructed CSI, with a verdict on each."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from csilink.codecs.base import noting_corruption
from csilink.codecs.clock import StageClock
from csilink.codecs.config import ReportConfig
from csilink.csi.errors import InputError, ModelMismatchError
from csilink.csi.payload import Payload
from csilink.rpc.grouping import group_by_config, resolve_reports
from csilink.rpc.limits import check_batch
from csilink.rpc.parsing import parse_config
from csilink.rpc.repository import ModelRepository, ResolvedModel
from csilink.rpc.serialisation import (
    deserialise_states,
    get_payload,
    is_lost,
    matches_digest,
    serialise_csi,
    serialise_states,
)
from csilink.v1 import bs_pb2, report_pb2


def handle_decode(
    repository: ModelRepository, request: bs_pb2.DecodeRequest, clock: StageClock | None = None
) -> bs_pb2.DecodeResponse:
    """Decode each report under its own parameters, in one batch for each distinct config.

    Args:
        repository: The models that `request` may name.
        request: See bs.proto.
        clock: Receives the time of each stage, and signals cancellation.

    Raises:
        InputError: The request is invalid, or its reports were encoded with another model or config.
    """
    (response,) = decode_requests(repository, [request], clock or StageClock())
    return response


def get_batch_key(request: bs_pb2.DecodeRequest) -> Hashable | None:
    """Return a key that is equal for requests that can be decoded together, or None if it must run alone.

    Only single reports are merged, because a larger call shares the LM's work already.
    """
    reports = request.batch.reports
    if len(reports) != 1 or not reports[0].HasField("bits") or is_lost(reports[0]):
        return None
    if request.parameters or request.states or reports[0].HasField("config"):
        return None
    # The uplink affects the config only through a grant that the payload was sized to.
    grant = reports[0].HasField("block_bits") and request.uplink.SerializeToString()
    return (
        request.model,
        request.config.SerializeToString(),
        request.batch.envelope.SerializeToString(),
        grant,
    )


def is_batchable(repository: ModelRepository, request: bs_pb2.DecodeRequest) -> bool:
    """Return whether decoding `request` together with others of its batch key is faster."""
    codec, config, _ = resolve_reports(repository, request, 1)[0].model
    return codec.supports_dynamic_batching(config) and not codec.is_stateful(config)


def decode_requests(
    repository: ModelRepository, requests: Sequence[bs_pb2.DecodeRequest], clock: StageClock
) -> list[bs_pb2.DecodeResponse]:
    """Return the response to one request, or to each of several batchable ones with the same batch key."""
    reports = [report for request in requests for report in request.batch.reports]
    check_batch(len(reports))
    resolved = resolve_reports(repository, requests[0], len(reports))
    codec, first_config, envelope = resolved[0].model
    check_batch(len(reports), first_config.input_shape)
    sent = requests[0].batch.envelope
    _check_fingerprint(sent, resolved[0].model)
    states = deserialise_states(requests[0].states, len(reports))

    payloads: dict[int, Payload] = {}
    corrupt: dict[int, str] = {}
    verdicts = [bs_pb2.Verdict() for _ in reports]
    for row, report in enumerate(reports):
        if is_lost(report):
            verdicts[row].outcome, verdicts[row].cause = report.outcome, resolved[row].grant_error
            continue
        if report.HasField("config") or sent.HasField("config"):
            _check_config(report.config if report.HasField("config") else sent.config, resolved[row].model)
        with noting_corruption(corrupt, row):
            payloads[row] = get_payload(report)

    shape = max(report.model.config.reconstructed_shape for report in resolved)  # Only the ranks differ.
    csi = np.zeros((len(reports), *shape), np.complex64)
    for config, rows in group_by_config(resolved, payloads).items():
        decoded = codec.decode_each(
            [payloads[row] for row in rows],
            config,
            clock,
            states=[states[row] for row in rows],
            batch_invariant=len(requests) > 1,
        )
        region: tuple[list[int] | slice, ...] = rows, *map(slice, decoded.csi.shape[1:])
        csi[region] = decoded.csi
        for position, row in enumerate(rows):
            if decoded.states:
                states[row] = decoded.states[position]
            if position in decoded.corrupt:
                corrupt[row] = decoded.corrupt[position]
                continue
            verdicts[row] = bs_pb2.Verdict(
                outcome=_verify_payload(reports[row], payloads[row]),
                rank=0 if decoded.ranks is None else int(decoded.ranks[position]),
                cqi=() if decoded.cqi is None else decoded.cqi[position].tolist(),
            )
    for row, reason in corrupt.items():
        verdicts[row] = bs_pb2.Verdict(outcome=report_pb2.OUTCOME_CORRUPT, cause=reason)

    size = len(reports) // len(requests)
    return [
        bs_pb2.DecodeResponse(
            csi=serialise_csi(csi[part]),
            verdicts=verdicts[part],
            seconds_per_report=clock.get_seconds_per_report(len(payloads)),
            decoded_together=len(payloads),
            config=envelope.config,
            states=serialise_states(states[part]),
        )
        for part in (slice(index * size, (index + 1) * size) for index in range(len(requests)))
    ]


def _verify_payload(report: report_pb2.Report, payload: Payload) -> report_pb2.Outcome.ValueType:
    if not report.sent_digest:
        return report_pb2.OUTCOME_UNCHECKED
    is_intact = matches_digest(report, payload)
    return report_pb2.OUTCOME_DELIVERED if is_intact else report_pb2.OUTCOME_MISSED_ERROR


def _check_fingerprint(sent: report_pb2.Envelope, expected: ResolvedModel) -> None:
    if sent.fingerprint and sent.fingerprint != expected.codec.fingerprint:
        raise ModelMismatchError(
            f"the reports come from model {sent.model[:80]!r} ({sent.fingerprint:.16}), but this "
            f"BS's '{expected.codec.id}' is {expected.codec.fingerprint}; give UE and BS the same model"
        )


def _check_config(sent: report_pb2.ReportConfig, expected: ResolvedModel) -> None:
    codec, config, envelope = expected
    if sent == envelope.config:
        return
    actual = parse_config(sent, ReportConfig)
    with suppress(InputError):  # A config that the model does not support is reported as a mismatch too.
        actual = codec.resolve(actual)
    if differences := {name: value for name, value in actual if value != getattr(config, name)}:
        text = "; ".join(
            f"{name} = {value}, not {getattr(config, name)}" for name, value in differences.items()
        )
        hint = "; give Decode the uplink and parameters that Encode got" if "max_bits" in differences else ""
        raise ModelMismatchError(f"the reports were encoded with {text}{hint}")
