import numpy as np
import pytest

from csilink.codecs.context.paths.arithmetic import (
    code_interval,
    create_decoder,
    create_encoder,
    export_stream,
    peek_frequency,
    terminate_stream,
)


def make_message(seed):
    """Return the cumulative frequencies of a skewed alphabet, and symbols drawn from it."""
    rng = np.random.default_rng(seed)
    frequencies = 1 + (2.0 ** rng.uniform(0, 30, 6)).astype(np.int64)
    symbols = rng.choice(6, rng.integers(1, 60), p=None if seed % 2 else frequencies / frequencies.sum())
    return [0, *frequencies.cumsum().tolist()], symbols.tolist()


def encode_symbols(edges, symbols):
    encoder = create_encoder(len(symbols) + 1)
    for symbol in symbols:
        # The quantiser tries symbols and undoes them, which must leave no trace.
        registers = encoder.registers.copy()
        code_interval(encoder, edges[-2], edges[-1], edges[-1])
        terminate_stream(encoder)
        encoder.registers[:] = registers
        code_interval(encoder, edges[symbol], edges[symbol + 1], edges[-1])
    value, size = export_stream(encoder)
    return np.array([int(bit) for bit in f"{value:0{size}b}"], np.uint8)


def decode_symbols(edges, bits, count):
    coder, symbols = create_decoder(bits), []
    for _ in range(count):
        symbol = min(np.searchsorted(edges, peek_frequency(coder, edges[-1]), "right"), len(edges) - 1) - 1
        code_interval(coder, edges[symbol], edges[symbol + 1], edges[-1])
        symbols.append(symbol)
    return symbols, terminate_stream(coder)


@pytest.mark.parametrize("seed", range(20))
def test_a_stream_is_within_two_bits_of_its_information_and_self_delimiting(seed):
    edges, symbols = make_message(seed)
    bits = encode_symbols(edges, symbols)
    information = -np.log2(np.diff(edges)[symbols] / edges[-1]).sum()
    assert len(bits) <= information + 2.01
    for suffix in [], [0] * 70, [1] * 70:
        assert decode_symbols(edges, np.r_[bits, suffix].astype(np.uint8), len(symbols)) == (
            symbols,
            len(bits),
        )
    assert all(decode_symbols(edges, bits[:size], len(symbols))[1] == -1 for size in range(len(bits))[-12:])
