"""The exact array types that the kernels are compiled for."""

import numpy as np
from numpy.typing import NDArray

type BitArray = NDArray[np.uint8]
"""One bit to an element."""
type LlrArray = NDArray[np.float32]
"""ln P(0) / P(1), as in TS 38.211's mapping of bit 0 to a positive level. Sionna has the opposite sign."""
