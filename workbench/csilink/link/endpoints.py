"""The blocking transports of a link: the handlers in this process, or running services."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from csilink.bs.handler import handle_decode
from csilink.channel.handler import handle_carry
from csilink.codecs import load_codec
from csilink.codecs.capabilities import Capabilities
from csilink.codecs.runtime import RuntimeOptions
from csilink.link.pipeline import Exchange
from csilink.rpc.client.connection import Connection
from csilink.rpc.client.target import ServiceTarget
from csilink.rpc.descriptors import SERVICES
from csilink.rpc.repository import ModelRepository, make_unknown_model_error
from csilink.rpc.settings import ClientSettings
from csilink.ue.handler import handle_encode
from csilink.v1 import bs_pb2, channel_pb2, models_pb2, ue_pb2


@dataclass(frozen=True)
class Endpoints:
    """The three calls for one model.

    Attributes:
        model: The model's id.
        capabilities: The model's.
        encode: The UE's method.
        carry: The channel's method.
        decode: The BS's method.
        is_local: The methods run in this process.
        resources: Holds the connections.
    """

    model: str
    capabilities: Capabilities
    encode: Callable[[ue_pb2.EncodeRequest], ue_pb2.EncodeResponse]
    carry: Callable[[channel_pb2.CarryRequest], channel_pb2.CarryResponse]
    decode: Callable[[bs_pb2.DecodeRequest], bs_pb2.DecodeResponse]
    is_local: bool = False
    resources: ExitStack = field(default_factory=ExitStack)

    def run_exchange[T](self, exchange: Exchange[T]) -> T:
        """Send each request of `exchange` to its method, and return the exchange's result."""
        response = None
        with _limit_torch_threads() if self.is_local else nullcontext():
            while True:
                try:
                    method, request = exchange.send(response)
                except StopIteration as stop:
                    return stop.value  # type: ignore[no-any-return]
                response = getattr(self, method)(request)


def create_local_endpoints(model: str | Path, runtime: RuntimeOptions) -> Endpoints:
    """Load and warm up `model`, an id or a model directory, and bind the handlers to it."""
    codec = load_codec(model, runtime)
    with _limit_torch_threads():
        repository = ModelRepository([codec])
    encode, decode = partial(handle_encode, repository), partial(handle_decode, repository)
    return Endpoints(codec.id, codec.capabilities, encode, handle_carry, decode, is_local=True)


def connect_endpoints(model: str, targets: Sequence[ServiceTarget]) -> Endpoints:
    """Connect to the UE, channel and BS `targets`, which must be ready and offer `model`."""
    with ExitStack() as stack:
        (ue, channel, bs), info = connect_services(stack, model, targets)
        capabilities = Capabilities.from_settings(info.settings)
        methods = ue.send_request, channel.send_request, bs.send_request
        return Endpoints(model, capabilities, *methods, resources=stack.pop_all())


def build_targets(ue: str, channel: str, bs: str, settings: dict[str, Any]) -> list[ServiceTarget]:
    """Return a target for each address. `settings` are fields of `ClientSettings`."""
    client = ClientSettings(**settings)
    addresses = zip(SERVICES.values(), (ue, channel, bs), strict=True)
    return [ServiceTarget(service, address, client) for service, address in addresses]


def connect_services(
    stack: ExitStack, model: str, targets: Sequence[ServiceTarget]
) -> tuple[list[Connection], models_pb2.ModelInfo]:
    """Open a connection to each target on `stack`, and check that it is ready and offers `model`."""
    connections = []
    for target in targets:
        connections.append(connection := stack.enter_context(closing(Connection(target))))
        connection.check_ready()
        if target.service.has_models and model not in (offered := connection.list_models()):
            raise make_unknown_model_error(model, offered)
    return connections, offered[model]


def _limit_torch_threads() -> AbstractContextManager[object]:
    """Use one thread, as a service does, so that both give the same floating-point results."""
    if "torch" not in sys.modules:  # The model does not need it, and importing it takes over a second.
        return nullcontext()
    from csilink.common.threads import limit_torch_threads

    return limit_torch_threads()
