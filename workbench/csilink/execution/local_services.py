"""Starting the three services as child processes, on free loopback ports."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from csilink.csi.errors import ServiceError
from csilink.rpc.descriptors import SERVICES
from csilink.rpc.settings import ClientSettings

_STOP_TIMEOUT_S = 10
_NO_TLS = dict.fromkeys(name for name in ClientSettings.model_fields if name.startswith("tls_"))


@dataclass(frozen=True)
class LocalServices:
    """The gRPC addresses and metrics URLs of running services, by service name."""

    addresses: dict[str, str]
    metrics_urls: dict[str, str]

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments of `Link.remote` and `AsyncLink.connect`. They override CSILINK_TLS_* variables."""
        return {**self.addresses, **_NO_TLS}


@contextmanager
def start_local_services(
    model_dir: Path | None = None, *options: str, models: Sequence[str] = ()
) -> Iterator[LocalServices]:
    """The block starts once all three are SERVING. They stop when it ends, or when this process dies.

    Args:
        model_dir: A directory of models to serve in addition to the shipped ones.
        *options: More arguments of `csilink serve`.
        models: The ids of the models to load; by default all.
    """
    options += "--host", "127.0.0.1", "--port", "0", "--metrics-port", "0", "--as-child"
    options += ("--model-dir", str(model_dir)) if model_dir else ()
    options += ("--models", ",".join(models)) if models else ()
    environment = {"CSILINK_LOG_LEVEL": "warning"} | {
        name: value for name, value in os.environ.items() if not name.startswith("CSILINK_TLS_")
    }
    with ExitStack() as stack:
        children = {}
        for name in SERVICES:
            # -P keeps a file in the working directory from shadowing a library.
            command = [sys.executable, "-P", "-m", "csilink.cli", "serve", name, *options]
            children[name] = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,
            )
            stack.callback(_wait_for_exit, children[name])
        for child in children.values():
            stack.callback(child.terminate)  # These run first, so that all three stop at once.
        announced = {name: _read_addresses(name, child) for name, child in children.items()}
        yield LocalServices(
            {name: each["address"] for name, each in announced.items()},
            {name: each["metrics"] for name, each in announced.items()},
        )


def _read_addresses(name: str, child: subprocess.Popen[bytes]) -> dict[str, str]:
    assert child.stdout
    if not (line := child.stdout.readline()):
        raise ServiceError(f"the {name} service exited with status {child.wait()} before it was ready")
    addresses: dict[str, str] = json.loads(line)
    return addresses


def _wait_for_exit(child: subprocess.Popen[bytes]) -> None:
    try:
        child.communicate(timeout=_STOP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        child.kill()
        child.communicate()
