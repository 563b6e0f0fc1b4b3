"""The mapping between gRPC status codes and csilink's errors, in both directions."""

import traceback
from typing import NamedTuple, Self

from grpc import StatusCode

from csilink.csi.errors import CsilinkError, InputError, ModelMismatchError, ServiceError, UnknownModelError

__all__ = ["CANCELLED", "BusyError", "DeadlineError", "Failure", "UnavailableError", "get_error_type"]


class BusyError(ServiceError):
    """A service is at one of its limits on load. The request was not processed, and may be retried."""


class UnavailableError(ServiceError):
    """A service is down, starting or stopping. The request may be retried."""


class DeadlineError(ServiceError):
    """No response arrived before the deadline, and the service has cancelled the request."""


_ERROR_TYPES: dict[StatusCode, type[CsilinkError]] = {
    StatusCode.NOT_FOUND: UnknownModelError,
    StatusCode.FAILED_PRECONDITION: ModelMismatchError,
    StatusCode.INVALID_ARGUMENT: InputError,
    StatusCode.RESOURCE_EXHAUSTED: BusyError,
    StatusCode.UNAVAILABLE: UnavailableError,
    StatusCode.DEADLINE_EXCEEDED: DeadlineError,
}


class Failure(NamedTuple):
    """The status that a service returns instead of a response.

    Attributes:
        trace: The traceback of a bug. It is logged, and never sent to the client.
    """

    code: StatusCode
    message: str
    trace: str = ""

    @classmethod
    def from_error(cls, error: BaseException) -> Self:
        """Return the status for `error`: INTERNAL unless its type has a code of its own."""
        for code, error_type in _ERROR_TYPES.items():
            if isinstance(error, error_type):
                return cls(code, str(error)[:1000])
        trace = "".join(traceback.format_exception(error))
        return cls(
            StatusCode.INTERNAL, "the service failed on this request; its log has the traceback", trace
        )


CANCELLED = Failure(StatusCode.CANCELLED, "the client cancelled the call, or its deadline passed")


def get_error_type(code: StatusCode) -> type[CsilinkError]:
    """Return the error that a client raises for `code`."""
    return _ERROR_TYPES.get(code, ServiceError)
