"""gRPC channels that balance over a service's healthy replicas, and reconnect after a failure."""

import json
import socket
from types import ModuleType
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from csilink.csi.errors import InputError
from csilink.rpc.limits import MESSAGE_OPTIONS
from csilink.rpc.settings import ClientSettings
from csilink.rpc.tls import load_client_credentials

_CONNECT_TIMEOUT_S = 5.0
_OPTIONS = [
    *MESSAGE_OPTIONS,
    ("grpc.enable_http_proxy", 0),  # A proxy variable meant for the web must not capture calls to a service.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.use_local_subchannel_pool", 1),  # Otherwise a new channel inherits another's backoff.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    # A replica that freezes or loses its network closes no connection. Pings detect that in 20 s.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_HEALTH_CHECK_OPTION = "grpc.service_config", json.dumps({"healthCheckConfig": {"serviceName": ""}})


def create_channel(
    address: str, settings: ClientSettings, api: ModuleType = grpc, *, skip_unhealthy: bool = True
) -> Any:
    """Return a channel that connects on its first call.

    Args:
        address: host:port, where the host may have several DNS records, or a comma-separated list of them.
        api: `grpc` or `grpc.aio`.
        skip_unhealthy: Watch each replica's health, and send no calls to one that is not SERVING.
    """
    target, authority = address, settings.tls_server_name
    if "," in address:
        replicas = [replica.strip() for replica in address.removeprefix("ipv4:").split(",")]
        target, authority = f"ipv4:{','.join(map(_resolve_replica, replicas))}", authority or replicas[0]
    options = [*_OPTIONS, _HEALTH_CHECK_OPTION] if skip_unhealthy else [*_OPTIONS]
    if authority:
        options.append(("grpc.default_authority", authority))
    if credentials := load_client_credentials(settings):
        return api.secure_channel(target, credentials, options)
    return api.insecure_channel(target, options)


def is_serving(channel: grpc.Channel, settings: ClientSettings, service: str = "") -> bool:
    """Return whether the server, or the gRPC service with the full name `service`, is SERVING."""
    response = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=service), timeout=min(settings.timeout_s, _CONNECT_TIMEOUT_S)
    )
    return bool(response.status == health_pb2.HealthCheckResponse.SERVING)


def _resolve_replica(replica: str) -> str:
    """gRPC accepts only numeric addresses in a list."""
    host, _, port = replica.rpartition(":")
    if not (host and port.isdigit()):
        raise InputError(f"each replica in a list is host:port, not '{replica}'")
    try:
        return f"{socket.gethostbyname(host)}:{port}"
    except OSError, UnicodeError:
        raise InputError(f"the host of the replica '{replica}' has no IPv4 address") from None
