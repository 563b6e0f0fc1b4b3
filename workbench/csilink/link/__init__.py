"""The whole link, from CSI to reconstructed CSI, in this process or through the services."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from csilink.link.conditions import Conditions
    from csilink.link.feedback import SlotFeedback
    from csilink.link.link import Link
    from csilink.link.result import LinkResult
    from csilink.link.session import Session

__all__ = ["Conditions", "Link", "LinkResult", "Session", "SlotFeedback"]

_MODULES = {
    "Conditions": "conditions",
    "SlotFeedback": "feedback",
    "Link": "link",
    "LinkResult": "result",
    "Session": "session",
}


def __getattr__(name: str) -> Any:
    """Import on first use: `--help` reads `Conditions`, and must not load gRPC or Numba."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
