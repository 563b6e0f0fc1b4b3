"""The channel service: its handler, cost estimate and metrics."""

from csilink.channel.handler import handle_carry
from csilink.codecs.clock import StageClock
from csilink.csi.outcomes import Outcome
from csilink.phy.uplink import warm_up_uplink
from csilink.rpc.descriptors import CHANNEL
from csilink.rpc.grouping import resolve_uplinks
from csilink.rpc.repository import ModelRepository
from csilink.rpc.serialisation import get_outcome_name, get_payload, is_lost, matches_digest
from csilink.rpc.server.metrics import Metrics, ReportOutcomes
from csilink.rpc.server.service import MIN_REPORT_WORK, RequestCost, Service
from csilink.v1.channel_pb2 import CarryRequest, CarryResponse
from csilink.v1.report_pb2 import Report


def _handle_request(_: ModelRepository, request: CarryRequest, clock: StageClock) -> CarryResponse:
    return handle_carry(request, clock)


def _estimate_cost(request: CarryRequest) -> RequestCost:
    """Without a grant, the number of payload bits stands in for the number of channel uses."""
    uplinks = [request.uplink, *(parameters.uplink for parameters in request.parameters)]
    channel_uses = max(
        MIN_REPORT_WORK, *(uplink.channel_uses * (uplink.bs_antennas or 1) for uplink in uplinks)
    )
    return RequestCost(sum(max(channel_uses, report.bits.num_bits) for report in request.batch.reports))


def _classify_report(report: Report) -> str:
    if is_lost(report):
        return get_outcome_name(report.outcome)
    is_intact = not report.sent_digest or matches_digest(report, get_payload(report))
    return "carried" if is_intact else Outcome.MISSED_ERROR


def _record_metrics(metrics: Metrics, request: CarryRequest, response: CarryResponse) -> ReportOutcomes:
    envelope = request.batch.envelope
    outcomes = list(zip(request.batch.reports, map(_classify_report, response.batch.reports), strict=True))
    metrics.record_reports(envelope.model, envelope.config, response.seconds_per_report, outcomes)
    model = metrics.get_model_label(envelope.model)
    uplinks = resolve_uplinks(request)
    for (_, outcome), uplink, cost in zip(outcomes, uplinks, response.costs, strict=True):
        labels = ("", "") if uplink.snr_db is None else (uplink.uplink or "awgn", round(uplink.snr_db))
        metrics.uplink_reports(model, *labels, outcome).inc()
        if cost.HasField("channel_uses"):
            metrics.channel_uses(model).observe(cost.channel_uses)
    return outcomes


SERVICE = Service(CHANNEL, _handle_request, _estimate_cost, _record_metrics, warm_up=warm_up_uplink)
