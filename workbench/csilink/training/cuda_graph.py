"""Replaying a training step as a CUDA graph. Small networks otherwise wait for kernel launches."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

_WARM_UP_CALLS = 2  # They create the optimiser's state and the libraries' plans, which a capture must not do.

CAPTURE_LOCK = threading.RLock()
"""Torch allows one capture at a time in a process."""


class GraphedFunction:
    """Calls `function` with its tensor arguments on `device`; on CUDA, if `enabled`, through graphs.

    `function` must not synchronise with the host, and the current stream must not be
    the default one. Each combination of tensor shapes and other arguments gets its own graph.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device, enabled: bool) -> None:
        self._function, self._device, self._enabled = function, device, enabled and device.type == "cuda"
        self._call_counts: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor | int], Tensor]] = {}

    def __call__(self, *arguments: Tensor | int) -> Tensor:
        key = tuple(each.shape if isinstance(each, Tensor) else each for each in arguments)
        if key not in self._graphs:
            inputs = [each.to(self._device) if isinstance(each, Tensor) else each for each in arguments]
            self._call_counts[key] += 1
            if not self._enabled or self._call_counts[key] <= _WARM_UP_CALLS:
                return self._function(*inputs)
            self._graphs[key] = self._capture_graph(inputs)
        graph, inputs, output = self._graphs[key]
        for target, source in zip(inputs, arguments, strict=True):
            if isinstance(target, Tensor) and isinstance(source, Tensor):
                target.copy_(source.pin_memory(), non_blocking=True)
        graph.replay()
        return output.clone()

    def _capture_graph(
        self, inputs: list[Tensor | int]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor | int], Tensor]:
        # `torch.cuda.graph` would synchronise the whole device, and so stall trainings on other streams.
        graph = torch.cuda.CUDAGraph()
        with CAPTURE_LOCK:
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                return graph, inputs, self._function(*inputs)
            finally:
                graph.capture_end()
