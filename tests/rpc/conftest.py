import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from csilink.execution.scraping import scrape_metrics, sum_samples
from csilink.rpc.client.connection import Connection
from csilink.rpc.client.target import ServiceTarget
from csilink.rpc.descriptors import CHANNEL, SERVICES
from csilink.rpc.limits import MESSAGE_OPTIONS
from csilink.rpc.settings import ClientSettings
from csilink.v1 import bs_pb2_grpc, channel_pb2_grpc, ue_pb2_grpc

TIMEOUT_S = 120
REQUESTS, QUEUE_LENGTH = "csilink_requests_total", "csilink_queue_length"
STUB_TYPES = {
    "ue": ue_pb2_grpc.UeServiceStub,
    "channel": channel_pb2_grpc.ChannelServiceStub,
    "bs": bs_pb2_grpc.BsServiceStub,
}


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def cancel_calls(calls):
    for call in reversed(calls):
        call.cancel()


class ServiceProcess:
    """A service on free loopback ports. `name` may be "fake", and `settings` are `ServiceSettings` fields."""

    def __init__(self, stack, directory, name, warm_up="", **settings):
        self._stack, self._log_path, self.warm_up_file = stack, directory / "log", directory / "warm-up"
        self.descriptor = SERVICES.get(name, CHANNEL)
        self.warm_up_file.write_text(warm_up)
        settings = {"port": 0, "metrics_port": 0} | settings
        variables = {f"CSILINK_{key.upper()}": str(value) for key, value in settings.items()}
        command = ["tests.rpc.fake_service"] if name == "fake" else ["csilink.cli", "serve", name]
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-m", *command],
                cwd=Path(__file__).parents[2],
                env=os.environ | variables | {"WARM_UP_FILE": str(self.warm_up_file)},
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(self._log_path.open("w")),
            )
        )
        stack.callback(self.process.kill)
        if not warm_up:
            self.wait_until_serving()

    def wait_until_serving(self):
        line = self.process.stdout.readline()
        assert line, self._log_path.read_text()
        self.address, self.metrics_url = json.loads(line).values()
        self.channel = self._stack.enter_context(grpc.insecure_channel(self.address, MESSAGE_OPTIONS))
        self.stub = STUB_TYPES[self.descriptor.name](self.channel)

    def open_connection(self, address=None, **settings):
        target = ServiceTarget(self.descriptor, address or self.address, ClientSettings(**settings))
        return self._stack.enter_context(closing(Connection(target)))

    def read_metric(self, name, **labels):
        return sum_samples(scrape_metrics(self.metrics_url), name, **labels)

    def wait_for_metric(self, name, expected, **labels):
        wait_until(lambda: self.read_metric(name, **labels) == expected)

    def occupy_workers(self, request, worker_count=1):
        """Return calls of `request` that occupy every general worker, and one more that is queued."""
        method = getattr(self.stub, self.descriptor.method_name)
        calls = [method.future(request) for _ in range(worker_count + 1)]
        self.wait_for_metric(QUEUE_LENGTH, 1)
        return calls

    def is_healthy(self):
        stub = health_pb2_grpc.HealthStub(self.channel)
        response = stub.Check(health_pb2.HealthCheckRequest(), timeout=TIMEOUT_S)
        return response.status == response.SERVING

    def list_workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    def read_memory_bytes(self, field="VmRSS"):
        """Sum a field of /proc/PID/status over the service and its workers. VmHWM is the peak."""
        pids = [self.process.pid, *(worker.pid for worker in self.list_workers())]
        lines = [line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
        return sum(1024 * int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))

    def read_log(self):
        return [json.loads(line) for line in self._log_path.read_text().splitlines()]

    def list_events(self):
        return [line["event"] for line in self.read_log()]


def _make_starter(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda name, **options: ServiceProcess(stack, tmp_path_factory.mktemp(name), name, **options)


@pytest.fixture
def start_service(tmp_path_factory):
    yield from _make_starter(tmp_path_factory)


@pytest.fixture(scope="module")
def start_module_service(tmp_path_factory):
    yield from _make_starter(tmp_path_factory)
