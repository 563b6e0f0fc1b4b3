"""The uniform n-bit quantiser of Eq. 13 and 22, with rounding, and with zero as one of its levels."""

import numpy as np

from csilink.csi.arrays import FloatArray, IntArray


def quantise_latents(z: FloatArray, limit: float, bits: int) -> IntArray:
    """Symbols from 0 to 2**bits - 1; latents beyond ±`limit` are clipped."""
    middle = 1 << (bits - 1)
    return np.asarray((np.rint(z * (middle / limit)) + middle).clip(0, 2 * middle - 1), np.int32)


def dequantise_latents(symbols: IntArray, limit: float, bits: int) -> FloatArray:
    """The float32 reconstruction level of each symbol."""
    middle = 1 << (bits - 1)
    return ((symbols - middle) * (limit / middle)).astype(np.float32)
