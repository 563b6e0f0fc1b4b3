"""The amplitudes and phases of the combination coefficients: TS 38.214 §5.2.2.2.5."""

import numpy as np

REFERENCES = 2 ** ((np.arange(16) - 15) / 4)  # Table 5.2.2.2.5-2, in which 0 is reserved.
AMPLITUDES = 2 ** ((np.arange(8) - 7) / 2)  # Table 5.2.2.2.5-3
PHASES = np.exp(2j * np.pi * np.arange(16) / 16)
FULL_REFERENCE, FULL_AMPLITUDE = len(REFERENCES) - 1, len(AMPLITUDES) - 1
ABSENT = -1
"""The amplitude index of a coefficient that is zero in the bitmap."""
