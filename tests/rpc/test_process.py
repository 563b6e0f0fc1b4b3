"""Starting and stopping a service."""

import os
import signal
import socket
import subprocess
import sys
import time
from queue import SimpleQueue

import psutil
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from csilink.rpc.status import UnavailableError
from csilink.v1.channel_pb2 import CarryStreamRequest
from tests.rpc.conftest import QUEUE_LENGTH, TIMEOUT_S, cancel_calls
from tests.rpc.fake_service import LARGE_WORK, make_request

SERVE = [sys.executable, "-m", "csilink.cli", "serve"]
FREE_PORTS = {"CSILINK_PORT": "0", "CSILINK_METRICS_PORT": "0"}
ECHO = make_request(data=b"echo")


def run_failing_service(*arguments, **variables):
    environment = os.environ | FREE_PORTS | {"CSILINK_LOG_LEVEL": "warning"} | variables
    result = subprocess.run(
        [*SERVE, *arguments], env=environment, capture_output=True, text=True, timeout=5 * TIMEOUT_S
    )
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    return line


def test_a_service_listens_on_loopback_and_loads_only_the_selected_models(start_service, cli):
    service = start_service("bs", models="context, etype2,type1")
    assert service.address.startswith("127.0.0.1:") and service.metrics_url.startswith("http://127.0.0.1:")
    assert cli("health", service.address)[:2] == (0, "SERVING\n")
    connection = service.open_connection(retry_s=0.1)
    assert list(connection.list_models()) == ["context", "etype2", "type1"]
    assert not any("libtorch" in each.path for each in psutil.Process(service.process.pid).memory_maps())

    service.process.send_signal(signal.SIGINT)
    assert service.process.wait(TIMEOUT_S) == 0
    with pytest.raises(UnavailableError, match="no bs service answers"):
        service.open_connection().check_ready()
    assert cli("health", service.address).status == 1


def test_sigterm_completes_accepted_calls_and_ends_idle_streams(start_service):
    service, request_queues = start_service("fake", threads=1), (SimpleQueue(), SimpleQueue())
    idle, active = (service.stub.CarryStream(iter(requests.get, None)) for requests in request_queues)
    request_queues[0].put(CarryStreamRequest(request=ECHO))
    next(idle)
    health = HealthStub(service.channel).Watch(HealthCheckRequest())
    assert next(health).status == HealthCheckResponse.SERVING
    blocking_calls, unary = service.occupy_workers(make_request("poll")), service.stub.Carry.future(ECHO)
    request_queues[1].put(CarryStreamRequest(request=ECHO))
    service.wait_for_metric(QUEUE_LENGTH, 3)

    service.process.send_signal(signal.SIGTERM)
    assert next(health).status == HealthCheckResponse.NOT_SERVING
    assert idle.code() == StatusCode.UNAVAILABLE
    with pytest.raises(UnavailableError):
        service.open_connection(retry_s=0).send_request(ECHO)
    cancel_calls(blocking_calls)
    assert unary.result().batch == next(active).response.batch == ECHO.batch
    assert active.code() == StatusCode.UNAVAILABLE and service.process.wait(TIMEOUT_S) == 0
    assert service.list_events() == ["warming up", "SERVING", "draining", "stopped"]
    for requests in request_queues:
        requests.put(None)


@pytest.mark.parametrize("settings", [{"threads": 2}, {"workers": 2}], ids=str)
def test_sigterm_ends_a_service_in_time_during_work_that_cannot_be_stopped(start_service, settings):
    service = start_service("fake", drain_s=0.3, **settings)
    workers, calls = service.list_workers(), service.occupy_workers(make_request("native", LARGE_WORK), 2)
    start_time = time.monotonic()
    service.process.send_signal(signal.SIGTERM)
    assert service.process.wait(TIMEOUT_S) == 0
    assert 0.3 < time.monotonic() - start_time < 0.3 + 3
    assert {call.code() for call in calls} <= {StatusCode.UNAVAILABLE, StatusCode.CANCELLED}
    assert not psutil.wait_procs(workers, TIMEOUT_S)[1]


def test_a_child_stops_when_its_stdin_closes():
    result = subprocess.run(
        [*SERVE, "channel", "--as-child"],
        env=os.environ | FREE_PORTS,
        input=b"",
        capture_output=True,
        timeout=5 * TIMEOUT_S,
    )
    assert result.returncode == 0 and b"stopped" in result.stderr


@pytest.mark.parametrize("option", ["--port", "--metrics-port"])
def test_a_port_in_use_is_reported_in_one_line(option):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        port = str(listener.getsockname()[1])
        line = run_failing_service("bs", option, port)
    assert port in line and f"choose another {option}" in line


def test_an_unknown_model_is_reported_in_one_line():
    assert "'contxt' is not one of context" in run_failing_service("ue", "--models", "type1,contxt")


@pytest.mark.acceptance
def test_a_worker_that_cannot_start_is_reported_in_one_line():
    arguments = "bs", "--workers", "2", "--models", "tclnet-cost-cr64"
    assert "nowhere" in run_failing_service(*arguments, CSILINK_DEVICE="nowhere")


@pytest.mark.parametrize(
    ("options", "reason"),
    [("--workers 0", "workers"), ("--workers 2 --threads 2", "not both"), ("--tls-client-ca x", "tls_cert")],
)
def test_invalid_settings_are_refused(cli, monkeypatch, options, reason):
    monkeypatch.setattr(os, "environ", os.environ | FREE_PORTS)
    status, _, error = cli("serve", "channel", *options.split())
    assert status == 2 and reason in error


def test_a_link_whose_model_needs_no_torch_does_not_import_it():
    script = """
import sys, numpy
from csilink.link import Link
Link.local("context").run(numpy.ones((1, 8, 4), complex), snr_db=5)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
