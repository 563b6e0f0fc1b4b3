"""The names, default ports and RPC methods of the three services, for clients and servers alike."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

from google.protobuf.message_factory import GetMessageClass


class RpcMethod(NamedTuple):
    """One RPC, with its gRPC path and the generated classes of its messages."""

    name: str
    path: str
    request_type: Any
    response_type: Any


@dataclass(frozen=True)
class ServiceDescriptor:
    """What a client must know about a service.

    Attributes:
        name: As in `csilink serve NAME`. It is also the name of the service's .proto file.
        full_name: The gRPC service's name, with its package.
        method_name: The unary RPC that carries reports. Its streaming form has the suffix "Stream".
        port: The default gRPC port.
        metrics_port: The default port of /metrics.
        has_models: Whether it loads models, and so offers `ModelService`.
    """

    name: str
    full_name: str
    method_name: str
    port: int
    metrics_port: int
    has_models: bool

    @property
    def unary_method(self) -> RpcMethod:
        """The RPC with one request and one response."""
        return self.find_method(self.method_name)

    @property
    def stream_method(self) -> RpcMethod:
        """The same RPC as a bidirectional stream."""
        return self.find_method(f"{self.method_name}Stream")

    def find_method(self, name: str) -> RpcMethod:
        """Return the service's RPC called `name`."""
        pool = import_module(f"csilink.v1.{self.name}_pb2").DESCRIPTOR.pool
        method = pool.FindMethodByName(f"{self.full_name}.{name}")
        path = f"/{self.full_name}/{name}"
        return RpcMethod(name, path, GetMessageClass(method.input_type), GetMessageClass(method.output_type))


UE = ServiceDescriptor("ue", "csilink.v1.UeService", "Encode", 50051, 9451, has_models=True)
CHANNEL = ServiceDescriptor("channel", "csilink.v1.ChannelService", "Carry", 50052, 9452, has_models=False)
BS = ServiceDescriptor("bs", "csilink.v1.BsService", "Decode", 50053, 9453, has_models=True)

SERVICES = {service.name: service for service in (UE, CHANNEL, BS)}
"""By name, in the order in which a report passes them."""
