"""The polar transform of TS 38.212 §5.3.1.2."""

import numpy as np

from csilink.common.jit import compile_kernel
from csilink.phy.arrays import BitArray


@compile_kernel
def apply_polar_transform(bits: BitArray) -> None:
    """Multiply by G_N in place. It is its own inverse, and acts on each of a byte's eight bits alike."""
    half = 1
    while half < len(bits):
        for start in range(0, len(bits), 2 * half):
            for i in range(start, start + half):
                bits[np.uintp(i)] ^= bits[np.uintp(i + half)]
        half *= 2
