"""What a whole report costs in process and through the services, and the services' start and memory."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import mean, median
from typing import Any

from google.protobuf.message import Message

from csilink.codecs import ReportConfig
from csilink.csi.errors import CsilinkError
from csilink.datasets.bundled import Sample, read_sample
from csilink.execution.local_services import LocalServices, start_local_services
from csilink.execution.scraping import scrape_metrics, sum_samples
from csilink.experiments.bench.echo import Echo, start_echo_server
from csilink.experiments.bench.reference_runtimes import MODEL, time_tasks_with_p
from csilink.experiments.bench.timing import Task, time_tasks
from csilink.link import Link
from csilink.link.asynchronous import AsyncLink
from csilink.link.endpoints import Endpoints
from csilink.rpc.serialisation import serialise_csi
from csilink.v1 import bs_pb2, channel_pb2, report_pb2, ue_pb2

SNR_DB, BATCH_SIZE = 10.0, 32
CASES: dict[str, tuple[str, Sample, float | None]] = {
    "context": ("context", "uma", None),
    "semcsinet": ("semcsinet-sf-cr16", "san-francisco", None),
    "tclnet_c_0": (MODEL, "uma", 0.0),
    "tclnet_c_1": (MODEL, "uma", 1.0),
}


def benchmark_link(repeats: int) -> dict[str, float | None]:
    """Times are in ms per report, with the coded uplink at 10 dB."""
    started = time.perf_counter()
    with start_local_services() as services:
        metrics: dict[str, float | None] = {"start_all_three_s": time.perf_counter() - started}
        metrics |= _time_crossing(services, repeats)
        metrics |= asyncio.run(_time_separate_calls(services, repeats))
        for name, case in CASES.items():
            metrics |= {f"{name}_{key}": value for key, value in _time_case(services, *case, repeats).items()}
        for name, url in services.metrics_urls.items():
            metrics[f"{name}_memory_mb"] = (
                sum_samples(scrape_metrics(url), "process_resident_memory_bytes") / 1e6 or None
            )
        return metrics


def _time_crossing(services: LocalServices, repeats: int) -> dict[str, float]:
    """The three calls of a 32 × 32 `context` report, against P and against echoes of the same sizes.

    Echoes back to back find their code in the cache and the cores awake, which a real call never does. So
    stream echoes are also timed in place: each after its call's work, done in this process.
    """
    config = report_pb2.ReportConfig(shape=(32, 32), domain=report_pb2.DOMAIN_ANGLE_DELAY)
    uplink = channel_pb2.UplinkConfig(snr_db=SNR_DB)
    batches = [serialise_csi(report[None]) for report in read_sample("uma").csi[:BATCH_SIZE]]

    def send_report(link: Endpoints, csi: report_pb2.CsiBatch) -> list[tuple[Message, Message]]:
        encoded = link.encode(to_ue := ue_pb2.EncodeRequest(model=link.model, config=config, csi=csi))
        carried = link.carry(to_channel := channel_pb2.CarryRequest(uplink=uplink, batch=encoded.batch))
        to_bs = bs_pb2.DecodeRequest(model=link.model, config=config, batch=carried.batch)
        return [(to_ue, encoded), (to_channel, carried), (to_bs, link.decode(to_bs))]

    def send_reports(link: Endpoints, _: int) -> None:
        for csi in batches:
            send_report(link, csi)

    def send_echoes(echoes: Sequence[Echo], _: int) -> None:
        for calls in sizes:
            for echo, (sent, response_size) in zip(echoes, calls, strict=True):
                echo(sent, response_size)

    with (
        Link.local("context") as local,
        Link.remote("context", **services.keywords) as remote,
        ExitStack() as stack,
    ):
        sizes = [
            [(a.ByteSize(), b.ByteSize()) for a, b in send_report(local.endpoints, csi)] for csi in batches
        ]
        servers = [stack.enter_context(start_echo_server()) for _ in services.addresses]
        echoed: dict[str, Any] = {
            name: partial(_call_then_echo, getattr(local.endpoints, name), server["stream"])
            for name, server in zip(("encode", "carry", "decode"), servers, strict=True)
        }
        tasks: dict[str, Task] = {
            "local": partial(send_reports, local.endpoints),
            "remote": partial(send_reports, remote.endpoints),
            "in_place": partial(send_reports, replace(local.endpoints, **echoed)),
            **{
                call_type: partial(send_echoes, [server[call_type] for server in servers])
                for call_type in servers[0]
            },
        }
        seconds, p = time_tasks_with_p(tasks, repeats)
    ms = {name: 1e3 * value / BATCH_SIZE for name, value in seconds.items()}
    added_ms = ms["remote"] - ms["local"]
    echoes_ms = {"unary": ms["unary"], "stream": ms["stream"], "in_place": ms["in_place"] - ms["local"]}
    return {
        "p_ms": 1e3 * p,
        "crossing_ms": ms["remote"],
        "crossing_in_p": ms["remote"] / (1e3 * p),
        "grpc_adds_ms": added_ms,
        **{f"three_{call_type}_echoes_ms": value for call_type, value in echoes_ms.items()},
        **{f"grpc_adds_over_{call_type}_echoes": added_ms / value for call_type, value in echoes_ms.items()},
    }


def _call_then_echo(call: Callable[[Message], Message], echo: Echo, request: Message) -> Message:
    response = call(request)
    echo(request.ByteSize(), response.ByteSize())
    return response


async def _time_separate_calls(services: LocalServices, repeats: int) -> dict[str, float]:
    """TCLNet's lossless decode at c = 0, as the BS times it, for calls in turn and for all at once."""
    sample = read_sample("uma")
    config = ReportConfig(shape=sample.csi.shape[1:], domain=sample.domain)
    async with AsyncLink.connect(MODEL, **services.keywords) as link:
        results = [await link.feed_back(report[None], config) for report in sample.csi[:BATCH_SIZE]]
        requests = [
            bs_pb2.DecodeRequest(model=MODEL, config=result.decoded.config, batch=result.carried.batch)
            for result in results
        ]
        alone, together = [], []
        for round_index in range(repeats):
            alone.append(await link.bs.send_request(requests[round_index % BATCH_SIZE]))
            together.append(await asyncio.gather(*map(link.bs.send_request, requests)))
            if [response.csi for response in together[-1]] != [result.decoded.csi for result in results]:
                raise CsilinkError("reports that were decoded together differ from those decoded alone")

    def get_lossless_ms(responses: Sequence[bs_pb2.DecodeResponse]) -> float:
        return 1e3 * mean(response.seconds_per_report["lossless_decode"] for response in responses)

    alone_ms, together_ms = (
        median(get_lossless_ms([response]) for response in alone),
        median(map(get_lossless_ms, together)),
    )
    return {
        "lone_call_lossless_ms": alone_ms,
        f"each_of_{BATCH_SIZE}_calls_lossless_ms": together_ms,
        f"each_of_{BATCH_SIZE}_calls_over_lone": together_ms / alone_ms,
        "mean_decoded_together": mean(each.decoded_together for burst in together for each in burst),
    }


def _time_case(
    services: LocalServices, model: str, scenario: Sample, c: float | None, repeats: int
) -> dict[str, float]:
    sample = read_sample(scenario)

    def run_link(link: Link, count: int, round_index: int) -> None:
        csi = sample.csi.take(range(round_index, round_index + count), axis=0, mode="wrap")
        link.run(csi, domain=sample.domain, c=c, snr_db=SNR_DB, batch_size=count)

    with Link.local(model) as local, Link.remote(model, **services.keywords) as remote:
        interfaces = {"python": (local, 1), "grpc": (remote, 1), "batch": (remote, BATCH_SIZE)}
        seconds = time_tasks(
            {name: partial(run_link, *interface) for name, interface in interfaces.items()}, repeats
        )
    return {
        "python_ms": 1e3 * seconds["python"],
        "grpc_ms": 1e3 * seconds["grpc"],
        "grpc_over_python": seconds["grpc"] / seconds["python"],
        f"grpc_batch_of_{BATCH_SIZE}_ms": 1e3 * seconds["batch"] / BATCH_SIZE,
    }
