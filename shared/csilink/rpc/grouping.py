"""From a request's common and per-report parameters to each report's config, sized to its grant.

The UE and the BS run the same code on the same parameters, so they agree on each payload's size.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from csilink.codecs.base import AnyCodec
from csilink.codecs.config import ReportConfig
from csilink.csi.errors import InputError
from csilink.phy.uplink import UplinkConfig, compute_max_payload_bits, compute_min_channel_uses
from csilink.rpc.parsing import parse_config
from csilink.rpc.repository import ModelRepository, ResolvedModel
from csilink.v1 import bs_pb2, channel_pb2, report_pb2, ue_pb2

COMMON_OPTIONS = "shape", "domain", "feedback", "subbands", "horizon"
"""The reports of a call share one array, so they agree in these."""


class GrantError(InputError):
    """A grant cannot carry the smallest payload."""


class ResolvedReport(NamedTuple):
    """How one report is coded.

    Attributes:
        model: The codec and the report's config, with `max_bits` derived from the grant.
        block_bits: The size that both ends know, if the payload is sized to a grant.
        grant_error: Why the report cannot be sent; empty if it can.
    """

    model: ResolvedModel
    block_bits: int | None = None
    grant_error: str = ""


def compute_block_bits(codec: AnyCodec, config: ReportConfig, uplink: UplinkConfig) -> int | None:
    """Return the `max_bits` that sizes a payload to the grant of `uplink`, or None if it is not sized.

    Args:
        codec: The scheme.
        config: As the user gave it, because a resolved one may have a default quality. Its `max_bits` is an
            upper bound on the result.
        uplink: Its scheduled SNR and `channel_uses` determine the capacity.

    Raises:
        GrantError: The capacity is below the smallest payload.
    """
    has_open_rate = config.quality is None and config.target_nmse_db is None
    if not (codec.capabilities.rate_control and has_open_rate):
        return None
    if (capacity := compute_max_payload_bits(uplink)) is None:
        return None
    min_bits, max_bits = _get_payload_bit_range(codec, config)
    if capacity < min_bits:
        snr_db = uplink.snr_db if uplink.scheduled_snr_db is None else uplink.scheduled_snr_db
        raise GrantError(
            f"channel_uses = {uplink.channel_uses} carries {capacity} bits at {snr_db:g} dB, and the "
            f"smallest report of {codec.id} has {min_bits}; the smallest sufficient grant is "
            f"{compute_min_channel_uses(min_bits, uplink)} channel uses"
        )
    return min(capacity, max_bits or capacity, config.max_bits or capacity)


def resolve_reports(
    repository: ModelRepository, request: ue_pb2.EncodeRequest | bs_pb2.DecodeRequest, report_count: int
) -> list[ResolvedReport]:
    """Resolve each report of `request`. An empty batch gets one entry, so that its config is validated too.

    Raises:
        InputError: A report's parameters are invalid, or the reports differ in one of `COMMON_OPTIONS`.
    """
    _check_parameter_count(request.parameters, report_count)
    if not request.parameters:
        resolved = _resolve_report(repository, request.model, request.config, request.uplink)
        return [resolved] * max(1, report_count)
    reports, cache = [], {}
    for row, parameters in enumerate(request.parameters):
        # Without a grant the uplink has no effect here, so UEs that differ only in SNR share one entry.
        has_grant = request.uplink.HasField("channel_uses") or parameters.uplink.HasField("channel_uses")
        key = parameters.config.SerializeToString(), has_grant and parameters.uplink.SerializeToString()
        if key not in cache:
            config = _apply_overrides(request.config, parameters.config)
            uplink = _apply_overrides(request.uplink, parameters.uplink)
            try:
                cache[key] = _resolve_report(repository, request.model, config, uplink)
            except InputError as error:
                raise type(error)(f"report {row}: {error}") from None
        reports.append(cache[key])
    for name in COMMON_OPTIONS:
        if len(values := {getattr(report.model.config, name) for report in cache.values()}) > 1:
            raise InputError(f"the reports of a call must agree in {name}, but they have {values!s:.80}")
    return reports


def resolve_uplinks(request: channel_pb2.CarryRequest) -> list[UplinkConfig]:
    """Return the uplink of each report of `request`, or raise `InputError` if one is invalid."""
    _check_parameter_count(request.parameters, len(request.batch.reports))
    if not request.parameters:
        return [parse_config(request.uplink, UplinkConfig)] * len(request.batch.reports)
    return [
        parse_config(_apply_overrides(request.uplink, parameters.uplink), UplinkConfig)
        for parameters in request.parameters
    ]


def group_by_config(
    reports: Sequence[ResolvedReport], indices: Iterable[int]
) -> dict[ReportConfig, list[int]]:
    """Split `indices` of `reports` into the groups that a codec can process as one batch."""
    groups: dict[ReportConfig, list[int]] = {}
    for index in indices:
        groups.setdefault(reports[index].model.config, []).append(index)
    return groups


@lru_cache(maxsize=256)
def _get_payload_bit_range(codec: AnyCodec, config: ReportConfig) -> tuple[int, int | None]:
    return codec.get_payload_bit_range(config)


def _resolve_report(
    repository: ModelRepository, model: str, config: report_pb2.ReportConfig, uplink: channel_pb2.UplinkConfig
) -> ResolvedReport:
    resolved = repository.resolve_config(model, config)
    if not uplink.HasField("channel_uses"):
        return ResolvedReport(resolved)
    try:
        block_bits = compute_block_bits(
            resolved.codec, parse_config(config, ReportConfig), parse_config(uplink, UplinkConfig)
        )
    except GrantError as error:
        return ResolvedReport(resolved, grant_error=str(error))
    if block_bits is None:
        return ResolvedReport(resolved)
    sized = _apply_overrides(config, report_pb2.ReportConfig(max_bits=block_bits))
    return ResolvedReport(repository.resolve_config(model, sized), block_bits)


def _apply_overrides[M: (report_pb2.ReportConfig, channel_pb2.UplinkConfig)](common: M, overrides: M) -> M:
    merged = type(common)()
    merged.CopyFrom(common)
    for field, _ in overrides.ListFields():
        # MergeFrom would append to a repeated field, and rank and auto_rank are one option.
        for name in ("rank", "auto_rank") if field.name in ("rank", "auto_rank") else (field.name,):
            merged.ClearField(name)  # type: ignore[arg-type]
    merged.MergeFrom(overrides)
    return merged


def _check_parameter_count(parameters: Sequence[channel_pb2.ReportParameters], report_count: int) -> None:
    if len(parameters) not in (0, report_count):
        raise InputError(
            f"parameters has {len(parameters)} entries; expected 0, or {report_count} (one per report)"
        )
