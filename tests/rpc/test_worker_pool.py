"""Worker processes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from grpc import StatusCode

from csilink.models.store import CARD_FILENAME, find_model, read_model
from csilink.rpc.serialisation import serialise_csi
from csilink.v1.ue_pb2 import EncodeRequest
from tests.rpc.conftest import REQUESTS, TIMEOUT_S, cancel_calls, wait_until
from tests.rpc.fake_service import LARGE_WORK, make_request

ECHO = make_request(data=b"echo")


@pytest.fixture(scope="module")
def service(start_module_service):
    return start_module_service("fake", workers=2)


def kill_workers(service):
    death_count, workers = service.list_events().count("worker died"), service.list_workers()
    for worker in workers:
        worker.kill()
    wait_until(lambda: service.list_events().count("worker died") == death_count + len(workers))


def test_workers_share_one_queue_and_one_set_of_metrics(service):
    workers = service.list_workers()
    requests = [make_request(data=bytes([index])) for index in range(100)]
    with ThreadPoolExecutor(4) as executor:
        responses = list(executor.map(service.open_connection().send_request, requests))
    assert len(workers) == 2
    assert [response.batch for response in responses] == [request.batch for request in requests]
    assert service.read_metric("csilink_reports_total") == service.read_metric(REQUESTS, code="OK") == 100
    memory_bytes = service.read_metric("process_resident_memory_bytes")
    assert memory_bytes == pytest.approx(service.read_memory_bytes(), rel=0.15)


def test_a_small_request_passes_large_ones_in_every_process(service):
    blocking_calls = service.occupy_workers(make_request("poll", LARGE_WORK), worker_count=2)
    assert service.stub.Carry(ECHO, timeout=TIMEOUT_S).batch == ECHO.batch
    cancel_calls(blocking_calls)


def test_a_process_that_ignores_a_cancellation_is_replaced(service):
    workers = service.list_workers()
    cancel_calls(service.occupy_workers(make_request("native", LARGE_WORK), worker_count=2))
    wait_until(lambda: not any(worker.is_running() for worker in workers))
    assert "worker killed" in service.list_events()
    assert service.open_connection(retry_s=TIMEOUT_S).send_request(ECHO).batch == ECHO.batch


def test_health_is_not_serving_while_no_worker_can_start(start_service):
    service = start_service("fake", workers=2)
    calls = service.occupy_workers(make_request("poll", LARGE_WORK), worker_count=2)
    service.warm_up_file.write_text("fail")
    kill_workers(service)
    assert {call.code() for call in calls} == {StatusCode.UNAVAILABLE}
    wait_until(lambda: "worker failed to start" in service.list_events())
    assert not service.is_healthy() and service.stub.Carry.future(ECHO).code() == StatusCode.UNAVAILABLE
    service.warm_up_file.write_text("")
    wait_until(service.is_healthy)
    assert service.stub.Carry(ECHO).batch == ECHO.batch

    workers = psutil.Process(service.process.pid).children()
    service.process.kill()
    assert not psutil.wait_procs(workers, TIMEOUT_S)[1]


def test_a_replacement_serves_the_models_that_the_service_started_with(start_service, tmp_path):
    directory = shutil.copytree(find_model("context"), tmp_path / "custom")
    fingerprint = read_model(directory).fingerprint
    service = start_service("ue", workers=2, model_dir=tmp_path, models="custom")
    card = json.loads((directory / CARD_FILENAME).read_text())
    (directory / CARD_FILENAME).write_text(json.dumps(card | {"scheme": "type1"}))
    kill_workers(service)
    request = EncodeRequest(model="custom", config={"shape": (8, 4)}, csi=serialise_csi(np.ones((1, 8, 4))))
    response = service.open_connection(retry_s=TIMEOUT_S).send_request(request)
    assert response.batch.envelope.fingerprint == fingerprint != read_model(directory).fingerprint
