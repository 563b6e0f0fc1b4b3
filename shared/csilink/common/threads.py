"""The torch thread limit that the services run with."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Keep torch to one thread. That is faster for networks this small, and fixes the order of float sums."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
