"""Where torch networks run."""

import torch

from csilink.csi.errors import InputError


def resolve_device(name: str | None) -> torch.device:
    """Return the torch device `name`, such as "cuda:1"; for None, CUDA if it is available.

    Raises:
        InputError: The name is invalid, or this machine has no such device.
    """
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device must be cpu, cuda or cuda:N, not '{name}'")
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(f"this torch finds no CUDA device for '{name}'; use the device cpu")
        torch.backends.cudnn.allow_tf32 = False  # Its 10-bit mantissa would make results differ from a CPU's.
    return device
