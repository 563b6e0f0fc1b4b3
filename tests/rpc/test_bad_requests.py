"""Whatever bytes come in, a service responds or names the error."""

import resource
import time
from collections import Counter
from random import Random

import grpc
import numpy as np
import psutil
import pytest
from grpc import StatusCode

from csilink.csi.errors import InputError
from csilink.rpc.descriptors import SERVICES
from csilink.rpc.limits import MAX_REPORTS, MESSAGE_OPTIONS
from csilink.rpc.parsing import parse_request
from csilink.rpc.serialisation import serialise_csi
from csilink.v1 import bs_pb2, channel_pb2, models_pb2, models_pb2_grpc, ue_pb2
from csilink.v1 import report_pb2 as pb

EXPECTED_CODES = {
    StatusCode.OK,
    StatusCode.INVALID_ARGUMENT,
    StatusCode.NOT_FOUND,
    StatusCode.FAILED_PRECONDITION,
}
INTEGERS = 0, 1, 2, 3, 4, 7, 8, 13, 31, 32, 33, 255, 1000, 65536, 2**31 - 1, 2**32 - 1
REALS = 0.0, -0.0, 1e-300, 0.001, 0.5, 0.999, 1.0, -1.0, 60.0, 100.0, 1e300, np.nan, np.inf, -np.inf
SETTINGS = {
    "c": {"c": 0.5, "selection": pb.SELECTION_PER_REPORT},
    "coder": {"coder": pb.CODER_FIXED},
    "max_bits": {"max_bits": 200},
    "rank": {"rank": 1, "feedback": pb.FEEDBACK_EIGENVECTOR},
}


def send_bytes(channel, name, data):
    service = SERVICES[name]
    call = channel.unary_unary(service.unary_method.path).future(data, timeout=60)
    return call.code(), call.details(), None if call.exception() else call.result()


def generate_valid_requests(channels):
    """For each served model and option, with one receive antenna and with two."""
    rng = np.random.default_rng(0)
    for info in (
        models_pb2_grpc.ModelServiceStub(channels["ue"]).ListModels(models_pb2.ListModelsRequest()).models
    ):
        variants = [
            ({}, ()),
            ({}, (2,)),
            *((SETTINGS[name], ()) for name in info.settings if name in SETTINGS),
        ]
        for settings, rx_axis in variants:
            config = pb.ReportConfig()
            config.MergeFrom(info.native_config)
            config.MergeFrom(pb.ReportConfig(**settings))
            config.shape[:] = *rx_axis, *info.native_config.shape[-2:]
            paths = np.exp(
                2j * np.pi * np.tensordot(rng.random(len(config.shape)), np.indices(config.shape), 1)
            )
            to_ue = ue_pb2.EncodeRequest(model=info.id, config=config, csi=serialise_csi(paths[None]))
            code, details, response_bytes = send_bytes(channels["ue"], "ue", to_ue.SerializeToString())
            if "rank" in settings and "no tables for eigenvector" in details:
                continue
            assert code == StatusCode.OK, details
            batch = ue_pb2.EncodeResponse.FromString(response_bytes).batch
            yield {
                "ue": to_ue,
                "channel": channel_pb2.CarryRequest(uplink=channel_pb2.UplinkConfig(snr_db=3), batch=batch),
                "bs": bs_pb2.DecodeRequest(model=info.id, config=config, batch=batch),
            }


def corrupt_bytes(data, rng):
    data, offset = bytearray(data), rng.randrange(len(data) + 1)
    match rng.randrange(5):
        case 0:
            del data[offset:]
        case 1:
            data[offset:offset] = rng.randbytes(rng.randint(1, 40))
        case 2:
            data[offset:] = rng.randbytes(len(data) - offset)
        case 3:
            data[offset:] = rng.choice((b"\0", b"\xff", b"\x7f")) * (len(data) - offset)
        case _ if data:
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return bytes(data)


def mutate_field(message, rng):
    field = rng.choice(message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    if rng.random() < 0.1:
        message.ClearField(field.name)
    elif field.message_type:
        mutate_field((rng.choice(value) if value else value.add()) if field.is_repeated else value, rng)
    elif field.is_repeated:
        value[rng.randint(0, len(value)) :] = rng.choices(INTEGERS, k=rng.randint(0, 3))
    elif isinstance(value, bytes):
        setattr(message, field.name, corrupt_bytes(value, rng))
    elif isinstance(value, str):
        setattr(message, field.name, rng.choice(("", "context", "../context", "\0", "é" * 9000)))
    else:
        choices = REALS if isinstance(value, float) else range(-1, 6) if field.enum_type else INTEGERS
        setattr(message, field.name, rng.choice(choices))


def make_malformed_request(valid, rng):
    name = rng.choice(("ue", "channel", "bs", "bs"))
    request, choice = type(valid[name]).FromString(valid[name].SerializeToString()), rng.random()
    if choice < 0.15:
        return name, corrupt_bytes(request.SerializeToString(), rng)
    if name == "bs" and choice < 0.75:
        report = request.batch.reports[0]
        if report.HasField("symbols") and rng.random() < 0.5:
            report.symbols.symbols = corrupt_bytes(report.symbols.symbols, rng)
        else:
            bits = report.bits if report.HasField("bits") else report.symbols.side
            bits.data = corrupt_bytes(bits.data, rng)
            bits.num_bits = 8 * len(bits.data)
    else:
        if name == "bs" and rng.random() < 0.7:
            request.batch.ClearField("envelope")  # So that a changed config reaches the decoder.
        for _ in range(rng.randint(1, 2)):
            mutate_field(request, rng)
    return name, request.SerializeToString()


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.acceptance)])
def test_seeded_malformed_requests_and_corrupt_payloads(services, count):
    channels = {
        name: grpc.insecure_channel(address, MESSAGE_OPTIONS) for name, address in services.addresses.items()
    }
    valid, counts, failures = list(generate_valid_requests(channels)), Counter(), []
    for seed in range(count):
        name, data = make_malformed_request(valid[seed % len(valid)], Random(seed))
        code, details, response_bytes = send_bytes(channels[name], name, data)
        counts[code.name] += 1
        if code not in EXPECTED_CODES:
            failures.append((seed, name, code.name, details))
        elif response_bytes and name == "bs":
            response = bs_pb2.DecodeResponse.FromString(response_bytes)
            counts.update(pb.Outcome.Name(verdict.outcome) for verdict in response.verdicts)
            if not np.isfinite(np.frombuffer(response.csi.data, np.float32)).all():
                failures.append((seed, name, "not finite"))
    print(len(valid), "valid requests;", dict(counts))
    assert not failures
    assert counts.keys() >= {"OK", "INVALID_ARGUMENT", "OUTCOME_CORRUPT", "OUTCOME_MISSED_ERROR"}
    for name, channel in channels.items():
        assert send_bytes(channel, name, valid[0][name].SerializeToString())[0] == StatusCode.OK
        channel.close()


def encode_field(number, body):
    """`body` as the field `number` of a message."""
    return bytes([number << 3 | 2]) + pb.BitPayload(data=body).SerializeToString()[1:]


def generate_oversized_requests():
    empty = pb.Report(bits=pb.BitPayload())
    for shape in [2**32 - 1] * 2, [2**16] * 3, [32, 4096, 256], [1024, 256], [1] * 100_000:
        config, csi = pb.ReportConfig(shape=shape), pb.CsiBatch(shape=[MAX_REPORTS, *shape])
        batch = pb.ReportBatch(reports=[empty] * MAX_REPORTS)
        yield "ue", ue_pb2.EncodeRequest(model="context", config=config, csi=csi).SerializeToString()
        yield "bs", bs_pb2.DecodeRequest(model="context", config=config, batch=batch).SerializeToString()
    for uplink in {"channel_uses": 2**32 - 1}, {"snr_db": -30}:
        report = pb.Report(bits=pb.BitPayload(data=bytes(8000), num_bits=64_000))
        request = channel_pb2.CarryRequest(uplink={"snr_db": 0} | uplink, batch={"reports": [report]})
        yield "channel", request.SerializeToString()
    # Fifteen million empty reports, and a shape of thirty million axes: gigabytes, if they were parsed.
    yield "bs", encode_field(3, b"\x12\x00" * 15_000_000)
    yield "ue", encode_field(2, encode_field(1, b"\x01" * 30_000_000))


@pytest.mark.acceptance
def test_oversized_requests_are_refused_under_a_memory_limit(start_service):
    processes = {name: start_service(name) for name in SERVICES}
    for each in processes.values():
        max_bytes = psutil.Process(each.process.pid).memory_info().data + (200 << 20)
        resource.prlimit(each.process.pid, resource.RLIMIT_DATA, (max_bytes, max_bytes))
    for name, data in generate_oversized_requests():
        start_time = time.perf_counter()
        code, details, _ = send_bytes(processes[name].channel, name, data)
        print(
            f"{name}, {len(data):,} bytes, {1e3 * (time.perf_counter() - start_time):.1f} ms: {details[:90]}"
        )
        assert code == StatusCode.INVALID_ARGUMENT and "not a valid" not in details
    assert all(each.is_healthy() for each in processes.values())


def test_the_count_of_fields_admits_the_largest_call_and_refuses_larger_counts():
    side = pb.BitPayload(data=b"x", num_bits=8)
    report = pb.Report(
        symbols={"symbols": bytes(800), "side": side},
        index=2**63,
        sent_bits=8,
        sent_digest=b"d",
        truncated_share=0.1,
    )
    config = pb.ReportConfig(shape=[52, 32], cqi=[15] * 4096)
    batch = pb.ReportBatch(envelope={"config": config}, reports=[report] * MAX_REPORTS)
    largest = bs_pb2.DecodeRequest(config=config, batch=batch)
    assert parse_request(bs_pb2.DecodeRequest, largest.SerializeToString()) == largest
    with pytest.raises(InputError, match="fields in all"):
        parse_request(bs_pb2.DecodeRequest, encode_field(3, b"\x12\x00" * 100_000))
    for tail in b"\xff" * 11, b"\x0b", b"\x1a\x7f":
        with pytest.raises(InputError, match="not a valid DecodeRequest"):
            parse_request(bs_pb2.DecodeRequest, largest.SerializeToString() + tail)
