"""Decoding a stream whose head is available before the start of its tail is known."""

from collections.abc import Callable

from csilink.csi.arrays import FloatArray, IntArray
from csilink.entropy.bits import Bits, join
from csilink.entropy.range_coder import StreamDecoder

_ALL_ONES = Bits(2**128 - 1, 128)  # More than a range decoder reads ahead.


def split_stream(stream: Bits, head_size: int) -> tuple[Bits, Bits]:
    """The first `head_size` bits of `stream`, zero-padded if it is shorter, and the remainder."""
    tail_size = max(0, stream.size - head_size)
    head = stream.value << max(0, head_size - stream.size) >> tail_size
    return Bits(head, head_size), Bits(stream.value & ((1 << tail_size) - 1), tail_size)


class SplitStreamDecoder:
    """The serial interface of `StreamDecoder`. It calls `get_tail` only when `head` is exhausted.

    A range decoder's symbol is monotonic in the bits. While the head followed by zeros and the head followed
    by ones give the same symbol, every tail gives it.
    """

    def __init__(self, head: Bits, get_tail: Callable[[], Bits]) -> None:
        self._head, self._get_tail = head, get_tail
        self._bounds = StreamDecoder(head), StreamDecoder(join(head, _ALL_ONES))
        self._head_frequencies: list[FloatArray] = []
        self._decoder: StreamDecoder | None = None

    def decode_symbol(self, frequencies: FloatArray) -> int:
        """The next symbol under `frequencies` [alphabet]."""
        if self._decoder is None:
            lowest, highest = (each.decode_symbol(frequencies) for each in self._bounds)
            if lowest == highest != 0:  # Bits outside every symbol's interval also decode to 0.
                self._head_frequencies.append(frequencies)
                return lowest
        return self._join_tail().decode_symbol(frequencies)

    def note(self, symbols: IntArray, frequencies: FloatArray) -> None:
        """As `StreamDecoder.note`."""
        self._join_tail().note(symbols, frequencies)

    def verify(self) -> int:
        """As `StreamDecoder.verify`."""
        return self._join_tail().verify()

    def _join_tail(self) -> StreamDecoder:
        if self._decoder is None:
            self._decoder = StreamDecoder(join(self._head, self._get_tail()))
            for frequencies in self._head_frequencies:
                self._decoder.decode_symbol(frequencies)
        return self._decoder
