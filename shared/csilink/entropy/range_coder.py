"""Range coding by constriction, truncated to the shortest self-delimiting string of bits.

Frequencies are float64 arrays that hold whole numbers. Sums are exact, so constriction's scaling to
24-bit probabilities, in which no symbol gets zero, is the same on every CPU.
"""

import constriction
import numpy as np

from csilink.csi.arrays import FloatArray, IntArray
from csilink.csi.errors import CorruptPayloadError
from csilink.entropy.bits import Bits

__all__ = ["StreamDecoder", "StreamEncoder", "encode_stream"]

_WORD, _STATE, _PRECISION = 32, 64, 24
_Categorical = constriction.stream.model.Categorical
_ANY_CATEGORICAL = _Categorical(perfect=False)
_ANY_UNIFORM = constriction.stream.model.Uniform()


def compute_max_stream_bits(symbols: int) -> int:
    """Return an upper bound on the bits of a stream of `symbols` symbols."""
    return symbols * (_PRECISION + 1) + 2


class StreamEncoder:
    """Writes a stream. `StreamDecoder` has the same two methods, so one function can describe a format."""

    def __init__(self) -> None:
        self._encoder = constriction.stream.queue.RangeEncoder()

    def code(self, symbols: IntArray, frequencies: FloatArray) -> IntArray:
        """Code int32 `symbols` [n] under `frequencies` [n, alphabet], and return them."""
        self._encoder.encode(symbols, _ANY_CATEGORICAL, frequencies)
        return symbols

    def code_uniform(self, symbols: IntArray, sizes: IntArray) -> IntArray:
        """Code int32 `symbols`, each one of at least 2 equally likely `sizes`, and return them."""
        self._encoder.encode(symbols, _ANY_UNIFORM, sizes)
        return symbols

    def finish(self) -> Bits:
        """Return the shortest bit string that decodes the same whatever follows it."""
        if self._encoder.is_empty():
            return Bits(0, 0)
        words, (lower, width) = self._encoder.pos()
        written = int.from_bytes(self._encoder.get_compressed()[:words].astype(">u4").tobytes())
        # Sealing rounds `lower` up to a whole word, and may carry into the words before it.
        carry = (lower + (1 << _WORD) - 1) >> _STATE
        start = ((written - carry) << _STATE) + lower
        free = width.bit_length() - 1
        while ((value := -(-start >> free)) + 1) << free > start + width:
            free -= 1
        return Bits(value, words * _WORD + _STATE - free)


def encode_stream(symbols: IntArray, frequencies: FloatArray) -> Bits:
    """Return the stream of `symbols` [n] under `frequencies` [n, alphabet]."""
    encoder = StreamEncoder()
    encoder.code(symbols.astype(np.int32), frequencies)
    return encoder.finish()


class StreamDecoder:
    """Reads a stream at the start of `bits`. A corrupt one gives symbols too, but fails `verify`."""

    def __init__(self, bits: Bits) -> None:
        self._bits = bits
        padding = -bits.size % _WORD + _STATE
        data = (bits.value << padding).to_bytes((bits.size + padding) // 8)
        self._decoder = constriction.stream.queue.RangeDecoder(np.frombuffer(data, ">u4").astype(np.uint32))
        self._verifier = StreamEncoder()

    def code(self, unknown: object, frequencies: FloatArray) -> IntArray:
        """The next symbols, one for each row of `frequencies`."""
        return self._verifier.code(self._decode_symbols(_ANY_CATEGORICAL, frequencies), frequencies)

    def code_uniform(self, unknown: object, sizes: IntArray) -> IntArray:
        return self._verifier.code_uniform(self._decode_symbols(_ANY_UNIFORM, sizes), sizes)

    def decode_symbol(self, frequencies: FloatArray) -> int:
        """The next symbol, for a serial model. `verify` needs all of them passed to `note`."""
        try:
            symbol: int = self._decoder.decode(_Categorical(frequencies, lazy=True, perfect=False))
        except AssertionError:
            return 0
        return symbol

    def note(self, symbols: IntArray, frequencies: FloatArray) -> None:
        """Record the `symbols` [n] from `decode_symbol` and their `frequencies` [n, alphabet]."""
        self._verifier.code(symbols, frequencies)

    def verify(self) -> int:
        """Check that the bits start with the stream of all that was decoded, and return its size in bits.

        No stream is the start of another, so this catches every truncation, though not all other damage.
        """
        stream = self._verifier.finish()
        if (
            stream.size > self._bits.size
            or self._bits.value >> (self._bits.size - stream.size) != stream.value
        ):
            raise CorruptPayloadError("the payload is truncated or damaged")
        return stream.size

    def _decode_symbols(self, family: object, parameters: FloatArray | IntArray) -> IntArray:
        try:
            symbols: IntArray = self._decoder.decode(family, parameters)
        except AssertionError:
            return np.zeros(len(parameters), np.int32)
        return symbols


Coder = StreamEncoder | StreamDecoder
