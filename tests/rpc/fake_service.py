"""A service that echoes `CarryRequest.batch`, or misbehaves as the request's `envelope.model` says.

Run it with `python -m tests.rpc.fake_service`, and give its options as CSILINK_* variables. The file named by
WARM_UP_FILE controls the warm-up: "block" delays it, and "fail" makes it fail.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from csilink.csi.errors import InputError
from csilink.rpc.descriptors import CHANNEL
from csilink.rpc.server.process import run_until_stopped
from csilink.rpc.server.service import RequestCost, Service
from csilink.rpc.settings import ServiceSettings
from csilink.v1.channel_pb2 import CarryRequest, CarryResponse

LARGE_WORK = 2**30


def make_request(behaviour="echo", work=1, data=b"", response_bytes=0):
    """The behaviours "poll", "spin" and "native" never end, and only "poll" checks for cancellation."""
    return CarryRequest(
        uplink={"seed": work, "channel_uses": response_bytes},
        batch={"envelope": {"model": behaviour}, "reports": [{"bits": {"data": data}}]},
    )


def handle_request(_, request, clock):
    behaviour = request.batch.envelope.model
    while behaviour == "poll":
        clock.check_cancelled()
        time.sleep(0.01)
    while behaviour == "spin":
        with suppress(Exception):
            time.sleep(0.001)
    if behaviour == "native":
        time.sleep(3600)
    response = CarryResponse(batch=request.batch)
    if request.uplink.channel_uses:
        response.batch.reports[0].bits.data = b"x" * request.uplink.channel_uses
    return response


def estimate_cost(request):
    return RequestCost(request.uplink.seed, request.uplink.channel_uses)


def record_metrics(metrics, request, response):
    outcomes = [(report, "carried") for report in request.batch.reports]
    metrics.record_reports("", request.batch.envelope.config, {}, outcomes)
    return outcomes


def warm_up():
    path = Path(os.environ["WARM_UP_FILE"])
    while (command := path.read_text()) == "block":
        time.sleep(0.02)
    if command == "fail":
        raise InputError("the warm-up failed on purpose")


if __name__ == "__main__":
    service = Service(CHANNEL, handle_request, estimate_cost, record_metrics, warm_up=warm_up)
    run_until_stopped(service, ServiceSettings())
