"""The Encode handler: from CSI to reports."""

from collections.abc import Sequence

from csilink.codecs.clock import StageClock
from csilink.csi.arrays import validate_csi_batch
from csilink.csi.errors import InputError
from csilink.csi.sinr import DEFAULT_DOWNLINK_SNR_DB
from csilink.phy.awgn import MAX_SNR_DB, MIN_SNR_DB
from csilink.rpc.grouping import GrantError, group_by_config, resolve_reports
from csilink.rpc.limits import check_batch
from csilink.rpc.repository import ModelRepository
from csilink.rpc.serialisation import (
    build_report_message,
    deserialise_csi,
    deserialise_states,
    serialise_states,
)
from csilink.v1 import report_pb2, ue_pb2


def handle_encode(
    repository: ModelRepository, request: ue_pb2.EncodeRequest, clock: StageClock | None = None
) -> ue_pb2.EncodeResponse:
    """Encode each report under its own parameters, in one batch for each distinct config.

    Args:
        repository: The models that `request` may name.
        request: See ue.proto.
        clock: Receives the time of each stage, and signals cancellation.

    Raises:
        InputError: The request is invalid, or no report fits its grant.
    """
    csi, clock = deserialise_csi(request.csi), clock or StageClock()
    check_batch(len(csi))
    resolved = resolve_reports(repository, request, len(csi))
    codec, first_config, envelope = resolved[0].model
    check_batch(len(csi), first_config.input_shape)
    csi = validate_csi_batch(
        csi, first_config.input_shape
    )  # Here an error names the report's index in the call.
    if not request.allow_small_grant and all(report.grant_error for report in resolved):
        raise GrantError(resolved[0].grant_error)
    indices, snrs_db = _get_indices(request, len(csi)), _get_downlink_snrs(request, len(csi))
    states = deserialise_states(request.states, len(csi))

    reports = [report_pb2.Report(index=index, outcome=report_pb2.OUTCOME_DOES_NOT_FIT) for index in indices]
    sendable = (row for row in range(len(csi)) if not resolved[row].grant_error)
    for config, rows in group_by_config(resolved, sendable).items():
        encoded = codec.encode_each(
            csi if len(rows) == len(csi) else csi[rows],
            config,
            clock,
            states=[states[row] for row in rows],
            downlink_snr_db=[snrs_db[row] for row in rows],
        )
        for row, payload, truncated in zip(rows, encoded.payloads, encoded.truncated.tolist(), strict=True):
            reports[row] = report = build_report_message(payload, indices[row], truncated)
            if (block_bits := resolved[row].block_bits) is not None:
                report.block_bits = block_bits
            if resolved[row].model.envelope != envelope:
                report.config.CopyFrom(resolved[row].model.envelope.config)
        for row, state in zip(rows, encoded.states, strict=False):  # A stateless scheme returns none.
            states[row] = state
    return ue_pb2.EncodeResponse(
        batch=report_pb2.ReportBatch(envelope=envelope, reports=reports),
        seconds_per_report=clock.get_seconds_per_report(len(csi)),
        states=serialise_states(states),
    )


def _get_indices(request: ue_pb2.EncodeRequest, report_count: int) -> Sequence[int]:
    if not request.indices:
        return [(request.first_index + row) % 2**64 for row in range(report_count)]
    if request.first_index or len(request.indices) != report_count:
        raise InputError(
            f"give first_index, or indices with one entry for each of the {report_count} reports"
        )
    return request.indices


def _get_downlink_snrs(request: ue_pb2.EncodeRequest, report_count: int) -> list[float]:
    common = request.downlink_snr_db if request.HasField("downlink_snr_db") else DEFAULT_DOWNLINK_SNR_DB
    snrs_db = [
        parameters.downlink_snr_db if parameters.HasField("downlink_snr_db") else common
        for parameters in request.parameters
    ]
    for snr_db in snrs_db or [common]:
        if not MIN_SNR_DB <= snr_db <= MAX_SNR_DB:
            raise InputError(f"downlink_snr_db must be from {MIN_SNR_DB:g} to {MAX_SNR_DB:g}, not {snr_db}")
    return snrs_db or [common] * report_count
