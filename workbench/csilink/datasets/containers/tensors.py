"""PyTorch's .pt files and .safetensors files. Torch is imported only when one is opened."""

import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from csilink.csi.errors import InputError
from csilink.csi.structure.sampling import Index
from csilink.datasets.containers.nested import Nested, flatten_nested
from csilink.datasets.containers.variable import Contents, Variable, check_declared_size


@contextmanager
def open_torch(path: Path) -> Iterator[Contents]:
    """Open what `torch.save` wrote: a tensor, or dicts, lists and tuples of tensors. No code is run."""
    import torch

    try:
        stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise InputError(
            "it is damaged, or holds pickled objects other than tensors, which could run code; save tensors"
        ) from None
    yield Contents(path, "PyTorch", flatten_nested(_convert_value(stored, path)))


@contextmanager
def open_safetensors(path: Path) -> Iterator[Contents]:
    """Open a .safetensors file."""
    from safetensors.torch import load_file

    yield Contents(path, "safetensors", flatten_nested(_convert_value(load_file(path), path)))


def _convert_value(value: Any, path: Path) -> Nested:
    import torch

    if isinstance(value, list) and len({getattr(item, "ndim", None) for item in value}) == 1:
        return [_convert_value(item, path) for item in value]
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {str(name): _convert_value(item, path) for name, item in items}
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return {}
    check_declared_size(value.nbytes, path)
    # NumPy has neither of these types.
    dtype = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}.get(value.dtype, value.dtype)

    def read_tensor(index: Index) -> NDArray[Any]:
        return value[index].to(dtype).numpy(force=True)

    return Variable(tuple(value.shape), torch.empty(0, dtype=dtype).numpy().dtype, read_tensor)
