"""A service as a client sees it: its address, the meaning of its failures, and the retry policy."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

from grpc import StatusCode

from csilink.csi.errors import CsilinkError
from csilink.rpc.descriptors import ServiceDescriptor
from csilink.rpc.settings import ClientSettings
from csilink.rpc.status import BusyError, UnavailableError, get_error_type

RETRYABLE_ERRORS = UnavailableError, BusyError
"""Services keep no state and the request seeds the noise, so a retry returns the same response."""

_INITIAL_BACKOFF_S, _MAX_BACKOFF_S = 0.01, 0.5


@dataclass(frozen=True)
class ServiceTarget:
    """One service, or its replicas.

    Attributes:
        address: host:port, or a comma-separated list of them.
    """

    service: ServiceDescriptor
    address: str
    settings: ClientSettings

    def generate_backoff_delays(self) -> Iterator[float]:
        """Yield the seconds to wait before each retry. Jitter keeps clients from synchronising."""
        deadline, max_delay_s = time.monotonic() + self.settings.retry_s, _INITIAL_BACKOFF_S
        while time.monotonic() < deadline:
            yield random.uniform(0, max_delay_s)
            max_delay_s = min(2 * max_delay_s, _MAX_BACKOFF_S)

    def make_error(self, code: StatusCode, details: str | None) -> CsilinkError:
        """Return the error to raise for a gRPC status."""
        # A server that is stopping cancels the calls that it has not started.
        if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
            return self.make_unavailable_error(details or "")
        if code == StatusCode.DEADLINE_EXCEEDED:
            details = f"no answer within {self.settings.timeout_s:g} s"
        return get_error_type(code)(f"{self.service.name} service at {self.address}: {details}")

    def make_unavailable_error(self, details: str) -> UnavailableError:
        """Return the error for a service that is unreachable or not SERVING, given gRPC's `details`."""
        name = self.service.name
        if "unhealthy" in details:
            return UnavailableError(
                f"the {name} service at {self.address} is starting or stopping; try again"
            )
        message = f"no {name} service answers at {self.address}; start one with `csilink serve {name}`"
        if details and "Connection refused" not in details:
            message += f", or check the TLS settings of both ends ({details.rpartition('last error: ')[2]})"
        return UnavailableError(message)
