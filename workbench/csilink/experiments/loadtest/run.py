"""A whole load test: each load at each c, in turn."""

import asyncio
import json
import time
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, cast

import numpy as np
from rich.progress import Progress

from csilink.csi.arrays import find_nonzero_reports
from csilink.csi.errors import CsilinkError, InputError
from csilink.datasets.bundled import read_sample
from csilink.datasets.files import CsiFile
from csilink.experiments.loadtest.fit import LatencyFit, fit_decode_latency
from csilink.experiments.loadtest.metrics import LoadPoint
from csilink.experiments.loadtest.options import Load, LoadTestConfig
from csilink.experiments.loadtest.samples import Sample
from csilink.experiments.loadtest.traffic import Sender, run_closed_loop, run_open_loop, run_slots
from csilink.link import Link
from csilink.link.asynchronous import AsyncLink
from csilink.link.run_config import RunConfig
from csilink.link.source import ArraySource
from csilink.rpc.client.async_connection import AsyncConnection
from csilink.v1.models_pb2 import ModelInfo

_DEFAULT_C_VALUES = 0.0, 0.25, 0.5, 0.75, 1.0


@dataclass(frozen=True)
class LoadTestResult:
    """What a load test measured.

    Attributes:
        info: The model, as the BS lists it.
        fit: None if the test has a single c, or if there is a `fit_withheld_reason`.
    """

    config: LoadTestConfig
    info: ModelInfo
    points: list[LoadPoint]
    fit: LatencyFit | None
    fit_withheld_reason: str | None


def run_load_test(
    model: str, addresses: dict[str, Any], file: CsiFile | None, config: LoadTestConfig, progress: Progress
) -> LoadTestResult:
    """Measure each load at each c.

    Args:
        addresses: The keyword arguments of `Link.remote`.
        file: Its reports are sent in turn. By default a bundled sample.
    """
    try:
        info, points = asyncio.run(_measure_points(model, addresses, file, config, progress))
    except* CsilinkError as errors:
        raise errors.exceptions[0] from None
    latent_count = json.loads(info.architecture_json).get("latents")
    fit = fit_decode_latency(points, latent_count) if latent_count else None
    return LoadTestResult(config, info, points, *((None, fit) if isinstance(fit, str) else (fit, None)))


async def _measure_points(
    model: str, addresses: dict[str, Any], file: CsiFile | None, config: LoadTestConfig, progress: Progress
) -> tuple[ModelInfo, list[LoadPoint]]:
    schedule = config.schedule
    # A retry would turn a refusal into latency, and add to the load.
    async with AsyncLink.connect(model, **addresses, timeout_s=schedule.timeout_s, retry_s=0) as link:
        file = file or _read_default_sample(link.info)
        source = ArraySource(file.csi[find_nonzero_reports(file.csi)], file.settings, file.domain)
        if not source.reports:
            raise InputError("there is no report to send: the CSI is all zero")
        c_values = config.c_values or (_DEFAULT_C_VALUES if "c" in link.info.settings else [None])
        with Link.remote(model, **addresses) as blocking_link:
            run_configs = [blocking_link.resolve_config(source, c=c, **config.settings) for c in c_values]
        task, points = progress.add_task("points", total=len(config.loads) * len(run_configs)), []
        for load, run_config in product(config.loads, run_configs):
            start_time = time.perf_counter()
            samples = await _generate_load(link, source, run_config, load, config)
            elapsed_s = max(schedule.seconds, time.perf_counter() - start_time)
            points.append(LoadPoint(run_config.config.c, load, samples, elapsed_s, schedule.period_ms))
            progress.advance(task)
    return link.info, points


def _read_default_sample(info: ModelInfo) -> CsiFile:
    ray_traced = read_sample("san-francisco")
    return ray_traced if ray_traced.csi.shape[1:] == tuple(info.native_config.shape) else read_sample("uma")


async def _generate_load(
    link: AsyncLink, source: ArraySource, run_config: RunConfig, load: Load, config: LoadTestConfig
) -> list[Sample]:
    if load.ues:
        options = {name: value for name, value in run_config.config if name != "shape"} | config.settings
        return await run_slots(_create_slot_sender(link, source, load.ues, options), config.schedule)
    band = run_config.band
    csi = band.fill_gaps(band.crop_subcarriers(source.csi)) if band else source.csi

    async def send_report(index: int) -> list[Any]:
        batch = csi[None, index % len(csi)]
        responses = await link.feed_back(
            batch, run_config.config, run_config.uplink, index, run_config.conditions
        )
        return [responses.encoded, responses.carried, responses.decoded]

    if load.rate:
        return await run_open_loop(send_report, load.rate, config.schedule, run_config.uplink.seed)
    return await run_closed_loop(send_report, load.concurrency or 1, config.schedule)


def _create_slot_sender(
    link: AsyncLink, source: ArraySource, ue_count: int, options: dict[str, Any]
) -> Sender:
    responses: list[Any] = []
    ue, channel, bs = (
        cast(AsyncConnection, _Recorder(each, responses)) for each in (link.ue, link.channel, link.bs)
    )
    session = replace(link, ue=ue, channel=channel, bs=bs).session(**options)
    track_length = source.settings.get("slots", 1)

    async def send_slot(index: int) -> list[Any]:
        """Each UE follows one of the file's users through its slots, and then moves on to another."""
        tracks = np.arange(ue_count) + ue_count * (index // track_length)
        responses.clear()
        await session.report(source.csi[(tracks * track_length + index % track_length) % source.reports])
        return responses

    return send_slot


@dataclass(frozen=True)
class _Recorder:
    """Wraps a connection to collect its responses, whose timing a session does not return."""

    connection: AsyncConnection
    responses: list[Any]

    async def send_request(self, request: Any) -> Any:
        self.responses.append(response := await self.connection.send_request(request))
        return response
