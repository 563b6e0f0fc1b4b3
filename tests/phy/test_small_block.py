"""The small block codes against TS 38.212 §5.3.3, their known distances and a brute-force decoder."""

from itertools import product

import numpy as np
import pytest

from csilink.phy.small_block import can_encode, compute_weight_spectrum, decode_message, encode_message

BASIS_COLUMNS = [0xFFFFFFFF, 0xCC95A5D2, 0x5A7089BE, 0x39CC64B6, 0x07C3E38E, 0x003FF07E]
BASIS_COLUMNS += [0x2671B8CE, 0x0DAF22D6, 0x371843BE, 0x62ED85B2, 0xFFFF0F42]
"""The columns of Table 5.3.3.3-1, with row 0 as the most significant bit."""


def test_one_bit_is_repeated_and_two_bits_get_a_parity_bit():
    assert encode_message(np.array([1], np.uint8), 4).tolist() == [1, 1, 1, 1]
    for first, second in product((0, 1), repeat=2):
        expected = [first, second, first ^ second] * 3
        assert encode_message(np.array([first, second], np.uint8), 8).tolist() == expected[:8]


@pytest.mark.parametrize("message_bits", range(3, 12))
def test_each_message_bit_selects_its_basis_sequence_cyclically(message_bits):
    for message, column in zip(np.eye(message_bits, dtype=np.uint8), BASIS_COLUMNS, strict=False):
        assert "".join(map(str, encode_message(message, 70))) == (f"{column:032b}" * 3)[:70]


def test_the_distances_are_those_of_the_reed_muller_subcodes():
    assert compute_weight_spectrum(6, 32) == {16: 62, 32: 1}  # RM(1, 5)
    assert [min(compute_weight_spectrum(bits, 32)) for bits in range(7, 12)] == [12, 12, 12, 12, 10]
    assert can_encode(11, 20) and not can_encode(11, 10)


@pytest.mark.parametrize(("message_bits", "coded_bits"), [(1, 6), (2, 4), (5, 18), (8, 32), (11, 78)])
def test_decoding_is_maximum_likelihood(message_bits, coded_bits):
    messages = np.array(list(product((0, 1), repeat=message_bits)), np.uint8)
    signals = 1 - 2.0 * np.array([encode_message(message, coded_bits) for message in messages])
    for received in np.random.default_rng(0).standard_normal((20, coded_bits), np.float32):
        expected = messages[np.linalg.norm(signals - received, axis=1).argmin()]
        np.testing.assert_array_equal(decode_message(2 * received, message_bits), expected)
