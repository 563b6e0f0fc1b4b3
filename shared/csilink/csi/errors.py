"""The errors whose message is meant for the user."""

__all__ = [
    "CorruptPayloadError",
    "CsilinkError",
    "InputError",
    "ModelMismatchError",
    "ServiceError",
    "UnknownModelError",
]


class CsilinkError(Exception):
    """A failure whose message gives the reason and, where there is one, a hint."""


class InputError(CsilinkError, ValueError):
    """CSI, a file, an option or a request that cannot be used as given."""


class UnknownModelError(InputError):
    """No model has the given id."""


class ModelMismatchError(InputError):
    """A payload was made by another model, or under another `ReportConfig`."""


class CorruptPayloadError(InputError):
    """A payload that no encoder of this model could have produced."""


class ServiceError(CsilinkError):
    """A service could not be started or reached, or failed."""
