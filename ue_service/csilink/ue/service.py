"""The UE service: its handler, cost estimate and metrics."""

from csilink.csi.outcomes import Outcome
from csilink.rpc.descriptors import UE
from csilink.rpc.serialisation import is_lost
from csilink.rpc.server.metrics import Metrics, ReportOutcomes
from csilink.rpc.server.service import RequestCost, Service, estimate_codec_cost
from csilink.ue.handler import handle_encode
from csilink.v1.report_pb2 import Report
from csilink.v1.ue_pb2 import EncodeRequest, EncodeResponse


def _estimate_cost(request: EncodeRequest) -> RequestCost:
    return estimate_codec_cost(request.config, request.csi.shape[0] if request.csi.shape else 0)


def _record_metrics(metrics: Metrics, request: EncodeRequest, response: EncodeResponse) -> ReportOutcomes:
    batch = response.batch
    outcomes = [(report, Outcome.DOES_NOT_FIT if is_lost(report) else "encoded") for report in batch.reports]
    metrics.record_reports(request.model, batch.envelope.config, response.seconds_per_report, outcomes)
    return outcomes


def _get_reports(request: EncodeRequest) -> list[Report]:
    return [Report(index=request.indices[0] if request.indices else request.first_index)]


SERVICE = Service(UE, handle_encode, _estimate_cost, _record_metrics, _get_reports)
