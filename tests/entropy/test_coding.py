from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.csi.errors import CorruptPayloadError
from csilink.entropy.bits import BitReader, Bits, from_payload, join, to_payload
from csilink.entropy.range_coder import StreamDecoder, compute_max_stream_bits, encode_stream
from csilink.entropy.subsets import decode_subset, encode_subset

ZEROS, ONES = Bits(0, 80), Bits(2**80 - 1, 80)


def sample_stream(rng, length, alphabet=16):
    frequencies = np.rint(rng.random((length, alphabet)) ** 6 * 2**20) + np.eye(alphabet)[0]
    return (frequencies.cumsum(1) > rng.random((length, 1)) * frequencies.sum(1, keepdims=True)).argmax(
        1
    ), frequencies


def test_fields_are_packed_most_significant_bit_first():
    payload = to_payload(join(Bits(0b101, 3), Bits(0, 0), Bits(0b0000011, 7)))
    assert (payload.data, payload.num_bits) == (bytes([0b10100000, 0b11000000]), 10)
    reader = BitReader(from_payload(payload))
    assert (reader.take(3).value, reader.take(7).value) == (5, 3)
    with pytest.raises(CorruptPayloadError):
        reader.take(1)


def test_streams_are_self_delimiting_and_within_two_bits_of_ideal():
    rng = np.random.default_rng(0)
    for length in [*range(12), *rng.integers(12, 200, 3000)]:
        symbols, frequencies = sample_stream(rng, length)
        stream = encode_stream(symbols, frequencies)
        ideal = -np.log2(frequencies[np.arange(length), symbols] / frequencies.sum(1)).sum()
        assert ideal - 0.5 <= stream.size <= ideal + 2.01
        for continuation in Bits(0, 0), ZEROS, ONES:
            decoder = StreamDecoder(join(stream, continuation))
            assert decoder.code(None, frequencies).tolist() == symbols.tolist()
            decoder.verify()


@given(st.integers(0, 2**32), st.integers(1, 60))
def test_symbol_by_symbol_decoding_agrees(seed, length):
    symbols, frequencies = sample_stream(np.random.default_rng(seed), length, 128)
    decoder = StreamDecoder(encode_stream(symbols, frequencies))
    assert [decoder.decode_symbol(row) for row in frequencies] == symbols.tolist()


@pytest.mark.parametrize("symbol", [0, 3, 7])
def test_symbols_of_zero_frequency_round_trip_within_the_bound(symbol):
    frequencies, symbols = np.tile(np.eye(8)[1] * 2**20, (300, 1)), np.full(300, symbol)
    stream = encode_stream(symbols, frequencies)
    assert 300 * 23 < stream.size <= compute_max_stream_bits(300)
    decoder = StreamDecoder(stream)
    assert [decoder.decode_symbol(row) for row in frequencies] == symbols.tolist()


@given(st.integers(0, 2**32), st.integers(1, 20))
def test_every_truncation_is_caught(seed, length):
    symbols, frequencies = sample_stream(np.random.default_rng(seed), length)
    stream = encode_stream(symbols, frequencies)
    for size in range(stream.size):
        decoder = StreamDecoder(BitReader(stream).take(size))
        decoder.code(None, frequencies)
        with pytest.raises(CorruptPayloadError):
            decoder.verify()


@pytest.mark.parametrize("size", range(8))
def test_subsets_take_every_rank_once(size):
    subsets = [list(subset) for subset in combinations(range(7), size)]
    codes = [encode_subset(subset, 7) for subset in subsets]
    assert sorted(code.value for code in codes) == list(range(len(subsets)))
    assert {code.size for code in codes} == {int(np.ceil(np.log2(len(subsets))))}
    assert [decode_subset(BitReader(code), 7, size) for code in codes] == subsets


def test_a_rank_beyond_the_last_subset_is_corrupt():
    with pytest.raises(CorruptPayloadError):
        decode_subset(BitReader(ONES), 7, 3)
