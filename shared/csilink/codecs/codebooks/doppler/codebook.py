"""The parameters of TS 38.214 §5.2.2.2.10. Its precoders, bitstream and search are those of `etype2`."""

from typing import ClassVar

from csilink.codecs.codebooks.etype2.codebook import Codebook


class DopplerCodebook(Codebook):
    """One configuration: `combination` is a row of Table 5.2.2.2.10-1, from 1 to 9, and `slots` is N4."""

    # L, p at ranks 1 and 2, p at ranks 3 and 4, and β.
    COMBINATIONS: ClassVar = {
        1: (2, 1 / 8, 1 / 16, 1 / 4),
        2: (2, 1 / 4, 1 / 8, 1 / 2),
        3: (4, 1 / 4, 1 / 8, 1 / 4),
        4: (4, 1 / 4, 1 / 4, 1 / 4),
        5: (4, 1 / 4, 1 / 4, 1 / 2),
        6: (4, 1 / 4, 1 / 4, 3 / 4),
        7: (4, 1 / 2, 1 / 4, 1 / 2),
        8: (6, 1 / 4, 0, 1 / 2),
        9: (6, 1 / 4, 0, 3 / 4),
    }
    SLOT_COUNTS = 1, 2, 4, 8
