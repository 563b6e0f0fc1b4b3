"""Dynamic batching of decodes that are queued at the BS at the same time."""

import pytest
from grpc import StatusCode

from csilink.rpc.repository import ModelRepository
from csilink.rpc.serialisation import serialise_csi
from csilink.ue.handler import handle_encode
from csilink.v1 import bs_pb2, ue_pb2
from csilink.v1 import report_pb2 as pb
from tests.rpc.conftest import cancel_calls

TCLNET = "tclnet-uma-cr16"


@pytest.fixture(scope="module")
def bs(start_module_service):
    return start_module_service("bs", threads=1, log_level="debug", models=f"{TCLNET},context")


@pytest.fixture(scope="module")
def make_requests(tclnet, context):
    """Makes one `DecodeRequest` for each report."""
    repository = ModelRepository([tclnet, context])

    def encode_reports(csi, model=TCLNET, **settings):
        config = pb.ReportConfig(shape=csi.shape[1:], **settings)
        batch = handle_encode(
            repository, ue_pb2.EncodeRequest(model=model, config=config, csi=serialise_csi(csi))
        ).batch
        return [
            bs_pb2.DecodeRequest(
                model=model, config=config, batch=pb.ReportBatch(envelope=batch.envelope, reports=[report])
            )
            for report in batch.reports
        ]

    return encode_reports


@pytest.fixture
def send_together(bs, make_requests, uma):
    """Sends requests while the worker is busy, and frees it once all are queued."""
    (slow,) = make_requests(uma[:1])
    slow.batch.reports.extend([slow.batch.reports[0]] * 1023)

    def send_requests(requests):
        blocking_calls = bs.occupy_workers(slow)
        calls = [bs.stub.Decode.future(request) for request in requests]
        bs.wait_for_metric("csilink_queue_length", 1 + len(requests))
        cancel_calls(blocking_calls)
        return calls

    return send_requests


def test_32_calls_are_decoded_together_and_each_exactly_as_alone(bs, make_requests, send_together, uma):
    requests = make_requests(uma[:32])
    requests[5].batch.reports[0].bits.num_bits = 20
    requests[6].batch.reports[0].ClearField("sent_digest")
    alone = [bs.stub.Decode(request) for request in requests]
    before = bs.read_metric("csilink_stage_seconds_count", stage="lossless_decode")
    together = [call.result() for call in send_together(requests)]

    assert {response.decoded_together for response in alone} == {1}
    assert max(response.decoded_together for response in together) >= 31
    assert [(each.csi, each.verdicts) for each in together] == [(each.csi, each.verdicts) for each in alone]
    outcomes = [response.verdicts[0].outcome for response in together[4:7]]
    assert outcomes == [pb.OUTCOME_DELIVERED, pb.OUTCOME_CORRUPT, pb.OUTCOME_UNCHECKED]
    assert bs.read_metric("csilink_stage_seconds_count", stage="lossless_decode") == before + 32


def test_only_calls_with_one_batch_key_are_batched_and_each_keeps_its_errors(
    bs, make_requests, send_together, uma
):
    requests = [
        *make_requests(uma[:4], c=0.5),
        *make_requests(uma[:2], c=1),
        *make_requests(uma[:2], "context"),
        *make_requests(uma[:2], c=0.5),
        *make_requests(uma[:2], c=0.5),
    ]
    for request in requests[8:10]:
        request.batch.envelope.fingerprint = "another"
    requests[10].config.c = 0.6
    requests[11].model = "nothing"
    calls = send_together(requests)
    assert [call.code() for call in calls[8:]] == [StatusCode.FAILED_PRECONDITION] * 3 + [
        StatusCode.NOT_FOUND
    ]
    sizes = [call.result().decoded_together for call in calls[:8]]
    assert 3 <= max(sizes[:4]) <= 4 and sizes[4:] == [1] * 4
    assert [call.result().csi for call in calls[:8]] == [
        bs.stub.Decode(request).csi for request in requests[:8]
    ]


def test_the_log_names_each_report_and_each_refusal(bs, make_requests, uma):
    (request,) = make_requests(uma[:1])
    report = request.batch.reports[0]
    report.index = 987654321
    bs.stub.Decode(request)
    request.model = "line\nbreak"
    assert bs.stub.Decode.future(request).code() == StatusCode.NOT_FOUND
    report_id = f"987654321-{report.sent_digest.hex()[:8]}"
    decoded, refused = (line for line in bs.read_log() if line.get("report_id") == report_id)
    assert (decoded["service"], decoded["outcome"], refused["code"]) == ("bs", "delivered", "NOT_FOUND")
    assert decoded["seconds"].keys() >= {"queue", "lossless_decode"}


@pytest.mark.acceptance
def test_worker_processes_batch_too(start_service, make_requests, uma):
    service, requests = start_service("bs", workers=2, models=TCLNET), make_requests(uma[:48])
    together = [call.result() for call in [service.stub.Decode.future(request) for request in requests]]
    assert max(response.decoded_together for response in together) > 1
    assert [response.csi for response in together] == [
        service.stub.Decode(request).csi for request in requests
    ]
