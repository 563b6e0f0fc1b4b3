"""The services as a client of the generated stubs sees them."""

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from csilink.codecs import BitPayload, ReportConfig
from csilink.execution.scraping import scrape_metrics, sum_samples
from csilink.link import Link
from csilink.v1 import (
    bs_pb2,
    bs_pb2_grpc,
    channel_pb2,
    channel_pb2_grpc,
    models_pb2,
    models_pb2_grpc,
    ue_pb2,
    ue_pb2_grpc,
)
from csilink.v1 import report_pb2 as pb

MODEL = "tclnet-uma-cr16"


@pytest.fixture(scope="module")
def channels(services):
    by_name = {name: grpc.insecure_channel(address) for name, address in services.addresses.items()}
    yield by_name
    for channel in by_name.values():
        channel.close()


@pytest.fixture
def ue(channels):
    return ue_pb2_grpc.UeServiceStub(channels["ue"])


@pytest.fixture
def uplink(channels):
    return channel_pb2_grpc.ChannelServiceStub(channels["channel"])


@pytest.fixture
def bs(channels):
    return bs_pb2_grpc.BsServiceStub(channels["bs"])


def build_config(shape=(32, 32), **fields):
    return pb.ReportConfig(**{"shape": shape, "domain": pb.DOMAIN_ANGLE_DELAY, "c": 0.4} | fields)


def build_encode_request(csi, model=MODEL, **fields):
    return ue_pb2.EncodeRequest(
        model=model, config=build_config(**fields), csi=pb.CsiBatch(shape=csi.shape, data=csi.tobytes())
    )


def build_decode_request(batch, model=MODEL, **fields):
    return bs_pb2.DecodeRequest(model=model, config=build_config(**fields), batch=batch)


def get_csi(response):
    return np.frombuffer(response.csi.data, np.complex64).reshape(response.csi.shape)


def get_error_status(method, request):
    with pytest.raises(grpc.RpcError) as caught:
        method(request, timeout=20)
    return caught.value.code(), caught.value.details()


def test_unary_calls_and_streams_match_the_library(ue, uplink, bs, uma, tclnet):
    library_config = ReportConfig(shape=(32, 32), domain="angle-delay", c=0.4)
    payloads = tclnet.encode_batch(uma[:3], library_config)
    encoded = ue.Encode(build_encode_request(uma[:3]))
    assert [
        BitPayload(report.bits.data, report.bits.num_bits) for report in encoded.batch.reports
    ] == payloads
    carried = uplink.Carry(channel_pb2.CarryRequest(batch=encoded.batch))
    assert carried.batch == encoded.batch
    decoded = bs.Decode(build_decode_request(carried.batch))
    assert np.array_equal(get_csi(decoded), tclnet.decode_batch(payloads, library_config))

    at_ue = ue.EncodeStream(
        ue_pb2.EncodeStreamRequest(request=build_encode_request(uma[:3])) for _ in range(2)
    )
    at_channel = uplink.CarryStream(
        channel_pb2.CarryStreamRequest(request=channel_pb2.CarryRequest(batch=reply.response.batch))
        for reply in at_ue
    )
    at_bs = bs.DecodeStream(
        bs_pb2.DecodeStreamRequest(request=build_decode_request(reply.response.batch)) for reply in at_channel
    )
    assert [reply.response.csi for reply in at_bs] == [decoded.csi] * 2


def test_a_stream_continues_after_a_refusal(ue, uma):
    requests = [build_encode_request(uma[:1], c=2), build_encode_request(uma[:1])]
    refused, accepted = ue.EncodeStream(ue_pb2.EncodeStreamRequest(request=request) for request in requests)
    assert refused.refusal.code == StatusCode.INVALID_ARGUMENT.value[
        0
    ] and refused.refusal.message.startswith("c:")
    assert len(accepted.response.batch.reports) == 1


@pytest.mark.parametrize(
    ("name", "service"), [("ue", "UeService"), ("channel", "ChannelService"), ("bs", "BsService")]
)
def test_health_and_reflection(channels, name, service):
    for requested in "", f"csilink.v1.{service}":
        reply = health_pb2_grpc.HealthStub(channels[name]).Check(
            health_pb2.HealthCheckRequest(service=requested)
        )
        assert reply.status == reply.SERVING
    database = ProtoReflectionDescriptorDatabase(channels[name])
    assert f"csilink.v1.{service}" in database.get_services()
    assert database.FindFileContainingSymbol(f"csilink.v1.{service}").name == f"csilink/v1/{name}.proto"


@pytest.mark.parametrize("name", ["ue", "bs"])
def test_models_are_listed(channels, name, tclnet):
    listed = (
        models_pb2_grpc.ModelServiceStub(channels[name]).ListModels(models_pb2.ListModelsRequest()).models
    )
    fingerprints = {model.id: model.fingerprint for model in listed}
    assert fingerprints[MODEL] == tclnet.fingerprint != fingerprints["tiny"]


def test_bad_encode_requests_are_refused_and_the_service_continues(ue, channels, uma, tiny_model):
    for request, reason in [
        (build_encode_request(uma[:1], c=1.5), "c:"),
        (build_encode_request(uma[:1], c=np.nan), "c:"),
        (build_encode_request(uma[:1], quantiser_bits=9), "3 to 7"),
        (build_encode_request(uma[:1], domain=77), "not a value of Domain"),
        (build_encode_request(uma[:1], shape=[]), "shape"),
        (build_encode_request(uma[:1], shape=[2**31, 32]), "shape"),
        (build_encode_request(uma[:1, :16]), "shape"),
        (build_encode_request(uma[:1, :, :16], shape=[32, 16]), "32 antennas"),
        (build_encode_request(uma[0]), "csi.shape"),
        (build_encode_request(uma[:1].astype(np.complex128)), "takes 8192 bytes"),
        (build_encode_request(uma[:2] * np.float32([[[1]], [[np.nan]]])), "report 1 holds NaN"),
        (build_encode_request(np.ones((1025, 1, 32), np.complex64), shape=[1, 32]), "at most 1024"),
    ]:
        code, details = get_error_status(ue.Encode, request)
        assert code == StatusCode.INVALID_ARGUMENT and reason in details
    for model in "", "nothing", str(tiny_model), "x" * 100_000:
        code, details = get_error_status(ue.Encode, build_encode_request(uma[:1], model))
        assert code == StatusCode.NOT_FOUND and MODEL in details
    raw = channels["ue"].unary_unary("/csilink.v1.UeService/Encode")
    assert get_error_status(raw, b"\xff" * 40) == (
        StatusCode.INVALID_ARGUMENT,
        "the request is not a valid EncodeRequest",
    )
    assert len(ue.Encode(build_encode_request(uma[:2])).batch.reports) == 2


def test_reports_are_numbered_from_the_first_or_one_by_one(ue, uma):
    request = build_encode_request(uma[:2])
    request.first_index = 2**64 - 1
    assert [report.index for report in ue.Encode(request).batch.reports] == [2**64 - 1, 0]
    request.indices[:] = 9, 4
    assert get_error_status(ue.Encode, request)[0] == StatusCode.INVALID_ARGUMENT
    request.first_index = 0
    assert [report.index for report in ue.Encode(request).batch.reports] == [9, 4]


def test_the_bs_refuses_another_model_or_config(ue, bs, uma):
    code, details = get_error_status(
        bs.Decode, build_decode_request(ue.Encode(build_encode_request(uma[:1], "tiny")).batch)
    )
    assert code == StatusCode.FAILED_PRECONDITION and "'tiny'" in details
    batch = ue.Encode(build_encode_request(uma[:1])).batch
    assert get_error_status(bs.Decode, build_decode_request(batch, c=0.5)) == (
        StatusCode.FAILED_PRECONDITION,
        "the reports were encoded with c = 0.4, not 0.5",
    )
    explicit = bs.Decode(build_decode_request(batch, quantiser_bits=6))
    assert explicit.verdicts[0].outcome == pb.OUTCOME_DELIVERED


def test_small_payloads_cannot_request_a_huge_response(bs):
    batch = pb.ReportBatch(reports=[pb.Report(bits=pb.BitPayload())] * 1000)
    code, details = get_error_status(bs.Decode, build_decode_request(batch, shape=[4096, 32]))
    assert code == StatusCode.INVALID_ARGUMENT and "at most 32" in details


def test_each_report_of_a_batch_gets_its_own_outcome(ue, bs, uma):
    batch = ue.Encode(build_encode_request(uma[:8])).batch
    expected = get_csi(bs.Decode(build_decode_request(batch)))
    _, padded, undigested, flipped, truncated, overlong, empty, lost = batch.reports
    padded.bits.data += b"\xff" * 5
    padded.bits.num_bits = 8 * len(padded.bits.data)
    undigested.ClearField("sent_digest")
    flipped.bits.data = bytes([flipped.bits.data[0] ^ 1]) + flipped.bits.data[1:]  # In the gain.
    truncated.bits.num_bits -= 9
    overlong.bits.data = overlong.bits.data[:10]
    empty.ClearField("bits")
    lost.ClearField("bits")
    lost.outcome = pb.OUTCOME_CRC_FAILED
    response = bs.Decode(build_decode_request(batch))
    outcomes = [pb.Outcome.Name(verdict.outcome).removeprefix("OUTCOME_") for verdict in response.verdicts]
    assert outcomes == ["DELIVERED"] * 2 + ["UNCHECKED", "MISSED_ERROR"] + ["CORRUPT"] * 3 + ["CRC_FAILED"]
    csi = get_csi(response)
    np.testing.assert_allclose(csi[:3], expected[:3], atol=1e-5 * np.abs(expected).max())
    assert csi[3].any() and not csi[4:].any()


def test_random_bytes_are_never_delivered(ue, bs, uma):
    batch, rng = ue.Encode(build_encode_request(uma, c=0)).batch, np.random.default_rng(0)
    for report in batch.reports:
        report.bits.data = rng.bytes(len(report.bits.data))
    outcomes = {verdict.outcome for verdict in bs.Decode(build_decode_request(batch, c=0)).verdicts}
    assert outcomes <= {pb.OUTCOME_CORRUPT, pb.OUTCOME_MISSED_ERROR}


def test_symbols_get_noise_that_depends_on_seed_and_index_alone(uplink):
    def carry_noise(seed, *indices):
        symbols = pb.SymbolPayload(symbols=np.ones(60_000, np.complex64).tobytes())
        batch = pb.ReportBatch(reports=[pb.Report(symbols=symbols, index=index) for index in indices])
        request = channel_pb2.CarryRequest(uplink=channel_pb2.UplinkConfig(snr_db=0, seed=seed), batch=batch)
        return [
            np.frombuffer(report.symbols.symbols, np.complex64) - 1
            for report in uplink.Carry(request).batch.reports
        ]

    first, second = carry_noise(7, 4, 5)
    assert (first.real.var(), first.imag.var()) == pytest.approx((0.5, 0.5), rel=0.02)
    assert np.array_equal(carry_noise(7, 5)[0], second)
    assert not np.array_equal(first, second) and not np.array_equal(carry_noise(8, 4)[0], first)


@pytest.mark.parametrize("snr_db", [np.nan, np.inf, -31, 61])
def test_an_snr_out_of_range_is_refused(uplink, snr_db):
    code, details = get_error_status(
        uplink.Carry, channel_pb2.CarryRequest(uplink=channel_pb2.UplinkConfig(snr_db=snr_db))
    )
    assert code == StatusCode.INVALID_ARGUMENT and details.startswith("snr_db")


def test_metrics_agree_with_the_results(services, uma):
    def get_increase(service, name, **labels):
        return sum_samples(after[service], name, **labels) - sum_samples(before[service], name, **labels)

    before = {name: scrape_metrics(url) for name, url in services.metrics_urls.items()}
    with Link.remote("tiny", **services.keywords) as link:
        result = link.run(uma[:40], domain="angle-delay", c=0.68, snr_db=1.2, code_rate=0.5, batch_size=7)
    after = {name: scrape_metrics(url) for name, url in services.metrics_urls.items()}

    lost = int((result.outcomes == "crc-failed").sum())
    assert 0 < lost < 40
    for service, stages, count in [
        ("ue", ["lossy_encode", "entropy_encode"], 40),
        ("channel", ["uplink"], 40),
        ("bs", ["lm_decode", "fm_decode", "lossless_decode", "lossy_decode"], 40 - lost),
    ]:
        for stage in stages:
            labels = {"stage": stage, "model": "tiny", "c": "0.7"}
            assert get_increase(service, "csilink_stage_seconds_count", **labels) == count
            assert get_increase(service, "csilink_stage_seconds_sum", **labels) == pytest.approx(
                np.nansum(result.seconds[stage])
            )
    assert get_increase("ue", "csilink_payload_bits_sum", model="tiny") == result.costs["payload_bits"].sum()
    assert get_increase("channel", "csilink_channel_uses_sum") == result.costs["channel_uses"].sum()
    assert get_increase("channel", "csilink_uplink_reports_total", snr_db="1", outcome="crc-failed") == lost
    assert (
        get_increase("bs", "csilink_reports_total", outcome="delivered")
        == (result.outcomes == "delivered").sum()
    )
    assert get_increase("bs", "csilink_requests_total", method="Decode", code="OK") == 6


def test_clients_cannot_create_metric_labels(services, uplink):
    envelope = pb.Envelope(model="invented", config=build_config(c=np.nan))
    uplink.Carry(
        channel_pb2.CarryRequest(
            batch=pb.ReportBatch(envelope=envelope, reports=[pb.Report(bits=pb.BitPayload())])
        )
    )
    samples = scrape_metrics(services.metrics_urls["channel"])
    assert sum_samples(samples, "csilink_reports_total", model="other") > 0
    assert not {"invented", "nan"} & {value for sample in samples for value in sample.labels.values()}


def test_each_report_is_coded_and_checked_under_its_own_parameters(ue, bs, uma, tclnet):
    parameters = [{"config": {"c": c, "shape": [32, 32]}} for c in (1, 0, 1)] + [{}]
    request = build_encode_request(uma[:4])
    request.MergeFrom(ue_pb2.EncodeRequest(parameters=parameters))
    batch = ue.Encode(request).batch
    assert [BitPayload(report.bits.data, report.bits.num_bits) for report in batch.reports] == [
        tclnet.encode(csi, ReportConfig(shape=(32, 32), domain="angle-delay", c=c))
        for csi, c in zip(uma, (1, 0, 1, 0.4), strict=False)
    ]
    request = build_decode_request(batch)
    request.MergeFrom(bs_pb2.DecodeRequest(parameters=parameters))
    assert {verdict.outcome for verdict in bs.Decode(request).verdicts} == {pb.OUTCOME_DELIVERED}
    request.parameters[1].config.c = 1
    assert get_error_status(bs.Decode, request) == (
        StatusCode.FAILED_PRECONDITION,
        "the reports were encoded with c = 0.0, not 1.0",
    )


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"parameters": [{}]}, "parameters has 1 entries"),
        ({"states": [{}] * 3}, "states has 3 entries"),
        ({"parameters": [{}, {"config": {"domain": pb.DOMAIN_FREQUENCY}}]}, "agree in domain"),
        ({"parameters": [{}, {"downlink_snr_db": np.nan}]}, "downlink_snr_db"),
        ({"downlink_snr_db": 1e9}, "downlink_snr_db"),
        ({"uplink": {"channel_uses": 100}}, "snr_db"),
        ({"uplink": {"channel_uses": 10, "snr_db": 0}}, "smallest sufficient grant"),
    ],
)
def test_invalid_per_report_fields_are_refused(ue, uma, fields, reason):
    request = build_encode_request(uma[:2], "context", c=None)
    request.MergeFrom(ue_pb2.EncodeRequest(**fields))
    code, details = get_error_status(ue.Encode, request)
    assert code == StatusCode.INVALID_ARGUMENT and reason in details


def test_the_bs_needs_the_grant_that_a_payload_was_sized_to(ue, bs, uma):
    request = build_encode_request(uma[:1], "context", c=None)
    request.uplink.snr_db, request.uplink.channel_uses = 0, 200
    decode_request = build_decode_request(ue.Encode(request).batch, "context", c=None)
    code, details = get_error_status(bs.Decode, decode_request)
    assert code == StatusCode.FAILED_PRECONDITION and "give Decode the uplink" in details
