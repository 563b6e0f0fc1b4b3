"""The BS service: its handler, cost estimate and metrics."""

from csilink.bs.handler import decode_requests, get_batch_key, handle_decode, is_batchable
from csilink.rpc.descriptors import BS
from csilink.rpc.serialisation import get_outcome_name
from csilink.rpc.server.metrics import Metrics, ReportOutcomes
from csilink.rpc.server.service import BatchingPolicy, RequestCost, Service, estimate_codec_cost
from csilink.v1.bs_pb2 import DecodeRequest, DecodeResponse


def _estimate_cost(request: DecodeRequest) -> RequestCost:
    return estimate_codec_cost(request.config, len(request.batch.reports))


def _record_metrics(metrics: Metrics, request: DecodeRequest, response: DecodeResponse) -> ReportOutcomes:
    names = (get_outcome_name(verdict.outcome) for verdict in response.verdicts)
    outcomes = list(zip(request.batch.reports, names, strict=True))
    metrics.record_reports(request.model, response.config, response.seconds_per_report, outcomes)
    model = metrics.get_model_label(request.model)
    if response.decoded_together:
        metrics.decoded_together(model).observe(response.decoded_together)
    for verdict in response.verdicts:
        if verdict.rank:
            metrics.precoder_reports(model, verdict.rank).inc()
    return outcomes


SERVICE = Service(
    BS,
    handle_decode,
    _estimate_cost,
    _record_metrics,
    batching=BatchingPolicy(get_batch_key, is_batchable, decode_requests),
)
