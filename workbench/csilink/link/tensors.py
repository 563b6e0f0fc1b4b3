"""Conversion between a caller's arrays, NumPy or torch, and NumPy. It never imports torch."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: object) -> bool:
    """Return whether `value` is a torch tensor. None can exist unless the caller has imported torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def convert_to_numpy(value: Any) -> Any:
    """Return a tensor, or a list of them, as NumPy: detached, conjugation resolved, on the CPU."""
    if isinstance(value, list | tuple) and value and is_tensor(value[0]):
        return [convert_to_numpy(item) for item in value]
    if not is_tensor(value):
        return value
    if value.dtype.to_real().itemsize < 4:  # NumPy has neither complex32 nor bfloat16.
        value = value.cfloat() if value.is_complex() else value.float()
    return value.numpy(force=True)


def convert_like(array: NDArray[Any] | None, template: object) -> Any:
    """Return `array` as a tensor on the device of `template` if that is one, or a list of them."""
    if isinstance(template, list | tuple) and template:
        template = template[0]
    if array is None or not is_tensor(template):
        return array
    return sys.modules["torch"].from_numpy(np.ascontiguousarray(array)).to(template.device)  # type: ignore[attr-defined]
