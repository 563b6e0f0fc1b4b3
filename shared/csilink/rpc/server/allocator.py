"""Keeping glibc's allocator from holding on to the memory of large messages."""

from ctypes import CDLL

_LIBC = CDLL(None)
_M_ARENA_MAX = -8


def limit_malloc_arenas() -> None:
    """Make new threads allocate from one arena. With one each, every gRPC thread keeps its peak buffers."""
    _LIBC.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Return freed pages to the kernel. gRPC's buffers are small, so large arrays cannot reuse them."""
    _LIBC.malloc_trim(0)
