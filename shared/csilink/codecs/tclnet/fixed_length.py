"""Fixed-length coding, as the baselines' papers use it: every symbol takes the quantiser's bits."""

import numpy as np

from csilink.codecs.clock import StageClock
from csilink.codecs.tclnet.coding import EntropyCodingConfig, SequentialSymbolCoder
from csilink.csi.arrays import IntArray
from csilink.entropy.bits import BitReader, Bits, join


class FixedLengthCoder(SequentialSymbolCoder):
    """The coder "fixed"."""

    def compute_max_bits(self, coding: EntropyCodingConfig) -> int:
        return self.latent_count * coding.bits

    def encode_symbols(self, symbols: IntArray, coding: EntropyCodingConfig, clock: StageClock) -> Bits:
        return join(*(Bits(symbol, coding.bits) for symbol in symbols.tolist()))

    def decode_part(self, reader: BitReader, coding: EntropyCodingConfig, clock: StageClock) -> IntArray:
        return np.array([reader.take(coding.bits).value for _ in range(self.latent_count)])
