"""How kernels are compiled: once per machine, and free of the GIL."""

from collections.abc import Callable
from typing import Any, cast

from numba import njit
from numba.core.registry import cpu_target

_njit: Any = njit  # Its stubs lack `_nrt`.

CPU_FEATURES = frozenset(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
"""Those that Numba compiles for, such as "+avx2". They are part of its cache key."""


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Decorate a kernel that allocates nothing. Its array views then need no atomic reference counts."""
    return cast(F, _njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


def compile_allocating_kernel[F: Callable[..., Any]](function: F) -> F:
    """Decorate a kernel that may allocate arrays."""
    return cast(F, _njit(cache=True, nogil=True, error_model="numpy")(function))


def compile_float_kernel[F: Callable[..., Any]](function: F) -> F:
    """`compile_kernel` that may reorder and fuse floating-point operations, so that sums vectorise."""
    flags = {"reassoc", "contract", "arcp", "nsz"}
    return cast(F, _njit(cache=True, nogil=True, error_model="numpy", _nrt=False, fastmath=flags)(function))
