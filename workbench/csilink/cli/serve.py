"""`csilink serve` and `csilink health`"""

import os
from pkgutil import resolve_name
from typing import Annotated, Any, Literal

from threadpoolctl import threadpool_limits
from typer import Argument, Exit, Option

from csilink.cli.link_options import add_link_options
from csilink.experiments.axes import collect_axes
from csilink.rpc.settings import ClientSettings, ServiceSettings


@add_link_options(collect_axes(ServiceSettings))
def run_service(
    service: Annotated[Literal["ue", "channel", "bs"], Argument(help="The service to run.")],
    *,
    settings: dict[str, Any],
    as_child: Annotated[bool, Option(hidden=True, help="Stop when stdin closes.")] = False,
) -> None:
    """Run one service until it is interrupted. Options also come from variables such as CSILINK_PORT."""
    service_settings = ServiceSettings(**settings)
    # Requests run in parallel; within one, more threads only add overhead. NumPy is already loaded.
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    threadpool_limits(1)

    from csilink.rpc.server.process import run_until_stopped

    run_until_stopped(resolve_name(f"csilink.{service}.service:SERVICE"), service_settings, as_child)


def check_health(address: Annotated[str, Argument(help="host:port of a service.")]) -> None:
    """Query a service's gRPC health. The exit status is 0 if it is SERVING, and 1 otherwise."""
    import grpc

    from csilink.rpc.client.channels import create_channel, is_serving

    settings = ClientSettings()
    with create_channel(address, settings, skip_unhealthy=False) as channel:
        try:
            status = "SERVING" if is_serving(channel, settings) else "NOT_SERVING"
        except grpc.RpcError as error:
            status = f"{error.code().name}: {error.details()}"
    print(status)
    raise Exit(status != "SERVING")
