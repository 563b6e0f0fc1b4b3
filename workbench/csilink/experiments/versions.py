"""The software that a result was measured with."""

import platform
from importlib.metadata import version

_PACKAGES = "csilink", "constriction", "grpcio", "numba", "numpy", "scipy", "torch"


def get_package_versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that can affect a result."""
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
