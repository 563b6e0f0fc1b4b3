"""Client-side load balancing."""

import asyncio
import signal
import socket
from contextlib import aclosing

import pytest

from csilink.rpc.client.async_connection import AsyncConnection
from csilink.rpc.client.target import ServiceTarget
from csilink.rpc.descriptors import CHANNEL
from csilink.rpc.settings import ClientSettings
from csilink.rpc.status import UnavailableError
from tests.rpc.conftest import REQUESTS, wait_until
from tests.rpc.fake_service import make_request

ECHO = make_request(data=b"echo")


@pytest.fixture(scope="module")
def stable(start_module_service):
    return start_module_service("fake")


def send_requests(connection, count):
    assert all(connection.send_request(ECHO).batch == ECHO.batch for _ in range(count))


def wait_until_used(connection, replica):
    initial_count = replica.read_metric(REQUESTS)
    wait_until(lambda: send_requests(connection, 16) or replica.read_metric(REQUESTS) > initial_count)


def test_clients_skip_a_warming_or_dead_replica_and_use_it_once_it_serves(start_service, stable, cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    replica = start_service("fake", port=port, warm_up="block")
    wait_until(lambda: cli("health", f"127.0.0.1:{port}")[:2] == (1, "NOT_SERVING\n"))
    with pytest.raises(UnavailableError, match="starting or stopping"):
        stable.open_connection(f"127.0.0.1:{port}").check_ready()

    address = f"{stable.address}, localhost:{port}"
    for _ in range(20):
        connection = stable.open_connection(address, retry_s=0)
        connection.check_ready()
        send_requests(connection, 1)

    async def send_async_requests():
        target = ServiceTarget(CHANNEL, address, ClientSettings(retry_s=0))
        async with aclosing(AsyncConnection(target)) as connection:
            return [(await connection.send_request(ECHO)).batch for _ in range(20)]

    assert asyncio.run(send_async_requests()) == [ECHO.batch] * 20

    connection = stable.open_connection(address)
    connection.check_ready()
    replica.warm_up_file.write_text("")
    replica.wait_until_serving()
    wait_until_used(connection, replica)
    wait_until_used(connection, stable)
    replica.process.kill()
    send_requests(connection, 80)
    wait_until_used(connection, start_service("fake", port=port))


@pytest.mark.acceptance
def test_a_client_leaves_a_frozen_replica(start_service, stable):
    frozen = start_service("fake")
    connection = stable.open_connection(f"{stable.address},{frozen.address}")
    wait_until_used(connection, frozen)
    frozen.process.send_signal(signal.SIGSTOP)
    send_requests(connection, 100)
