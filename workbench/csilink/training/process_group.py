"""The processes of one training: this one alone, or all that torchrun started, on any number of machines.

Each samples its own batches, and they average their gradients. Only rank 0 reads and writes checkpoints,
so the machines need no shared disk.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from safetensors.torch import load, save
from torch import Tensor, distributed

from csilink.common.devices import resolve_device

CPU = torch.device("cpu")


@dataclass(frozen=True)
class ProcessGroup:
    """This process's `rank` among `size` processes, and the `device` that it trains on."""

    rank: int = 0
    size: int = 1
    device: torch.device = CPU

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def average_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its mean over all processes, in one all-reduce."""
        if self.size > 1:
            tensors = list(tensors)
            joined = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            distributed.all_reduce(joined)
            for tensor, part in zip(tensors, joined.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    def broadcast_scalar(self, number: float) -> float:
        """Return rank 0's `number`."""
        if self.size == 1:
            return number
        shared = torch.tensor(number, dtype=torch.float64)
        distributed.broadcast(shared, 0)
        return shared.item()

    def broadcast_tensors(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return rank 0's `tensors`. They are sent as safetensors, since torch pickles other objects."""
        if self.size == 1:
            return tensors
        data = save({name: tensor.contiguous() for name, tensor in tensors.items()})
        message = torch.empty(int(self.broadcast_scalar(len(data))), dtype=torch.uint8)
        if self.is_rank_zero:
            message.copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))
        distributed.broadcast(message, 0)
        return load(message.numpy().tobytes())


@contextmanager
def init_process_group(device_name: str | None) -> Iterator[ProcessGroup]:
    """Join the processes that torchrun started, if any. On CUDA the block runs on a new stream."""
    device, is_distributed = resolve_device(device_name), distributed.is_torchelastic_launched()
    is_cuda = device.type == "cuda"
    if is_cuda and is_distributed:
        device = resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    # A CUDA graph cannot be captured on the default stream.
    with torch.cuda.stream(torch.cuda.Stream(device)) if is_cuda else nullcontext():
        if not is_distributed:
            yield ProcessGroup(device=device)
            return
        distributed.init_process_group("cpu:gloo,cuda:nccl" if is_cuda else "gloo")
        try:
            yield ProcessGroup(distributed.get_rank(), distributed.get_world_size(), device)
            distributed.barrier()  # A process aborts if it exits while a message is still being released.
        finally:
            distributed.destroy_process_group()
