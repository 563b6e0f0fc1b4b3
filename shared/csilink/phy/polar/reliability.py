"""The polar sequence of TS 38.212 Table 5.3.1.2-1."""

from functools import cache
from importlib.metadata import distribution

import numpy as np

from csilink.csi.arrays import IntArray


@cache
def read_reliability_order(mother_bits: int) -> IntArray:
    """The indices below `mother_bits`, from the most reliable to the least."""
    # Read from Sionna's data file, because importing Sionna loads torch and takes seconds.
    table = distribution("sionna-no-rt").locate_file("sionna/phy/fec/polar/codes/polar_5G.csv")
    sequence = np.loadtxt(str(table), np.int64, delimiter=";", usecols=1)[::-1]
    return sequence[sequence < mother_bits]
