"""TCLNet's lossless compressor (§III-C): each symbol goes to the LM's stream or to the FM's.

Its part of a payload has one of two framings, which the model's architecture names:

    split-lm:         selection mask | head of the LM stream | FM stream | tail of the LM stream
    length-prefixed:  selection mask | length of the FM stream | FM stream | LM stream

The mask is present only with per-report selection, and the head or the length only with two streams. The
head has a fixed size, so both decoders start at once and no length is sent. The FM's decoder finds the start
of the tail while the much slower LM reads the head. Writing one stream backwards from the end would not
work, because a payload may be padded.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from csilink.codecs.base import noting_corruption
from csilink.codecs.clock import StageClock
from csilink.codecs.tclnet.architecture import Framing
from csilink.codecs.tclnet.coding import EntropyCodingConfig, SymbolCoder
from csilink.codecs.tclnet.integer_lm import IntegerLm
from csilink.codecs.tclnet.lm_kernels import compute_entropies_q12
from csilink.codecs.tclnet.split_stream import SplitStreamDecoder, split_stream
from csilink.csi.arrays import FloatArray, IntArray
from csilink.entropy.bits import BitReader, Bits, join
from csilink.entropy.range_coder import StreamDecoder, compute_max_stream_bits, encode_stream
from csilink.entropy.subsets import count_subset_bits, decode_subset, encode_subset

_FM_THREADS = ThreadPoolExecutor(thread_name_prefix="fm-decode")
_MAX_HEAD_BITS = 32
_HEAD_DIVISOR = 4  # The head is at most this many times shorter than the FM expects, so it is rarely padded.
_NO_BITS = Bits(0, 0)


@dataclass
class _ParsedPart:
    """With a split LM stream, `lm_bits` is its head, and the FM's decoder sets `lm_tail`."""

    lm_positions: IntArray
    fm_positions: IntArray
    lm_bits: Bits
    fm_bits: Bits
    lm_tail: Bits = _NO_BITS


class LosslessCoder(SymbolCoder):
    """The coder "hybrid".

    Attributes:
        lm: The language model.
        order: [Z]. The order in which the LM takes positions, by descending mean gain over the FM.
    """

    def __init__(self, lm: IntegerLm, fm_counts: IntArray, order: IntArray, framing: Framing) -> None:
        """`fm_counts` is [position, token]."""
        self.lm, self.order = lm, order
        self._fm_counts, self._framing = fm_counts, framing
        self._get_fm_entropies = cache(
            lambda bits: compute_entropies_q12(self.get_fm_frequencies(order, bits))
        )

    def get_fm_frequencies(self, positions: IntArray, bits: int) -> FloatArray:
        """The FM's frequencies [position, symbol] for the quantiser of `bits` bits."""
        return self._fm_counts[positions, 2**bits : 2 * 2**bits].astype(np.float64)

    def count_lm_symbols(self, c: float) -> int:
        """The number of symbols that the LM codes when the FM codes the fraction `c`."""
        return len(self.order) - round(c * len(self.order))

    def count_framing_bits(self, coding: EntropyCodingConfig) -> int:
        """The bits of the mask and the length, which are the same for every report."""
        mask_bits = count_subset_bits(len(self.order), self.count_lm_symbols(coding.c))
        return mask_bits * (coding.selection == "per-report") + self._count_length_bits(coding)

    def compute_max_bits(self, coding: EntropyCodingConfig) -> int:
        stream_bits = compute_max_stream_bits(len(self.order)) + compute_max_stream_bits(0)
        return self.count_framing_bits(coding) + stream_bits

    def select_lm_indices(
        self, symbols: IntArray, coding: EntropyCodingConfig, clock: StageClock
    ) -> IntArray:
        """The indices in `order` of the symbols that the LM codes, ascending."""
        count = self.count_lm_symbols(coding.c)
        if coding.selection == "static" or count in (0, len(self.order)):
            return np.arange(count)
        lm_frequencies = self.lm.compute_frequencies(symbols[self.order], self.order, coding.bits, clock)
        gains = self._get_fm_entropies(coding.bits) - compute_entropies_q12(lm_frequencies)  # D_k, Eq. 18
        return np.sort(np.argsort(-gains, kind="stable")[:count])

    def encode_symbols(self, symbols: IntArray, coding: EntropyCodingConfig, clock: StageClock) -> Bits:
        clock.check_cancelled()
        indices = self.select_lm_indices(symbols, coding, clock)
        lm_positions, fm_positions = self._split_positions(indices)
        lm_frequencies = self.lm.compute_frequencies(symbols[lm_positions], lm_positions, coding.bits, clock)
        lm_stream = encode_stream(symbols[lm_positions], lm_frequencies)
        fm_stream = encode_stream(symbols[fm_positions], self.get_fm_frequencies(fm_positions, coding.bits))
        mask = encode_subset(indices.tolist(), len(symbols)) if coding.selection == "per-report" else _NO_BITS
        if length_bits := self._count_length_bits(coding):
            return join(mask, Bits(fm_stream.size, length_bits), fm_stream, lm_stream)
        head, tail = split_stream(lm_stream, self._count_head_bits(indices, coding.bits))
        return join(mask, head, fm_stream, tail)

    def decode_parts(
        self, parts: Sequence[Bits], coding: EntropyCodingConfig, clock: StageClock
    ) -> tuple[IntArray, dict[int, str]]:
        symbols = np.zeros((len(parts), len(self.order)), np.int32)
        corrupt: dict[int, str] = {}
        parsed: dict[int, _ParsedPart] = {}
        for index, bits in enumerate(parts):
            clock.check_cancelled()
            with noting_corruption(corrupt, index):
                parsed[index] = self._parse_part(BitReader(bits), coding)

        def decode_fm() -> None:
            with clock.timing("fm_decode"):
                for index, part in parsed.items():
                    decoder, reader = StreamDecoder(part.fm_bits), BitReader(part.fm_bits)
                    frequencies = self.get_fm_frequencies(part.fm_positions, coding.bits)
                    symbols[index, part.fm_positions] = decoder.code(None, frequencies)
                    with noting_corruption(corrupt, index):
                        reader.take(decoder.verify())
                    part.lm_tail = reader.rest

        def wait_for_tail(part: _ParsedPart) -> Bits:
            fm_future.result()
            return part.lm_tail

        def decode_lm(is_split: bool) -> None:
            with clock.timing("lm_decode"):
                decoders = [
                    SplitStreamDecoder(part.lm_bits, partial(wait_for_tail, part))
                    if is_split
                    else StreamDecoder(part.lm_bits)
                    for part in parsed.values()
                ]
                positions = np.stack([part.lm_positions for part in parsed.values()])
                decoded = self.lm.decode_streams(decoders, positions, coding.bits, clock)
                symbols[np.array(list(parsed))[:, None], positions] = decoded
                for index, decoder in zip(parsed, decoders, strict=True):
                    with noting_corruption(corrupt, index):
                        decoder.verify()

        lm_count = self.count_lm_symbols(coding.c)
        if not (parsed and lm_count):
            decode_fm()
        elif lm_count == len(self.order):
            decode_lm(is_split=False)
        else:
            fm_future = _FM_THREADS.submit(decode_fm)
            decode_lm(is_split=self._framing == "split-lm")
            fm_future.result()
        return symbols, corrupt

    def _split_positions(self, indices: IntArray) -> tuple[IntArray, IntArray]:
        return self.order[indices], np.delete(self.order, indices)

    def _count_length_bits(self, coding: EntropyCodingConfig) -> int:
        fm_count = len(self.order) - self.count_lm_symbols(coding.c)
        has_length = self._framing == "length-prefixed" and 0 < fm_count < len(self.order)
        return has_length * compute_max_stream_bits(fm_count).bit_length()

    def _count_head_bits(self, lm_indices: IntArray, bits: int) -> int:
        if len(lm_indices) == len(self.order):
            return 0
        return min(
            _MAX_HEAD_BITS, (int(self._get_fm_entropies(bits)[lm_indices].sum()) >> 12) // _HEAD_DIVISOR
        )

    def _parse_part(self, reader: BitReader, coding: EntropyCodingConfig) -> _ParsedPart:
        indices = np.arange(self.count_lm_symbols(coding.c))
        if coding.selection == "per-report":
            indices = np.array(decode_subset(reader, len(self.order), len(indices)), np.intp)
        positions = self._split_positions(indices)
        if length_bits := self._count_length_bits(coding):
            fm_bits = reader.take(reader.take(length_bits).value)
            return _ParsedPart(*positions, reader.rest, fm_bits)
        if len(indices) == len(self.order):
            return _ParsedPart(*positions, reader.rest, _NO_BITS)
        return _ParsedPart(*positions, reader.take(self._count_head_bits(indices, coding.bits)), reader.rest)
