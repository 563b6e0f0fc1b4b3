"""The gRPC server of all three services: ports, health, reflection, and the order of startup and shutdown."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_reflection.v1alpha import reflection
from prometheus_client import start_http_server

from csilink.csi.errors import ServiceError
from csilink.models.store import list_models
from csilink.rpc.limits import MAX_MESSAGE_BYTES, MESSAGE_OPTIONS
from csilink.rpc.server.handlers import RequestHandler
from csilink.rpc.server.logs import log_event
from csilink.rpc.server.metrics import Metrics
from csilink.rpc.server.receiver import RECEIVE_OPTIONS, Context
from csilink.rpc.server.service import Service
from csilink.rpc.server.work_queue import WorkQueue
from csilink.rpc.server.worker_pool import start_workers
from csilink.rpc.settings import ServiceSettings
from csilink.rpc.tls import load_server_credentials
from csilink.v1 import models_pb2

_OPTIONS = [
    *MESSAGE_OPTIONS,
    *RECEIVE_OPTIONS,
    ("grpc.so_reuseport", 0),  # Otherwise a second server would silently share a port that is in use.
    ("grpc.max_connection_age_ms", 300_000),  # Clients look for new replicas only when they reconnect.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),  # Permits the keepalive of csilink's clients.
    ("grpc.keepalive_time_ms", 60_000),  # Frees the streams and reservations of a client that has vanished.
]
_MAX_RESERVED_BYTES = 3 * MAX_MESSAGE_BYTES // 2
"""For each two workers. Handling a request takes about four times the bytes that it reserves."""
_FINAL_GRACE_S = 1.0
"""The time to flush the last responses. Calls without reports, such as a health watch, are then cancelled."""
_MODEL_SERVICE_NAME = models_pb2.DESCRIPTOR.services_by_name["ModelService"].full_name


@asynccontextmanager
async def run_server(service: Service, settings: ServiceSettings) -> AsyncIterator[dict[str, str]]:
    """Serve for the duration of the block, which starts once the service is SERVING, and then drain.

    The workers and the metrics server last until the process exits.

    Yields:
        The gRPC "address" and the "metrics" URL.
    """
    descriptor, loop = service.descriptor, asyncio.get_running_loop()
    queue = WorkQueue(settings.queue, service.batching.get_batch_key if service.batching else None)
    metrics = Metrics({*list_models(settings.model_dir), *(settings.models or ())})
    metrics.queue_length.set_function(queue.__len__)
    handler = RequestHandler(service, queue, metrics, _MAX_RESERVED_BYTES * max(1, settings.workers // 2))
    health_servicer, model_list = health.aio.HealthServicer(), None

    async def handle_list_models(_: bytes, context: Context) -> bytes:
        """It needs no worker, so a client can connect however full the queue is."""
        if model_list is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the service is warming up")
        return model_list.SerializeToString()

    async def update_health() -> None:
        for name in ("", *routes):
            is_ready = model_list is not None and queue.has_workers
            await health_servicer.set(
                name, HealthCheckResponse.SERVING if is_ready else HealthCheckResponse.NOT_SERVING
            )

    routes = {descriptor.full_name: handler.get_routes()}
    if descriptor.has_models:
        routes[_MODEL_SERVICE_NAME] = {"ListModels": grpc.unary_unary_rpc_method_handler(handle_list_models)}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(name, methods) for name, methods in routes.items()],
        options=_OPTIONS,
    )
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    reflection.enable_server_reflection([*routes, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    await update_health()
    handler.receiver.port = _bind_port(
        server, settings, descriptor.port if settings.port is None else settings.port
    )
    await server.start()
    try:
        metrics_port = descriptor.metrics_port if settings.metrics_port is None else settings.metrics_port
        metrics_url = _start_metrics_server(metrics, settings.host, metrics_port)
        log_event(logging.INFO, "warming up", note="the first start on a machine compiles kernels")
        model_list = await asyncio.to_thread(
            start_workers,
            service,
            settings,
            queue,
            lambda: asyncio.run_coroutine_threadsafe(update_health(), loop),
        )
        await update_health()
        yield {"address": _format_address(settings.host, handler.receiver.port), "metrics": metrics_url}
    finally:
        await health_servicer.enter_graceful_shutdown()
        refusing_new_calls = asyncio.create_task(server.stop(settings.drain_s))
        await handler.drain_calls(settings.drain_s)
        await asyncio.gather(refusing_new_calls, server.stop(_FINAL_GRACE_S))


def _bind_port(server: grpc.aio.Server, settings: ServiceSettings, port: int) -> int:
    address, credentials = _format_address(settings.host, port), load_server_credentials(settings)
    try:
        return (
            server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        )
    except RuntimeError:
        raise ServiceError(
            f"cannot listen on {address}: the port is in use, or the host is not this machine's; "
            "choose another --port or --host"
        ) from None


def _start_metrics_server(metrics: Metrics, host: str, port: int) -> str:
    try:
        server, _ = start_http_server(port, host, metrics.registry)
    except OSError as error:
        raise ServiceError(
            f"cannot serve metrics on {_format_address(host, port)}: {error.strerror}; "
            "choose another --metrics-port"
        ) from None
    return f"http://{_format_address(host, server.server_port)}/metrics"


def _format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
