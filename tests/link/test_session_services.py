"""One slot loop through every transport: in process, gRPC streams, asyncio and the generated stubs."""

import asyncio
from contextlib import ExitStack
from dataclasses import fields
from threading import Timer

import grpc
import numpy as np
import psutil
import pytest

from csilink.codecs import ReportConfig
from csilink.execution.local_services import start_local_services
from csilink.execution.scraping import scrape_metrics, sum_samples
from csilink.link import Link
from csilink.link.asynchronous import AsyncLink
from csilink.phy.uplink import UplinkConfig
from csilink.v1 import bs_pb2, bs_pb2_grpc, channel_pb2, channel_pb2_grpc, report_pb2, ue_pb2, ue_pb2_grpc

UE_IDS = list(range(100, 116))
SETTINGS = {"report_cqi": "wideband", "seed": 7}
PER_UE = {
    "rank": [1, 2, "auto", 1] * 4,
    "snr_db": [1.5 * ue - 2 for ue in range(16)],
    "channel_uses": [200 - 10 * ue for ue in range(16)],
    "downlink_snr_db": [ue - 5.0 for ue in range(16)],
}


@pytest.fixture(
    scope="module", params=[(2, 4, 8), pytest.param((4, 52, 32), marks=pytest.mark.acceptance)], ids=str
)
def slots(request, make_rayleigh_channel):
    """Three slots of CSI, each with its result in process."""
    channels = make_rayleigh_channel(3, len(UE_IDS), *request.param)
    session = Link.local("context").session(**SETTINGS)
    return [(csi, session.report(csi, UE_IDS, **PER_UE)) for csi in channels]


def assert_same_feedback(actual, expected):
    for field in fields(expected):
        np.testing.assert_array_equal(getattr(actual, field.name), getattr(expected, field.name), field.name)


def count_calls(services):
    return {
        name: sum(
            sum_samples(scrape_metrics(services.metrics_urls[name]), "csilink_requests_total", method=method)
            for method in (unary, f"{unary}Stream")
        )
        for name, unary in [("ue", "Encode"), ("channel", "Carry"), ("bs", "Decode")]
    }


def test_16_different_ues_take_one_call_to_each_service_per_slot(services, slots):
    before = count_calls(services)
    with Link.remote("context", **services.keywords) as link:
        session = link.session(**SETTINGS)
        for csi, expected in slots[:2]:
            assert_same_feedback(session.report(csi, UE_IDS, **PER_UE), expected)
            assert set(expected.outcomes) == {"delivered"}
            assert expected.channel_uses.tolist() == PER_UE["channel_uses"]
            assert expected.rank[::4].tolist() == [1] * 4 and expected.rank[1::4].tolist() == [2] * 4
    assert count_calls(services) == {name: count + 2 for name, count in before.items()}


def test_a_ues_result_does_not_depend_on_the_others(slots):
    csi, expected = slots[0]
    options = {name: values[6] for name, values in PER_UE.items()}
    alone = Link.local("context").session(**SETTINGS).report(csi[6:7], [UE_IDS[6]], **options)
    for name in "csi", "rank", "cqi", "payload_bits":
        assert np.array_equal(getattr(alone, name)[0], getattr(expected, name)[6])


def test_concurrent_asyncio_calls_run_as_consecutive_slots(services, slots):
    async def run_slots():
        async with AsyncLink.connect("context", **services.keywords) as link:
            session = link.session(**SETTINGS)
            return await asyncio.gather(*(session.report(csi, UE_IDS, **PER_UE) for csi, _ in slots[:2]))

    for actual, (_, expected) in zip(asyncio.run(run_slots()), slots[:2], strict=True):
        assert_same_feedback(actual, expected)


def test_unseeded_asyncio_calls_get_fresh_noise(services):
    csi, config = np.ones((1, 52, 32), np.complex64), ReportConfig(shape=(52, 32))

    async def collect_symbols(*uplinks):
        async with AsyncLink.connect("semcsinet-sf-cr16", **services.keywords) as link:
            responses = [await link.feed_back(csi, config, uplink) for uplink in uplinks]
        return [each.carried.batch.reports[0].symbols.symbols for each in responses]

    unseeded, seeded = UplinkConfig(snr_db=0), UplinkConfig(snr_db=0, seed=0)
    first, second, repeated = asyncio.run(collect_symbols(unseeded, unseeded, seeded))
    assert first == repeated != second


def test_raw_stubs_get_the_same_result_and_the_same_sizing(services, slots):
    csi, expected = slots[1]
    parameters = [
        channel_pb2.ReportParameters(
            config={"auto_rank": True} if rank == "auto" else {"rank": rank},
            uplink={"snr_db": snr_db, "channel_uses": channel_uses},
            downlink_snr_db=downlink_snr_db,
        )
        for rank, snr_db, channel_uses, downlink_snr_db in zip(*PER_UE.values(), strict=True)
    ]
    config = report_pb2.ReportConfig(shape=csi.shape[1:], rank=1, report_cqi=report_pb2.CQI_FORMAT_WIDEBAND)
    common = {"uplink": channel_pb2.UplinkConfig(seed=7), "parameters": parameters}
    request = ue_pb2.EncodeRequest(
        model="context",
        config=config,
        csi=report_pb2.CsiBatch(shape=csi.shape, data=csi.tobytes()),
        indices=[ue_id << 32 | 1 for ue_id in UE_IDS],
        **common,
    )
    with ExitStack() as stack:
        ue, channel, bs = (stack.enter_context(grpc.insecure_channel(a)) for a in services.addresses.values())
        sent = ue_pb2_grpc.UeServiceStub(ue).Encode(request).batch
        carried = channel_pb2_grpc.ChannelServiceStub(channel).Carry(
            channel_pb2.CarryRequest(batch=sent, **common)
        )
        decoded = bs_pb2_grpc.BsServiceStub(bs).Decode(
            bs_pb2.DecodeRequest(model="context", config=config, batch=carried.batch, **common)
        )
    assert decoded.csi.data == expected.csi.tobytes()
    assert [report.sent_bits for report in sent.reports] == expected.payload_bits.tolist()
    assert [(each.outcome, each.rank, *each.cqi) for each in decoded.verdicts] == [
        (report_pb2.OUTCOME_DELIVERED, *values) for values in zip(expected.rank, expected.cqi, strict=True)
    ]


def test_nothing_is_lost_when_the_replicas_in_use_are_killed(slots):
    with ExitStack() as stack:
        replicas = [stack.enter_context(start_local_services(models=["context"])) for _ in range(2)]
        addresses = {
            name: ",".join(each.addresses[name] for each in replicas) for name in replicas[0].addresses
        }
        link = stack.enter_context(Link.remote("context", **replicas[0].keywords | addresses))
        session = link.session(**SETTINGS)
        session.report(slots[0][0], UE_IDS, **PER_UE)
        ports_in_use = {
            int(each.addresses[name].rpartition(":")[2])
            for each in replicas
            for name, count in count_calls(each).items()
            if count
        }
        processes = [
            child
            for child in psutil.Process().children()
            if child.status() != psutil.STATUS_ZOMBIE
            and ports_in_use
            & {each.laddr.port for each in child.net_connections() if each.status == "LISTEN"}
        ]
        assert len(processes) == 3
        killer = Timer(0.02, lambda: [process.kill() for process in processes])
        killer.start()
        for csi, expected in slots[1:]:
            assert_same_feedback(session.report(csi, UE_IDS, **PER_UE), expected)
            killer.join()
